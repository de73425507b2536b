"""`copy`: what it takes from a store, and where that arrives."""

import json
import subprocess
import sys
from uuid import uuid4

import pytest

import shardkit
from tests.support.command import run
from tests.support.s3 import allow_everyone_to_get, on_minio
from tests.support.uploads import PART, files_in, write_dataset, write_file
from tools.fault_proxy import FaultProxy
from tools.faults import Do, Refuse


@pytest.fixture
def folder(tmp_path):
    """Plain files, one of them empty and one of several parts, and a dataset among them."""
    folder = tmp_path / "source"
    write_dataset(folder / "sets" / "one")
    for name, size in {"empty": 0, "a b/ü.txt": 10, "model.pt": PART + 1000}.items():
        write_file(folder / name, size)
    return folder


def test_a_folder_goes_into_each_store_and_comes_back(location, folder, tmp_path):
    shardkit.upload(folder, first := f"memory://{uuid4().hex}/first")
    there = {"dst_options": location.options, "part_size": PART}
    sent = shardkit.copy(first, location.url, **there)
    assert (sent.sent_files, sent.manifests) == (6, 1)
    assert shardkit.copy(first, location.url, **there).skipped_files == 6

    back = {"src_options": location.options, "part_size": PART}
    shardkit.copy(location.url, tmp_path / "back", **back)
    assert files_in(tmp_path / "back") == files_in(folder)
    again = shardkit.copy(location.url, tmp_path / "back", **back)
    assert (again.skipped_files, again.sent_bytes, again.manifests) == (6, 0, 0)


def test_a_dataset_comes_without_the_files_beside_it(dataset, remote, tmp_path):
    shardkit.upload(dataset, f"{remote.url}/set")
    remote.put("set/notes.txt", b"no part of it")
    done = run("copy", f"{remote.url}/set", tmp_path / "copy", "--json")
    assert json.loads(done.stdout)["sent_files"] == 3
    assert files_in(tmp_path / "copy") == files_in(dataset)


@pytest.mark.parametrize(
    ("given", "name"), [("new.pt", "new.pt"), ("in/", "in/m.pt"), ("", "m.pt")]
)
def test_a_file_is_placed_as_by_cp(remote, tmp_path, given, name):
    remote.put("runs/m.pt", b"weights")
    shardkit.copy(f"{remote.url}/runs/m.pt", f"{tmp_path}/{given}")
    assert files_in(tmp_path) == {name: b"weights"}


def test_a_copy_follows_appends_and_replaces_no_other_dataset(dataset, remote, tmp_path):
    url, copy = f"{remote.url}/set", tmp_path / "copy"
    shardkit.upload(dataset, url)
    shardkit.copy(url, copy)
    shardkit.upload(write_dataset(dataset, 5, seed=1, append=True), url)
    done = shardkit.copy(url, copy)
    assert (done.sent_files, done.skipped_files) == (1, 3)

    other = write_dataset(tmp_path / "other", 30, seed=2)
    shardkit.upload(other, url, overwrite=True)
    with pytest.raises(shardkit.InputError, match="--overwrite"):
        shardkit.copy(url, copy)
    assert files_in(copy) == files_in(dataset)
    shardkit.copy(url, copy, overwrite=True)
    assert files_in(copy) == files_in(other)


@on_minio
def test_a_dataset_and_a_file_come_from_a_web_server(s3, s3_client, dataset, remote, tmp_path):
    shardkit.upload(dataset, f"{remote.url}/set")
    remote.put("m.pt", b"weights")
    allow_everyone_to_get(s3_client, remote.url)
    shardkit.copy(f"{s3.endpoint_url}/{remote.name}/set", tmp_path / "web")
    assert files_in(tmp_path / "web") == files_in(dataset)
    shardkit.copy(f"{s3.endpoint_url}/{remote.name}/m.pt", tmp_path / "m.pt")
    assert (tmp_path / "m.pt").read_bytes() == b"weights"
    run("copy", f"{remote.url}/set", tmp_path / "public", "--anon")
    assert files_in(tmp_path / "public") == files_in(dataset)


def test_each_side_has_its_own_settings(s3, folder, remote, tmp_path, monkeypatch):
    shardkit.upload(folder, f"{remote.url}/first")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with FaultProxy(s3.endpoint_url) as theirs, FaultProxy(s3.endpoint_url) as ours:
        sides = ["--src-option", f"endpoint_url={theirs.url}", "--endpoint-url", ours.url]
        run("copy", f"{remote.url}/first", f"{remote.url}/second", *sides, "--part-size", PART)
    assert remote.files("second/") == files_in(folder)
    assert {request.operation for request in theirs.requests} == {"get", "head", "list"}
    size = sum(map(len, files_in(folder).values()))
    assert size < sum(request.reply_bytes for request in theirs.requests) < 1.01 * size
    assert not ours.seen("copy")
    assert remote.metadata("second/model.pt") == remote.metadata("first/model.pt")


def test_within_one_server_no_content_crosses_the_link(proxy, folder, remote):
    shardkit.upload(folder, f"{remote.url}/first")
    proxy.reset()
    done = shardkit.copy(f"{remote.url}/first", f"{remote.url}/second", part_size=PART)
    assert remote.files("second/") == files_in(folder)
    assert done.sent_bytes == done.bytes
    assert sum(r.reply_bytes + r.request_bytes for r in proxy.requests) < 50_000
    assert remote.metadata("second/model.pt") == remote.metadata("first/model.pt")


def test_recheck_reads_back_what_the_server_has_copied(dataset, remote):
    shardkit.upload(dataset, f"{remote.url}/first")
    remote.rot("first/shard-000001.tar.zst", 5000)
    with pytest.raises(shardkit.CorruptDataError, match=r"first/shard-000001.* is damaged"):
        shardkit.copy(f"{remote.url}/first", f"{remote.url}/second", recheck=True)
    assert not {"manifest.json", "shard-000001.tar.zst"} & set(remote.files("second/"))


def test_a_server_that_does_not_copy_is_gone_around(proxy, folder, remote):
    shardkit.upload(folder, f"{remote.url}/first")
    proxy.inject(Refuse(501, "NotImplemented"), on="copy", times=None)
    with pytest.warns(UserWarning, match="refuses to copy"):
        shardkit.copy(f"{remote.url}/first", f"{remote.url}/second", part_size=PART)
    assert remote.files("second/") == files_in(folder)
    assert not remote.open_uploads()


@pytest.mark.parametrize("fault", ["rot", "missing", "short"])
def test_a_damaged_dataset_replaces_nothing(dataset, remote, tmp_path, fault):
    old = write_dataset(tmp_path / "old", seed=1)
    before, shard = files_in(old), "set/shard-000001.tar.zst"
    shardkit.upload(dataset, f"{remote.url}/set")
    {
        "rot": lambda: remote.rot(shard, 5000),
        "missing": lambda: remote.delete(shard),
        "short": lambda: remote.put(shard, remote.get(shard)[:-1]),
    }[fault]()
    with pytest.raises(shardkit.CorruptDataError, match=f"{shard} is damaged.*shardkit verify"):
        shardkit.copy(f"{remote.url}/set", old, overwrite=True)
    assert {name: data for name, data in files_in(old).items() if name[0] != "."} == before


def test_a_dataset_that_is_replaced_on_the_way_is_not_called_damaged(
    s3, proxy, dataset, remote, tmp_path
):
    url, other = f"{remote.url}/set", write_dataset(tmp_path / "other", seed=1)
    shardkit.upload(dataset, url)
    direct = {"endpoint_url": s3.endpoint_url}
    replace = Do(lambda: shardkit.upload(other, url, overwrite=True, storage_options=direct))
    proxy.inject(replace, on="get", key="shard-000001")
    with pytest.raises(shardkit.StorageError, match="was changed while it was being read"):
        shardkit.copy(url, tmp_path / "copy", threads=1)
    shardkit.copy(url, tmp_path / "copy")
    assert files_in(tmp_path / "copy") == files_in(other)


@pytest.mark.parametrize("s3", ["moto"], indirect=True)
@pytest.mark.parametrize("key", ["a/../../outside", "/etc/outside", "a//b"])
def test_a_name_never_leads_out_of_the_folder(remote, tmp_path, key):
    remote.put(f"data/{key}", b"x")
    with pytest.raises(shardkit.InputError, match="would lead elsewhere"):
        shardkit.copy(f"{remote.url}/data", tmp_path / "deep" / "copy")
    assert not files_in(tmp_path)


def test_a_copy_never_lands_on_the_tars_that_it_is_made_from(tmp_path):
    plain = write_dataset(tmp_path / "plain", compression="none")
    shardkit.index(str(plain / "*.tar"), tmp_path / "index")
    shardkit.copy(tmp_path / "index", tars := tmp_path / "tars")
    for path in tars.iterdir():
        if path.suffix != ".tar":
            path.unlink()
    shardkit.index(str(tars / "*.tar"), tmp_path / "again")
    with pytest.raises(shardkit.InputError, match="is a tar of the dataset itself"):
        shardkit.copy(tmp_path / "again", tars)


def test_half_a_dataset_is_not_taken_for_plain_files(proxy, dataset, remote, tmp_path):
    proxy.inject(Refuse(403), on="put", key="shard-000002")
    with pytest.raises(shardkit.StorageError):
        shardkit.upload(dataset, f"{remote.url}/set", threads=1)
    for url in (remote.url, f"{remote.url}/set"):
        with pytest.raises(shardkit.InputError, match="set holds a dataset that is not finished"):
            shardkit.copy(url, tmp_path / "copy")


def test_a_transfer_starts_without_numpy(dataset, remote, tmp_path):
    """Loading it would take a sixth of a second, in which the link is idle."""
    code = (
        "import shardkit, sys; _, first, url, second = sys.argv; "
        "shardkit.upload(first, url); shardkit.copy(url, second); sys.exit('numpy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, dataset, remote.url, tmp_path / "back"], check=True)


def test_wrong_uses_are_explained(dataset, remote, tmp_path):
    url = f"{remote.url}/set"
    shardkit.upload(dataset, url)
    for src, dst, options, message in [
        (f"{remote.url}/typo", tmp_path / "x", {}, "does not exist, or holds no file"),
        (f"{url}/manifest.json", tmp_path / "x", {}, "no use without its shards"),
        (url, f"{url}/inside", {}, "lies inside it"),
        (url, tmp_path / "x", {"src_options": "anon"}, "expected a dict"),
        (dataset, tmp_path / "x", {"storage_options": {"endpoint_url": "http://x"}}, "is local"),
    ]:
        with pytest.raises(shardkit.InputError, match=message):
            shardkit.copy(src, dst, **options)
    with pytest.raises(shardkit.InputError, match="`shardkit copy` takes a URL"):
        shardkit.upload(url, tmp_path / "x")
    assert not (tmp_path / "x").exists()
