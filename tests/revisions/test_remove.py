"""`remove`: gone for every new reader and every command, and with `--purge` from the disk."""

import json
import os
import subprocess
import warnings

import pyarrow.parquet as pq
import pytest

import shardkit
from shardkit.storage.opening import open_store
from tests.support.command import run
from tests.support.foreign_tars import numbered_tars, webdataset_samples
from tests.support.numbered import numbered, numbers_of, payload, write_numbered
from tests.support.publishing import in_a_bucket, in_both
from tests.support.small_datasets import files_in

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

GONE = [0, 7, 10, 11, 19]
LEFT = [n for n in range(20) if n not in GONE]


@pytest.fixture
def packed(tmp_path):
    return write_numbered(tmp_path / "data", [10, 2, 8])


@pytest.fixture(params=["packed", "indexed"])
def removed_from(request, tmp_path):
    if request.param == "packed":
        request.getfixturevalue("packed")
    else:
        shardkit.index(numbered_tars(tmp_path / "tars", [10, 2, 8]), tmp_path / "data")
    assert shardkit.remove(tmp_path / "data", GONE).total_samples == len(LEFT)
    return tmp_path / "data"


def test_no_reader_gets_a_removed_sample(removed_from, tmp_path):
    dataset = shardkit.Dataset(removed_from)
    assert numbers_of(dataset) == list(map(int, dataset.sample_keys())) == LEFT
    assert numbers_of(dataset[::-2]) == LEFT[::-2]
    assert numbers_of(dataset.__getitems__([-1, 0, 6])) == [18, 1, 8]
    assert sorted(numbers_of(shardkit.Stream(dataset))) == LEFT
    assert "7" not in dataset
    assert dataset["8"]["cls"] == b"8"
    copy = shardkit.precompute(dataset, dict, tmp_path / "precomputed")
    assert numbers_of(copy) == LEFT
    with pytest.warns(match="lacks 1 key, removed"):
        assert numbers_of(dataset.subset(["9", "7", "1"])) == [9, 1]


def test_no_command_gives_a_removed_sample(removed_from, tmp_path):
    assert numbers_of(webdataset_samples(shardkit.urls(removed_from))) == LEFT
    run("unpack", removed_from, tmp_path / "files")
    assert set(files_in(tmp_path / "files")) == {f"{n}.{f}" for n in LEFT for f in ("bin", "cls")}
    shardkit.pack(removed_from, tmp_path / "again", shuffle=False)
    assert numbers_of(shardkit.Dataset(tmp_path / "again")) == LEFT
    with pytest.raises(shardkit.InputError, match="its files alone do not show"):
        shardkit.pack(removed_from / "shard-000000.*", tmp_path / "some")
    assert "Removed      5 samples" in run("info", removed_from).stdout
    assert shardkit.verify(removed_from).samples == len(LEFT)


def test_only_the_manifest_changes_and_only_indexes_are_read(packed):
    for path in packed.glob("shard-*"):
        path.write_bytes(bytes(50) + path.read_bytes()[50:])
    before = files_in(packed)
    shardkit.remove(packed, "7")
    after = files_in(packed)
    assert [name for name in after if after[name] != before.get(name)] == ["manifest.json"]
    assert json.loads(after["manifest.json"])["format_version"] == 2


def test_keys_that_change_nothing_are_reported(packed):
    shardkit.remove(packed, [1], purge=True)
    shardkit.remove(packed, [2])
    with pytest.warns(match="never had 1 key: 'x'"):
        done = shardkit.remove(packed, ["1", "2", "3", "x", "3"])
    assert (done.samples, done.unknown, done.already_removed) == (1, ["x"], ["1", "2"])
    before = files_in(packed)
    assert shardkit.remove(packed, [1, 2]).samples == 0
    with pytest.raises(shardkit.InputError, match="never had a sample with the key 'x'"):
        shardkit.remove(packed, ["x"], purge=True)
    for keys in ([], [1.5], b"1"):
        with pytest.raises(ValueError, match="key"):
            shardkit.remove(packed, keys)
    with pytest.raises(shardkit.InputError, match="holds no dataset"):
        shardkit.remove(packed / "typo", [1])
    assert files_in(packed) == before
    assert not (packed / "typo").exists()


@pytest.mark.filterwarnings("ignore:The dataset already had")
def test_every_sample_with_the_key_goes_and_its_number_is_not_used_again(packed):
    shardkit.pack([numbered(3)], packed, append=True)
    assert shardkit.remove(packed, [3], purge=True).purged == 2
    shardkit.pack([{"txt": "new"}], packed, append=True)
    assert shardkit.Dataset(packed).sample_keys()[-2:] == ["19", "21"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_keys_as_people_save_it(packed, tmp_path, encoding):
    (tmp_path / "keys.txt").write_bytes("1\r\n\r\n 2 \r\n3".encode(encoding))
    result = run("remove", packed, "--keys", tmp_path / "keys.txt", "--key", "4")
    assert "Removed 4 samples" in result.stdout
    assert "--purge" in result.stdout


def test_folds_keep_their_sides(packed):
    def sides():
        return [[numbers_of(side) for side in fold] for fold in shardkit.Dataset(packed).folds(4)]

    expected = [[[n for n in side if n in LEFT] for side in fold] for fold in sides()]
    shardkit.remove(packed, GONE)
    assert sides() == expected


def plain_content(folder):
    content = b""
    for path in sorted(folder.rglob("*")):
        content += path.name.encode() + path.read_bytes()
        if path.suffix == ".zst":
            content += subprocess.check_output(["zstd", "-dc", path])
    return content


@pytest.mark.parametrize("compression", ["zstd", "none"])
@pytest.mark.parametrize("size", [40, 30_000])
def test_a_purge_leaves_neither_bytes_nor_keys(tmp_path, compression, size):
    samples = [
        {"__key__": f"person-{n}-", "bin": payload(n, size), "__tags__": {"name": f"name-{n}-"}}
        for n in range(12)
    ]
    for part in (samples[:8], samples[8:9], samples[9:]):
        shardkit.pack(part, folder := tmp_path / "data", append=True, compression=compression)
    before = list(shardkit.Dataset(folder))
    (folder / ".staged-0123456789abcdef-shard-000000.tar").write_bytes(payload(3, size))
    shardkit.remove(folder, ["person-3-"])
    result = run("remove", folder, "--key", "person-8-", "--purge")
    assert "Purged 2 samples" in result.stdout
    assert "cannot reach caches" in result.stdout
    content, dataset = plain_content(folder), shardkit.Dataset(folder)
    for n in range(12):
        traces = [payload(n, size), b"person-%d-" % n]
        assert [trace in content for trace in traces] == [n not in (3, 8)] * 2
    assert list(dataset) == [s for s in before if s["__key__"] not in ("person-3-", "person-8-")]
    assert dataset.tag("name").tolist() == [
        k.replace("person", "name") for k in dataset.sample_keys()
    ]
    assert dataset.manifest["fields"] == {"bin": 10}
    assert shardkit.verify(folder).ok


@pytest.mark.parametrize("key_field", [None, "id"])
def test_a_purged_table_keeps_its_other_rows(tmp_path, key_field):
    rows = (f"k{n},{n / 4 if n % 3 else ''},{n % 200 or ''},text {n}" for n in range(3000))
    (tmp_path / "t.csv").write_text("\n".join(["id,x,y,note", *rows]))
    shardkit.pack(tmp_path / "t.csv", out := tmp_path / "out", key_field=key_field, tag_field="y")
    gone = [f"k{n}" if key_field else str(n) for n in (5, 2999)]
    expected = [row for row in shardkit.Dataset(out) if row["__key__"] not in gone]
    shardkit.remove(out, gone)
    run("unpack", out, tmp_path / "files")
    assert pq.read_table(tmp_path / "files")["note"].to_pylist() == [r["note"] for r in expected]
    assert b"text 2999" not in run("cat", out / "shard-000000.tar.zst", text=False).stdout
    shardkit.remove(out, purge=True)
    assert list(shardkit.Dataset(out)) == expected
    assert shardkit.Dataset(out).tag("y").tolist() == [row["y"] for row in expected]
    assert b"text 2999" not in plain_content(out)
    assert shardkit.verify(out).ok


def test_a_dataset_can_be_emptied_and_filled_again(packed):
    shardkit.remove(packed, range(20), purge=True)
    assert list(files_in(packed)) == ["manifest.json"]
    assert not len(shardkit.Dataset(packed))
    run("info", packed)
    shardkit.pack([numbered(1)], packed, append=True)
    assert numbers_of(shardkit.Dataset(packed)) == [1]


def test_indexed_tars_are_not_purged(tmp_path):
    shardkit.index(numbered_tars(tmp_path, [3]), tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(shardkit.InputError, match="indexed tar shard-000000"):
        shardkit.remove(tmp_path, [1], purge=True)
    assert files_in(tmp_path) == before


def test_an_upload_follows_a_removal_and_does_not_undo_one(packed, bucket):
    shardkit.upload(packed, bucket)
    shardkit.remove(packed, [1], purge=True)
    assert shardkit.upload(packed, bucket).sent_files == 1
    assert {each.name for each in open_store(bucket).list()} == set(files_in(packed))
    shardkit.remove(bucket, [2])
    with pytest.raises(shardkit.InputError, match="--overwrite"):
        shardkit.upload(packed, bucket)


@in_both
@pytest.mark.slow
def test_a_kill_at_any_write_of_a_purge_harms_nothing(place):
    with warnings.catch_warnings(action="ignore"):
        for step in range(100):
            place.start_afresh()
            keys = place.holding("a")

            def purge():
                return shardkit.remove(place.url, keys[1:3], purge=True)  # noqa: B023

            if not place.killed(purge, step):
                break
            assert place.keys() in (keys, [keys[0], *keys[3:]])
            place.move_to_a_new_machine()
            purge()
            assert place.holds_only([keys[0], *keys[3:]])
    assert step > 6


@in_both
@pytest.mark.parametrize("before", [0, 2])
@pytest.mark.filterwarnings("ignore")
def test_a_purge_waits_for_a_killed_append(place, before):
    old, new = place.holding("old", before) if before else [], place.writer("new", "append")
    assert place.killed(lambda: new.run(place.url), 0 if place.proxy else 1, after="manifest.json")
    place.move_to_a_new_machine()
    with pytest.raises(shardkit.InputError, match="Run that command again first"):
        shardkit.remove(place.url, new.keys[:1], purge=True)
    new.run(place.url)
    shardkit.remove(place.url, new.keys[:1], purge=True)
    assert place.holds_only(old + new.keys[1:])


@in_a_bucket
@pytest.mark.parametrize("action", ["append", "Writer append"])
@pytest.mark.parametrize("purged", [1, 2], ids=["a shard rewritten", "a shard gone"])
@pytest.mark.filterwarnings("ignore")
def test_an_append_killed_as_it_ended_is_not_repeated_after_a_purge(
    place, monkeypatch, action, purged
):
    old, new = place.holding("old", 2), place.writer("new", action)
    own_cache = os.environ["XDG_CACHE_HOME"]
    assert place.killed(lambda: new.run(place.url), 1, after="manifest.json")
    assert ".publish.json" not in place.names()
    place.move_to_a_new_machine()
    shardkit.remove(place.url, old[:purged], purge=True)

    monkeypatch.setenv("XDG_CACHE_HOME", own_cache)
    with pytest.raises(shardkit.InputError, match="must not be run again"):
        new.run(place.url)
    other = place.writer("other", "append")
    other.run(place.url)
    assert place.holds_only(old[purged:] + new.keys + other.keys)


def test_the_order_is_that_of_a_view_of_the_same_samples(packed):
    view = shardkit.Dataset(packed).subset(LEFT)
    shardkit.remove(packed, GONE)
    for options in ({}, {"shuffle_bytes": "9kB", "rank": 1, "world_size": 2}, {"shuffle": False}):
        assert list(shardkit.Stream(packed, **options)) == list(shardkit.Stream(view, **options))


@pytest.mark.filterwarnings("ignore:.*repeat")
def test_a_key_that_was_renamed_for_repeating_is_pointed_out(tmp_path):
    with shardkit.Writer(tmp_path) as writer:
        for key in ("a", "a", "b", "ab~2"):
            writer.write({"__key__": key, "txt": key})
    with pytest.warns(UserWarning, match="still has 'a~2'\\. "):
        assert shardkit.remove(tmp_path, ["a"]).samples == 1
    assert shardkit.Dataset(tmp_path).sample_keys() == ["a~2", "b", "ab~2"]
