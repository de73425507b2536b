"""What `upload` sends, skips, replaces and refuses, over a sound link."""

import hashlib
import json
import os
import shutil
import tarfile
import time
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardkit
from shardkit.errors import ShardkitWarning, UsageError
from shardkit.transfer.parts import plan_parts
from shardkit.units import GB, MiB
from tests.support.command import run
from tests.support.s3 import on_each_server
from tests.support.uploads import PART, files_in, flip, write_dataset, write_file
from tools.faults import Do, Refuse


@on_each_server
def test_a_dataset_arrives_with_digests_and_its_manifest_last(tmp_path, remote, proxy):
    dataset = write_dataset(tmp_path / "d", 14, sample_bytes=MiB, shard_size="12MB")
    done = shardkit.upload(dataset, f"{remote.url}/d")
    assert remote.files("d/") == files_in(dataset)
    for name, data in files_in(dataset).items():
        assert remote.metadata(f"d/{name}") == {"sha256": hashlib.sha256(data).hexdigest()}
    *shards, manifest = proxy.seen("put part complete")
    assert manifest.key == "d/manifest.json"
    assert all(request.status == 200 for request in shards if "shard" in request.key)
    assert all("Content-MD5" in request.headers for request in proxy.seen("put part"))
    assert len(proxy.seen("part")) == 2
    assert (done.sent_files, done.sent_bytes, done.manifests) == (2, done.bytes, 1)

    proxy.reset()
    again = shardkit.upload(dataset, f"{remote.url}/d")
    assert (again.skipped_files, again.sent_bytes, again.manifests) == (2, 0, 0)
    assert not proxy.seen("put create part")


@pytest.mark.parametrize("kind", ["local", "memory", "s3"])
def test_a_folder_arrives_and_only_changes_are_sent_again(kind, tmp_path, request):
    url = {"local": str(tmp_path / "copy"), "memory": f"memory://{uuid4().hex}"}.get(kind)
    url = url or request.getfixturevalue("bucket")
    source = tmp_path / "source"
    for seed, name in enumerate(["a b+c%20.txt", "深/er/[x]*", ".hidden", "n" * 250]):
        write_file(source / name, 100, seed)
    write_file(source / "empty", 0)
    (source / "manifest.json").write_text('{"name": "a web page"}')
    (source / "link").symlink_to(source / ".hidden")
    assert shardkit.upload(source, url).sent_files == 7
    assert shardkit.verify(url, against=source).ok

    write_file(source / "a b+c%20.txt", 100, seed=9)
    assert [f.name for f in shardkit.verify(url, against=source).findings] == ["a b+c%20.txt"]
    done = shardkit.upload(source, url)
    assert (done.sent_files, done.replaced_files, done.skipped_files) == (1, 1, 6)
    assert shardkit.verify(url, against=source).ok
    assert kind != "local" or files_in(tmp_path / "copy") == files_in(source)


def test_a_file_is_named_as_cp_would_name_it(tmp_path, remote):
    file = write_file(tmp_path / "a.pt", 10)
    for url in (remote.url, f"{remote.url}/runs/", f"{remote.url}/best.pt", tmp_path / "b.pt"):
        shardkit.upload(file, url)
        assert shardkit.verify(url, against=file).ok
    assert remote.names() == ["a.pt", "best.pt", "runs/a.pt"]
    (tmp_path / "folder").mkdir()
    assert shardkit.upload(file, tmp_path / "folder").url == str(tmp_path / "folder" / "a.pt")


def test_datasets_inside_a_folder_are_published_after_their_shards(tmp_path, remote, proxy):
    write_dataset(tmp_path / "all" / "train")
    write_dataset(tmp_path / "all" / "val", seed=1)
    write_file(tmp_path / "all" / "README", 10)
    shardkit.upload(tmp_path / "all", remote.url)
    written = [r.key for r in proxy.seen("put") if not r.key.endswith(".publish.json")]
    for folder in ("train/", "val/"):  # The two are sent side by side.
        assert [key for key in written if key.startswith(folder)][-1] == f"{folder}manifest.json"
    assert remote.files() == files_in(tmp_path / "all")
    assert shardkit.verify(remote.url, against=tmp_path / "all").samples == 120


def test_an_appended_dataset_sends_only_its_new_shards(dataset, remote, proxy):
    first = shardkit.upload(dataset, remote.url)
    write_dataset(dataset, 10, seed=1, append=True)
    second = shardkit.upload(dataset, remote.url)
    assert (second.skipped_files, second.sent_files) == (first.files, 1)
    assert not proxy.seen("delete", "shard")
    assert remote.files() == files_in(dataset)


def test_another_dataset_is_replaced_only_on_request(dataset, tmp_path, remote, proxy):
    shardkit.upload(dataset, remote.url)
    other = write_dataset(tmp_path / "other", 25, seed=1)
    plain = write_file(tmp_path / "plain" / "manifest.json", 10)
    for source in (other, plain.parent, plain):
        with pytest.raises(shardkit.InputError, match=r"another dataset.*--overwrite"):
            shardkit.upload(source, remote.url, recheck=True)
    assert remote.files() == files_in(dataset)

    proxy.reset()
    shardkit.upload(other, remote.url, overwrite=True)
    assert all(request.key.startswith(".") for request in proxy.seen("put", "shard"))
    assert remote.files() == files_in(other)


def test_a_foreign_manifest_is_not_replaced_by_a_repair(dataset, remote):
    remote.put("manifest.json", b'{"name": "a web page"}')
    with pytest.raises(shardkit.InputError, match="--overwrite"):
        shardkit.upload(dataset, remote.url, recheck=True)
    assert remote.names() == ["manifest.json"]


@pytest.mark.parametrize(("number", "mtime"), [(0, 1_700_000_000), (1, 1_700_000_000), (0, 0)])
def test_another_programs_tars_are_replaced_only_on_request(tmp_path, number, mtime):
    plain, copy = write_dataset(tmp_path / "d", compression="none"), tmp_path / "copy"
    copy.mkdir()
    member = tarfile.TarInfo("a.txt")
    member.mtime = mtime
    with tarfile.open(copy / f"shard-{number:06d}.tar", "w") as theirs:
        theirs.addfile(member)
    with pytest.raises(shardkit.InputError, match="shardkit did not write"):
        shardkit.upload(plain, copy)
    shardkit.upload(plain, copy, overwrite=True)

    (copy / "manifest.json").unlink()  # As an interrupted upload of ours would leave it.
    repacked = write_dataset(tmp_path / "e", seed=1, compression="none")
    shardkit.upload(repacked, copy)
    assert files_in(copy) == files_in(repacked)


@pytest.mark.parametrize("harm", [lambda p: flip(p, 99), os.remove, lambda p: os.truncate(p, 9)])
def test_local_damage_is_never_published_and_replaces_nothing(harm, dataset, tmp_path, remote):
    sound = write_dataset(tmp_path / "sound", seed=1)
    shardkit.upload(sound, f"{remote.url}/old")
    harm(dataset / "shard-000001.tar.zst")
    for prefix in ("new", "old"):
        with pytest.raises(shardkit.CorruptDataError, match=r"shard-000001\.tar\.zst is damaged"):
            shardkit.upload(dataset, f"{remote.url}/{prefix}", overwrite=True)
    assert not {"new/manifest.json", "new/shard-000001.tar.zst"} & set(remote.names())
    assert remote.files("old/") == files_in(sound)


def test_a_shard_that_vanishes_during_the_upload_keeps_the_manifest_back(dataset, remote, proxy):
    proxy.inject(Do(lambda: remote.delete("shard-000000.tar.zst")), on="put", key="shard-000002")
    with pytest.raises(shardkit.StorageError, match=r"shard-000000\.tar\.zst was removed"):
        shardkit.upload(dataset, remote.url, threads=1)
    assert "manifest.json" not in remote.names()


def test_an_object_with_no_digest_is_read_before_it_is_trusted(tmp_path, remote):
    same, other = (write_file(tmp_path / "f" / name, 50, seed) for seed, name in enumerate("ab"))
    remote.put("a", same.read_bytes())
    remote.put("b", same.read_bytes())
    assert shardkit.upload(tmp_path / "f", remote.url).skipped_files == 1
    assert remote.get("b") == other.read_bytes()


def test_sources_that_cannot_be_uploaded_are_refused_before_any_write(dataset, tmp_path):
    (tmp_path / "empty").mkdir()
    write_file(tmp_path / "packing" / ".pack-journal", 0)
    write_file(tmp_path / "linked" / "a", 1).with_name("b").symlink_to("nowhere")
    cut = shutil.copytree(dataset, tmp_path / "cut")
    os.truncate(cut / "manifest.json", 30)
    os.mkfifo(tmp_path / "pipe")
    for source, message in [
        ("nothing", "does not exist"),
        ("empty", "holds no file"),
        ("packing", "unfinished pack"),
        ("linked", "link to nothing"),
        ("cut", r"manifest\.json cannot be read"),
        ("pipe", "a pipe or a device"),
        ("dataset/manifest.json", "Give its folder"),
    ]:
        with pytest.raises(shardkit.ShardkitError, match=message):
            shardkit.upload(tmp_path / source, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"part_size": "5MB"}, "5MiB"),
        ({"part_size": "6GiB"}, "5GiB"),
        ({"threads": 0}, "--threads"),
        ({"limit_rate": "fast"}, "--limit-rate"),
        ({"retry_for": "-1"}, "--retry-for"),
        ({"abort": True, "recheck": True}, "--abort"),
        ({"storage_options": {"endpoint_url": "http://127.0.0.1:1"}}, "is local"),
    ],
)
def test_wrong_options_are_refused(options, message, dataset, tmp_path):
    with pytest.raises(UsageError, match=message):
        shardkit.upload(dataset, tmp_path / "copy", **options)


def test_a_source_is_not_copied_into_itself(dataset):
    for url in (dataset, dataset / "inner"):
        with pytest.raises(UsageError, match="is the source, or lies inside it"):
            shardkit.upload(dataset, url, overwrite=True)


def test_what_s3_would_refuse_later_is_refused_before_any_request(tmp_path, remote, proxy):
    huge = write_file(tmp_path / "huge", 0)
    os.truncate(huge, 100 * GB)
    with pytest.raises(UsageError, match=r"19,074 parts.*10MiB or more"):
        shardkit.upload(huge, remote.url, part_size=PART)
    write_file(tmp_path / "names" / os.fsdecode(b"caf\xe9"), 1)
    with pytest.raises(shardkit.InputError, match="UTF-8"):
        shardkit.upload(tmp_path / "names", remote.url)
    assert not proxy.requests


@given(st.integers(1, 5 * 2**40))
def test_chosen_parts_cover_the_file_within_the_limits(size):
    plan = plan_parts("file", size, None)
    last = plan.span(plan.numbers[-1])
    assert (last.end, last.size > 0) == (size, True)
    assert len(plan.numbers) <= 10_000
    assert 8 * MiB <= plan.part_bytes <= max(64 * MiB, size / 10_000 + 2 * MiB)


def test_the_rate_limit_holds_for_all_threads_together(tmp_path):
    for name in "abcd":
        write_file(tmp_path / "f" / name, 50_000)
    began = time.monotonic()
    shardkit.upload(tmp_path / "f", tmp_path / "copy", limit_rate="400kB/s")
    assert time.monotonic() - began > 0.44


def test_thousands_of_small_files_bring_advice_before_they_are_sent(tmp_path, remote, proxy):
    for number in range(1200):
        write_file(tmp_path / "f" / str(number), 1)
    proxy.inject(Refuse(403), times=None)
    advice = r"3,600 requests.*shardkit pack.*1 shard and about 6 requests"
    with pytest.warns(ShardkitWarning, match=advice), pytest.raises(shardkit.StorageError):
        shardkit.upload(tmp_path / "f", remote.url)


def test_the_command_says_what_it_did(dataset, remote, s3, proxy):
    write_file(dataset / "notes.txt", 1)
    proxy.inject(Refuse(500), on="put")
    first = run("upload", dataset, remote.url)
    for words in ("Sent ", "of 3 files", "B/s", "Reused ", "Skipped ", "Retried  1 request"):
        assert words in first.stdout
    assert "notes.txt" in first.stderr

    proxy.reset()
    second = run("upload", dataset, remote.url, "--json", "--endpoint-url", s3.endpoint_url)
    assert json.loads(second.stdout).items() >= {"ok": True, "skipped_files": 3}.items()
    assert not proxy.requests
    assert "does not exist" in run("upload", dataset / "nothing", remote.url, status=1).stderr
    assert "5MiB" in run("upload", dataset, remote.url, "--part-size", "4MB", status=2).stderr
