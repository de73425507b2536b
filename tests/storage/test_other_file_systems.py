"""File systems that have no store of ours, or only a thin one: oss://, hdfs://, ftp:// and any."""

import multiprocessing
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from fsspec import asyn
from fsspec.implementations.local import LocalFileSystem
from fsspec.registry import _registry

import shardkit
from shardkit.errors import StorageError
from shardkit.storage.opening import open_store
from tests.support.reads import read_range, streams_numbered_samples
from tests.support.stores import ftp_server
from tests.support.web import ranged, web_server

DATA = random.Random(0).randbytes(300_000)


@pytest.fixture
def register(monkeypatch, tmp_path):
    """A function that serves a scheme from the disk with some methods replaced, and gives a URL."""
    (tmp_path / "a").write_bytes(DATA)

    def register(scheme, **methods):
        strip = classmethod(lambda _, path: path.removeprefix(f"{scheme}://").rstrip("/"))
        members = {"protocol": scheme, "_strip_protocol": strip, **methods}
        monkeypatch.setitem(_registry, scheme, type("Mock", (LocalFileSystem,), members))
        return f"{scheme}://{tmp_path}"

    return register


def cat_file_as_oss(fs, path, start, end, headers=None):
    """ossfs sends `end` as the range's last byte, and OSS ignores a range that ends too late."""
    with open(path, "rb") as file:
        data = file.read()
    ignored = end >= len(data) and (headers or {}).get("x-oss-range-behavior") != "standard"
    return data if ignored else data[start : end + 1]


@pytest.mark.filterwarnings("ignore:.*honours Range")
@pytest.mark.parametrize("scheme", ["oss", "other"])
def test_a_reply_is_the_whole_file_only_if_it_has_its_size(scheme, register, packed):
    store, end = open_store(register(scheme, cat_file=cat_file_as_oss)), len(DATA)
    for offset, size in [(0, 5), (1, 5), (1, end - 2), (1, end - 1), (7, end), (end - 5, 5)]:
        assert read_range(store, "a", offset, size) == DATA[offset : offset + size]
    assert streams_numbered_samples(f"{scheme}://{packed}")


@pytest.mark.filterwarnings("error")
def test_oss_is_told_not_to_send_the_whole_object(register):
    store = open_store(register("oss", cat_file=cat_file_as_oss))
    assert read_range(store, "a", len(DATA) - 5, 5) == DATA[-5:]


def test_hdfs_is_read_in_ranges_and_renames_without_copying(hdfs, packed, tmp_path):
    assert streams_numbered_samples(f"{hdfs}{packed}")
    (tmp_path / "a").write_bytes(DATA)
    inode = (tmp_path / "a").stat().st_ino
    open_store(f"{hdfs}{tmp_path}").rename("a", "b")
    assert [(path.name, path.stat().st_ino) for path in tmp_path.iterdir()] == [("b", inode)]


@pytest.mark.parametrize("most_connections", [0, 3])
def test_ftp_on_many_threads(most_connections, tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    offsets = range(0, len(DATA), 5000)
    with ftp_server(tmp_path, most_connections) as url, ThreadPoolExecutor(16) as pool:
        store = open_store(url, {"retry_for": 30})
        assert b"".join(pool.map(lambda at: read_range(store, "a", at, 5000), offsets)) == DATA


def test_a_file_system_that_is_not_asynchronous_is_never_shared_by_two_threads(register):
    both_inside, used = threading.Barrier(2), set()

    def cat_file(fs, path, start, end):
        used.add(id(fs))
        both_inside.wait(10)
        return DATA[start:end]

    store = open_store(register("other", cat_file=cat_file))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(store.read, "aaaa", [3] * 4)) == [DATA[:3]] * 4
    assert len(used) == 2


def test_a_buffered_file_system_reads_nothing_ahead(register):
    fetched = []

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            fetched.append(end - start)
            return DATA[start:end]

    def open_file(fs, path, mode="rb", **options):
        return File(fs, path, mode, **options)

    url = register("other", _open=open_file, cat_file=fsspec.AbstractFileSystem.cat_file)
    assert read_range(open_store(url), "a", 5, 10) == DATA[5:15]
    assert fetched == [10]


def test_a_read_that_falls_silent_is_abandoned_and_repeated(register):
    silences, ended = [True], threading.Event()

    def cat_file(fs, path, start, end):
        if silences and silences.pop():
            ended.wait()
        return DATA[start:end]

    store = open_store(register("other", cat_file=cat_file), {"timeout": 0.5})
    assert store.read("a", 5) == DATA[:5]
    assert store.retries >= 1
    ended.set()


@pytest.mark.parametrize("flips", [1, 99])
def test_a_file_that_is_damaged_on_its_way_is_never_published(flips, register, tmp_path):
    damaged = iter(range(flips))

    def open_file(fs, path, mode="rb", **_):
        file = open(path, mode)  # noqa: SIM115
        if mode == "wb" and next(damaged, None) is not None:
            write = file.write
            file.write = lambda data: write(bytes([data[0] ^ 1]) + bytes(data[1:]))
        return file

    url = register("other", _open=open_file)
    if flips == 1:
        shardkit.upload(tmp_path / "a", f"{url}/copy")
        assert (tmp_path / "copy").read_bytes() == DATA
    else:
        with pytest.raises(StorageError, match="never arrived whole"):
            shardkit.upload(tmp_path / "a", f"{url}/copy")
        assert not (tmp_path / "copy").exists()


def test_a_forked_child_works_where_fsspec_keeps_its_parents_event_loop():
    def read_as_with_fsspec_2025_3(inherited):
        asyn.loop[0], asyn.iothread[0] = inherited
        os._exit(0 if store.read("a", 9) == DATA[:9] else 1)

    with web_server(lambda request: ranged(request, DATA)) as server:
        store = open_store(server.url)
        store.read("a", 1)
        child = multiprocessing.get_context("fork").Process(
            target=read_as_with_fsspec_2025_3, args=[(asyn.loop[0], asyn.iothread[0])], daemon=True
        )
        child.start()
        child.join(20)
        child.kill()
    assert child.exitcode == 0
