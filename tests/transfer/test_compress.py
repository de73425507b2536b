"""`upload --compress` stores an ordinary zstd file, and carries on after a kill."""

import os
import random
import shutil
import subprocess
import time

import pytest
import zstandard

import shardkit
from shardkit.units import MiB
from tests.support.command import run
from tests.support.uploads import PART, files_in, flip, uploading, write_dataset, write_file
from tools.faults import Do, Hold, OpaqueETags

TEXT = random.Random(0).randbytes(13 * MiB).hex().encode()  # Three parts when compressed.


@pytest.fixture
def log(tmp_path):
    (tmp_path / "train.log").write_bytes(TEXT)
    return tmp_path / "train.log"


def decompressed(data):
    if shutil.which("zstd"):
        return subprocess.run(["zstd", "-d"], input=data, capture_output=True, check=True).stdout
    return zstandard.decompress(data)


def test_a_folder_is_compressed_into_each_store_once(location, tmp_path):
    folder, options = tmp_path / "logs", {"storage_options": location.options, "compress": True}
    write_file(folder / "a" / "random.zst", PART + 1000)
    write_file(folder / "empty", 0)
    (folder / "text").write_bytes(TEXT[:10_000])
    done, store = shardkit.upload(folder, location.url, part_size=PART, **options), location.open()
    stored = {found.name: store.read(found.name, 2 * PART) for found in store.list()}
    assert {name: decompressed(data) for name, data in stored.items()} == {
        f"{name}.zst": data for name, data in files_in(folder).items()
    }
    assert done.bytes == done.sent_bytes == sum(map(len, stored.values()))
    assert len(stored["text.zst"]) < 6000

    flip(folder / "text", 5)
    again = shardkit.upload(folder, location.url, **options)
    assert (again.skipped_files, again.replaced_files) == (2, 1)
    assert shardkit.upload(folder, location.url, recheck=True, **options).skipped_files == 3


@pytest.mark.parametrize(
    ("given", "name"), [("runs/", "runs/x.log.zst"), ("y", "y.zst"), ("y.zst", "y.zst")]
)
def test_the_name(remote, tmp_path, given, name):
    (tmp_path / "x.log").write_bytes(b"text")
    done = shardkit.upload(tmp_path / "x.log", f"{remote.url}/{given}", compress=True)
    assert (done.url, remote.names()) == (f"{remote.url}/{name}", [name])
    assert zstandard.decompress(remote.get(name)) == b"text"


@pytest.mark.parametrize("state", ["journal", "no journal", "opaque ETags"])
def test_a_killed_upload_sends_only_the_missing_parts(log, remote, proxy, user_cache, state):
    proxy.inject(OpaqueETags(), times=None if state == "opaque ETags" else 0)
    proxy.inject(Hold(), on="part", after=2, times=None)
    with uploading(log, remote.url, "--compress", "--part-size", PART, "--threads", 1):
        proxy.wait_until(lambda: len(proxy.seen("part")) == 3)
    assert not remote.names()
    if state == "no journal":
        shutil.rmtree(user_cache)

    proxy.rules.pop()
    proxy.requests.clear()
    done = shardkit.upload(log, remote.url, compress=True, part_size=PART)
    assert done.reused_bytes == 2 * PART
    assert [request.operation for request in proxy.seen("part get", ".zst")] == ["part"]
    assert decompressed(remote.get("train.log.zst")) == TEXT
    assert not remote.open_uploads()


def test_a_killed_upload_to_a_disk_keeps_its_right_parts(log, tmp_path):
    folder = tmp_path / "there"
    arguments = [log, f"{folder}/", "--compress"]
    with uploading(*arguments, "--limit-rate", "8MB") as process:
        while not any(path.stat().st_size > 6 * MiB for path in folder.glob(".*")):
            assert process.poll() is None
            time.sleep(0.01)
    assert shardkit.upload(log, f"{folder}/", compress=True).reused_bytes >= PART
    assert [decompressed(data) for data in files_in(folder).values()] == [TEXT]


def test_a_file_that_changes_is_started_again(log, remote, proxy):
    def change():
        before = log.stat()
        flip(log, 0)
        os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))

    proxy.inject(Do(change), on="part")
    shardkit.upload(log, remote.url, compress=True, part_size=PART, threads=1)
    assert decompressed(remote.get("train.log.zst")) == log.read_bytes() != TEXT
    assert not remote.open_uploads()


def test_recheck_repairs_it_and_copy_fetches_it(log, remote, tmp_path):
    shardkit.upload(log, remote.url, compress=True)
    remote.rot("train.log.zst", 99)
    assert shardkit.upload(log, remote.url, compress=True, recheck=True).replaced_files == 1
    assert "no digest" not in run("copy", f"{remote.url}/train.log.zst", tmp_path / "back").stderr
    assert decompressed((tmp_path / "back").read_bytes()) == TEXT


def test_copy_compresses_too(log, remote):
    shardkit.upload(log, remote.url)
    shardkit.copy(f"{remote.url}/train.log", f"{remote.url}/small/", compress=True)
    assert decompressed(remote.get("small/train.log.zst")) == TEXT


@pytest.mark.parametrize("given", ["runs", "runs/set"])
def test_a_dataset_is_refused_with_the_reason(remote, tmp_path, given):
    write_dataset(tmp_path / "runs" / "set")
    said = run("upload", tmp_path / given, remote.url, "--compress", status=2).stderr
    assert "runs/set is a dataset. Its readers fetch single blocks" in " ".join(said.split())
    assert not remote.names()
