"""A writer that fails or is killed leaves a whole dataset, and its next run finishes, once."""

import functools
import re
import resource
import shlex
import shutil
import subprocess
import time
from itertools import count

import pytest
from click.testing import CliRunner

import shardkit
from shardkit.cli.app import app
from shardkit.errors import ShardkitWarning
from shardkit.storage.opening import open_store
from shardkit.transfer.publish.recover import recover
from tests.support.command import run
from tests.support.packing import noise_files, read_files, write_files
from tests.support.publishing import in_a_bucket, in_both, keys_after
from tests.support.uploads import Bucket, write_dataset
from tools.faults import Refuse

pytestmark = pytest.mark.filterwarnings("ignore:--shard-size", "ignore:.*use of fork")


def keys_after_any_advice(place):
    """Return the keys, if need be after running the command that a reader's error names."""
    try:
        return place.keys()
    except shardkit.CorruptDataError as error:
        [command] = re.findall(r"`shardkit (.*?)`", str(error))
    assert shardkit.verify(place.url).repair == f"shardkit {command}"
    assert CliRunner().invoke(app, shlex.split(command)).exit_code == 0
    return place.keys()


@pytest.mark.parametrize(
    ("place", "action"),
    [
        *(("folder", action) for action in ("append", "overwrite", "upload --overwrite")),
        *(("minio", action) for action in ("append", "upload --overwrite")),
    ],
    indirect=["place"],
)
@pytest.mark.slow
def test_a_kill_at_any_write(place, action):
    new = place.writer("new", action, 3)
    for step in count():
        place.start_afresh()
        old = place.holding("old")
        if not place.killed(functools.partial(new.run, place.url), step):
            break
        # Once its last request is sent, only its own machine knows that a writer did not end.
        if ".publish.json" in place.names():
            place.move_to_a_new_machine()
        assert keys_after_any_advice(place) in (old, keys_after(new, old))
        new.run(place.url)
        assert place.holds_only(keys_after(new, old))
    assert step > 6


@in_both
@pytest.mark.parametrize("action", ["pack", "Writer", "Writer append", "upload"])
def test_a_kill_just_after_the_first_manifest(place, action):
    new = place.writer("new", action)
    assert place.killed(lambda: new.run(place.url), 0 if place.proxy else 1, after="manifest.json")
    assert place.keys() == new.keys
    place.move_to_a_new_machine()
    if action in ("pack", "Writer"):
        with pytest.raises(shardkit.InputError, match="holds a dataset already"):
            place.writer("other", action).run(place.url)
    new.run(place.url)
    assert place.holds_only(new.keys)


def write_table(folder, first):
    rows = "".join(f"{number},{'ab'[number % 2]}\n" for number in range(first, first + 50))
    return write_files(folder, {"rows.csv": f"x,y\n{rows}".encode()}) / "rows.csv"


@in_both
def test_an_append_is_known_by_its_content_whoever_comes_between(place, tmp_path):
    def append(folder, first):
        return shardkit.pack(write_table(tmp_path / folder, first), place.url, append=True)

    append("base", 100)
    assert place.killed(lambda: append("in", 200), 0 if place.proxy else 1, after="manifest.json")
    place.move_to_a_new_machine()
    assert append("in", 300).total_samples == 150  # The same name and size, and other rows.
    done = append("downloaded again", 200)
    assert (done.samples, done.total_samples, done.kept_shards) == (50, 150, 1)
    assert sorted(map(int, place.keys())) == list(range(150))
    assert place.holds_only(place.keys())
    assert append("downloaded again", 200).total_samples == 200


@in_both
def test_after_a_run_that_ended_well_the_same_content_is_appended_again(place):
    new = place.writer("new", "append")
    new.run(place.url)
    with pytest.warns(ShardkitWarning, match="already had some of the appended keys"):
        new.run(place.url)
    assert place.holds_only(new.keys * 2)


@in_a_bucket
def test_a_new_machine_waits_out_a_dead_writer_and_sends_no_shard_again(place, short_lease):
    old, new = place.holding("old", 2), place.writer("new", "append", 6)
    assert place.killed(lambda: new.run(place.url), 0, after="shard-000002.tar.zst")
    place.move_to_a_new_machine(waits=True)
    place.proxy.reset()
    new.run(place.url)
    assert [request.key[-20:] for request in place.proxy.seen("put", "shard")] == [
        "shard-000003.tar.zst"
    ]
    assert len(place.proxy.seen("get", ".publish.json")) > 2
    assert place.holds_only(old + new.keys)


@in_a_bucket
def test_the_same_machine_does_not_wait(place):
    new = place.writer("new", "pack")
    assert place.killed(lambda: new.run(place.url), 0, after="shard-000001.tar.zst")
    place.proxy.reset()
    new.run(place.url)
    assert len(place.proxy.seen("get", ".publish.json")) == 1


@in_both
def test_any_later_writer_finishes_a_swap_first(place):
    place.holding("old")
    new = place.writer("new", "upload --overwrite")
    assert place.killed(lambda: new.run(place.url), 1, after="/shard-000000.tar.zst")
    shutil.rmtree(place.folder / "new")
    place.move_to_a_new_machine()
    with pytest.raises(shardkit.InputError, match="another dataset"):
        place.writer("other", "upload").run(place.url)
    assert place.holds_only(new.keys)


def double(sample):
    return {**sample, "json": sample["json"] * 2}


@in_both
@pytest.mark.parametrize("fn", [None, double])
def test_a_dataset_is_packed_onto_itself(place, fn):
    place.holding("old", 12)
    view = shardkit.Dataset(place.url).subset(range(1, 12))
    expected = [fn(sample) if fn else sample for sample in view]
    options = {"overwrite": True, "shuffle": False, "skip_bad": True, "shard_size": "9kB"}
    shardkit.pack(view, place.url, fn=fn, workers=0, **options)
    assert list(shardkit.Dataset(place.url)) == expected
    assert place.holds_only([sample["__key__"] for sample in expected])


@in_both
def test_an_overwrite_that_meets_a_bad_last_line_keeps_the_old_dataset_and_its_own_shards(place):
    old, new = place.holding("old"), place.writer("new", "overwrite", 60)
    source = place.folder / "new.jsonl"
    source.write_text(source.read_text() + "{oops\n")
    with pytest.raises(shardkit.InputError, match="line 61"):
        new.run(place.url)
    assert place.keys() == old
    assert any(name.startswith(".staged-") for name in place.names())
    assert recover(place.url, discard=True).discarded > 0
    assert place.holds_only(old)


@pytest.mark.parametrize("command", ["pack", "upload"])
def test_an_overwrite_that_fills_the_disk_keeps_the_old_dataset(tmp_path, command):
    before = read_files(write_dataset(tmp_path / "out"))
    source = noise_files(tmp_path / "in", 2, 300_000)
    if command == "upload":
        source = write_dataset(tmp_path / "new", 2, sample_bytes=300_000)
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    arguments = (command, source, tmp_path / "out", "--overwrite")
    run(*arguments, status=1, preexec_fn=limit, stdin=subprocess.DEVNULL)
    assert before.items() <= read_files(tmp_path / "out").items()
    assert "holds 60 samples" in run("recover", tmp_path / "out", "--discard").stdout
    assert read_files(tmp_path / "out") == before


@in_both
def test_a_reader_of_a_replaced_dataset_is_told_so(place):
    place.holding("old")
    dataset = shardkit.Dataset(place.url)
    assert dataset[0]["__key__"] == "old/0"
    place.writer("new", "overwrite", 3).run(place.url)
    for position in (1, 2, 4):  # In a shard that is open, one that is not, and one that is gone.
        with pytest.raises(shardkit.CorruptDataError, match="was replaced"):
            dataset[position]


@in_a_bucket
def test_no_right_to_delete_is_needed_unless_a_dataset_is_replaced(place):
    place.proxy.inject(Refuse(403), on="delete list_uploads", times=None)
    first, killed, last = (place.writer(name, "append") for name in ("first", "killed", "last"))
    first.run(place.url)
    assert place.killed(lambda: killed.run(place.url), 0, after="shard-000004.tar.zst")
    place.move_to_a_new_machine()
    for writer in (last, killed):
        writer.run(place.url)
    assert place.keys() == first.keys + last.keys + killed.keys
    with pytest.warns(ShardkitWarning, match="already had"):
        killed.run(place.url)
    place.start_afresh()
    assert place.holding("uploaded") == place.keys()
    assert {name for name in place.names() if name[0] == "."} == {".publish.json"}


@in_both
def test_shards_that_the_first_release_left_beside_a_dataset_do_not_stop_an_append(place):
    old, new = place.holding("old", 2), place.writer("new", "append", 2)
    store = open_store(place.url)
    for number in (1, 2):
        store.write(f"shard-00000{number}.tar.zst", store.read("shard-000000.tar.zst", 2**20))
    new.run(place.url)
    assert place.holds_only(old + new.keys)


def test_a_folder_that_the_first_release_left_half_packed_is_carried_on(tmp_path):
    source = noise_files(tmp_path / "in", 100, 2000)
    (source / "z.dat").symlink_to(tmp_path / "late")
    options = {"shard_size": "50kB", "shuffle": False}
    with pytest.raises(shardkit.InputError):
        shardkit.pack(source, tmp_path / "out", **options)
    (tmp_path / "out" / ".publish.json").unlink()
    write_files(tmp_path, ["late", "out/.pack-lock", "out/.shard-000009.tar.zst.0a1b.partial"])
    assert shardkit.pack(source, tmp_path / "out", **options).kept_shards > 0
    assert not list((tmp_path / "out").glob(".*"))


@in_a_bucket
def test_discarding_removes_a_dead_writers_files_and_uploads_and_nothing_else(place, s3_client):
    old, new = place.holding("old"), place.writer("new", "overwrite")
    assert place.killed(lambda: new.run(place.url), 0, after="-shard-000001.tar.zst")
    objects = Bucket(s3_client, place.url.removesuffix("/0"))
    objects.begin_upload("0/shard-000007.tar.zst", b"x")
    theirs = {objects.begin_upload(key, b"x") for key in ("0/model.pt", "1/shard-000000.tar")}
    for name in ("0/notes.txt", "0/shard-000009.tar"):
        objects.put(name, b"mine" * 1000)
    assert not recover(place.url, discard=False).finished
    assert recover(place.url, discard=True).discarded == 3
    assert objects.open_uploads() == theirs
    for name in ("0/notes.txt", "0/shard-000009.tar"):
        assert objects.get(name)
        objects.delete(name)
    assert place.holds_only(old)
    objects.abort_uploads()


@pytest.mark.parametrize("kind", ["memory", "sftp"])
def test_other_stores_are_appended_to_and_overwritten(kind, tmp_path, request):
    url = f"memory://{time.time_ns()}"
    if kind == "sftp":
        url = request.getfixturevalue("sftp").url(tmp_path / "remote")
    shardkit.upload(write_dataset(tmp_path / "a"), url)
    write_dataset(url, 5, seed=1, append=True)
    assert len(shardkit.Dataset(url)) == 65
    shardkit.upload(write_dataset(tmp_path / "b", 25, seed=2), url, overwrite=True)
    assert shardkit.verify(url, against=tmp_path / "b").ok
    assert {found.name for found in open_store(url).list()} == set(read_files(tmp_path / "b"))


@in_both
def test_plain_files_take_a_datasets_place_only_once_they_are_stored(place):
    old = place.holding("old")
    plain = write_files(place.folder / "plain", ["shard-000000.tar.zst", "notes.txt"])
    upload = functools.partial(shardkit.upload, plain, place.url, overwrite=True)
    assert place.killed(upload, 0, after="-shard-000000.tar.zst")
    assert place.keys() == old
    upload()
    assert shardkit.verify(place.url, against=plain).ok
    assert not {name for name in place.names() if name[0] == "." or name == "manifest.json"}
