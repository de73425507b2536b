"""What every store promises, tried on each kind."""

import multiprocessing
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardkit.storage.opening import open_object, open_store
from shardkit.storage.store import FileStore, MissingObjectError
from tests.support.reads import read_range

DATA = random.Random(0).randbytes(300_000)


@pytest.fixture
def store(location):
    return location.open()


def test_what_was_written_is_read_back(store):
    store.write("a", DATA)
    assert store.stat("a").size == len(DATA)
    assert store.read("a", 10**9) == DATA
    assert store.read("a", 7) == DATA[:7]
    store.write("a", b"shorter")
    assert store.read("a", 10**9) == b"shorter"


def test_a_range_falls_short_only_at_the_end(store):
    store.write("a", DATA)
    end = len(DATA)
    for offset, size in [(0, 1), (5, 0), (1, end - 1), (77, 99_999), (end - 3, 9), (end, 4)]:
        assert read_range(store, "a", offset, size) == DATA[offset : offset + size]
    assert read_range(store, "a", end + 100, 4) == b""


def test_an_empty_object_is_not_a_missing_one(store):
    store.write("empty", b"")
    assert store.stat("empty").size == 0
    assert store.read("empty", 10) == read_range(store, "empty", 0, 10) == b""


def test_a_missing_object_is_named(store):
    assert store.stat("nothing") is None
    assert list(store.list()) == []
    store.delete("nothing")
    with pytest.raises(MissingObjectError, match="folder/nothing"):
        store.read("nothing", 10)
    with pytest.raises(MissingObjectError, match="folder/nothing"):
        read_range(store, "nothing", 0, 10)


def test_a_listing_holds_its_own_objects_and_no_neighbours(store, location):
    open_store(location.url + "2", location.options).write("neighbour", b"x")
    for name in ("a", "deep/er/b", "gone"):
        store.write(name, name.encode())
    store.delete("gone")
    assert {(found.name, found.size) for found in store.list()} == {("a", 1), ("deep/er/b", 9)}
    assert store.stat("deep") is None
    folders = [name for name in ("", "a", "dee", "deep", "deep/er") if store.is_folder(name)]
    assert folders == ["", "deep", "deep/er"]


def test_awkward_names_stay_apart(store):
    names = ["a b", "a+b", "a%20b", "a?b=c", "a#b", "a[1]*", "a1", "数据/é", "a&b;c"]
    for name in names:
        store.write(name, name.encode())
    assert [read_range(store, name, 0, 99).decode() for name in names] == names
    assert sorted(found.name for found in store.list()) == sorted(names)


def test_an_object_opens_by_its_own_url(store, location):
    store.write("a.tar", b"abc")
    holder, name = open_object(f"{location.url}/a.tar", location.options)
    assert (holder.url, holder.read(name, 9)) == (store.url, b"abc")
    assert open_store(location.url + "/", location.options).url == store.url


def test_a_store_of_files_renames_and_knows_its_folders(store):
    if not isinstance(store, FileStore):
        pytest.skip("S3 has no files")
    assert (store.is_folder(""), list(store.names_in("deep"))) == (False, [])
    store.write("deep/a[1]", b"old")
    store.write("deep/er/b", b"")
    store.write_from("deep/.new*", 0, lambda at: [DATA[at:7], DATA[7:]])
    store.rename("deep/.new*", "deep/a[1]")
    assert store.read("deep/a[1]", 10**9) == DATA
    assert sorted(store.names_in("deep")) == ["a[1]", "er"]
    with pytest.raises(MissingObjectError):
        store.rename("deep/.new*", "deep/a[1]")


def reads_right(store, seed):
    offsets = random.Random(seed).sample(range(len(DATA)), 12)
    return all(read_range(store, "a", at, 5000) == DATA[at : at + 5000] for at in offsets)


def test_threads_forks_and_pickled_copies_each_get_their_own_bytes(store):
    store.write("a", DATA)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(reads_right, [store] * 4, range(4)))
    assert reads_right(pickle.loads(pickle.dumps(store)), 4)
    children = [
        multiprocessing.get_context("fork").Process(
            target=lambda seed=seed: os._exit(0 if reads_right(store, seed) else 1)
        )
        for seed in (5, 6)
    ]
    for child in children:
        child.start()
    assert reads_right(store, 7)
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]
    assert reads_right(store, 8)
    assert store.retries == 0
