"""An interrupted upload to S3 carries on part by part, and leaves nothing open."""

import os
import shutil
import signal

import pytest

import shardkit
from shardkit.errors import ShardkitWarning
from shardkit.units import MiB
from tests.support.command import run
from tests.support.s3 import on_each_server, on_minio
from tests.support.uploads import PART, files_in, flip, uploading, write_dataset, write_file
from tools.faults import Do, Hold, OpaqueETags, Refuse


def stored_bytes(proxy):
    return sum(request.stored_bytes for request in proxy.requests if "/." not in request.key)


def part_numbers(proxy):
    return sorted(int(request.query["partNumber"]) for request in proxy.seen("part"))


def stop_after(parts, proxy, path, url, part_size=PART):
    """Leave an upload open with its first parts, and clear the proxy's record."""
    rules = list(proxy.rules)
    proxy.inject(Refuse(403), on="part", after=parts, times=None)
    with pytest.raises(shardkit.StorageError, match="finished parts too"):
        shardkit.upload(path, url, part_size=part_size, threads=1)
    proxy.wait_until_idle()
    proxy.reset()
    proxy.rules = rules


def change(path, position):
    """Change a byte in place, and keep the size and the time."""
    before = path.stat()
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, position)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), position)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@on_each_server
@pytest.mark.parametrize("journal", ["kept", "lost"])
@pytest.mark.slow
def test_sigkill_half_way(journal, tmp_path, remote, proxy, user_cache, short_lease):
    dataset = write_dataset(tmp_path / "d", 22, sample_bytes=MiB, shard_size="12MB")
    size = sum(map(len, files_in(dataset).values()))
    theirs = {remote.begin_upload(key, b"x") for key in ("d/other", "d/shard-000000.tar.zst.bak")}
    for path in (*dataset.iterdir(), dataset):
        path.chmod(0o555)
    before = files_in(dataset)
    proxy.inject(Hold(), on="part", after=3, times=None)
    with uploading(dataset, f"{remote.url}/d", "--part-size", "5MiB"):
        proxy.wait_until(lambda: sum(r.status == 200 for r in proxy.seen("part")) == 3)
    proxy.wait_until_idle()
    assert "d/manifest.json" not in remote.names()
    assert files_in(dataset) == before
    if journal == "lost":
        shutil.rmtree(user_cache)

    proxy.rules.clear()
    first = stored_bytes(proxy)
    done = shardkit.upload(dataset, f"{remote.url}/d", part_size=PART)
    assert done.reused_bytes + done.skipped_bytes == first > 0
    assert stored_bytes(proxy) == size
    assert remote.files("d/") == before
    assert remote.open_uploads() == theirs
    assert not list(user_cache.rglob("*.jsonl"))

    proxy.reset()
    shardkit.upload(dataset, f"{remote.url}/d")
    assert stored_bytes(proxy) == 0


def test_ctrl_c_ends_at_once_and_keeps_the_parts(large_file, remote, proxy):
    proxy.inject(Hold(), on="part", after=1, times=None)
    with uploading(large_file, remote.url, "--part-size", "5MiB", "--threads", 1) as process:
        proxy.wait_until(lambda: len(proxy.seen("part")) == 2)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
        said = process.stderr.read()
    assert "The same command carries on" in said
    assert "Traceback" not in said
    proxy.reset()
    assert shardkit.upload(large_file, remote.url, part_size=PART).reused_bytes == PART


@pytest.mark.parametrize("journal", ["kept", "lost"])
def test_a_resumed_upload_keeps_its_part_size(journal, large_file, remote, proxy, user_cache):
    stop_after(1, proxy, large_file, remote.url)
    if journal == "lost":
        shutil.rmtree(user_cache)
    shardkit.upload(large_file, remote.url)
    assert part_numbers(proxy) == [2, 3]
    assert remote.get("model.pt") == large_file.read_bytes()


@on_each_server
@pytest.mark.parametrize("journal", ["kept", "lost"])
@pytest.mark.parametrize("position", [7, 2 * PART + 7], ids=["sent", "unsent"])
def test_a_file_changes_between_runs(journal, position, large_file, remote, proxy, user_cache):
    stop_after(2, proxy, large_file, remote.url)
    change(large_file, position)
    if journal == "lost":
        shutil.rmtree(user_cache)
    shardkit.upload(large_file, remote.url, part_size=PART)
    assert remote.get("model.pt") == large_file.read_bytes()
    assert shardkit.verify(remote.url, against=large_file, quick=True).ok
    assert not remote.open_uploads()


@pytest.mark.parametrize("position", [7, 2 * PART + 7], ids=["sent", "unsent"])
def test_a_file_changes_half_way(position, large_file, remote, proxy):
    proxy.inject(Do(lambda: change(large_file, position)), on="part", after=1)
    shardkit.upload(large_file, remote.url, part_size=PART, threads=1)
    assert remote.get("model.pt") == large_file.read_bytes()
    assert len(proxy.seen("complete")) == 1
    assert not remote.open_uploads()


def test_a_file_that_keeps_changing_is_never_stored(large_file, remote, proxy):
    proxy.inject(Do(lambda: change(large_file, 7)), on="create", times=None)
    with pytest.raises(shardkit.StorageError, match="Wait until nothing writes to it"):
        shardkit.upload(large_file, remote.url)
    assert remote.names() == []


def test_a_shard_that_changes_half_way_is_not_published(tmp_path, remote, proxy):
    dataset = write_dataset(tmp_path / "d", 9, sample_bytes=MiB, shard_size="64MB")
    proxy.inject(Do(lambda: flip(dataset / "shard-000000.tar.zst", 7)), on="create")
    with pytest.raises(shardkit.CorruptDataError, match="is damaged"):
        shardkit.upload(dataset, remote.url)
    assert remote.names() == [".publish.json"]


@pytest.mark.parametrize("fate", ["shrinks", "goes"])
def test_parts_of_a_file_that_needs_none_now_are_cleared(fate, large_file, remote, proxy):
    stop_after(1, proxy, large_file.parent, remote.url)
    large_file.unlink()
    write_file(large_file if fate == "shrinks" else large_file.with_name("other"), 10)
    shardkit.upload(large_file.parent, remote.url)
    assert not remote.open_uploads()


@pytest.mark.parametrize("journal", ["kept", "torn", "lost"])
def test_opaque_etags(journal, large_file, remote, proxy, user_cache):
    proxy.inject(OpaqueETags(), times=None)
    stop_after(2, proxy, large_file, remote.url)
    [path] = user_cache.rglob("*.jsonl")
    os.truncate(path, path.stat().st_size - 5) if journal == "torn" else None
    path.unlink() if journal == "lost" else None
    shardkit.upload(large_file, remote.url, part_size=PART)
    assert part_numbers(proxy) == {"kept": [3], "torn": [2, 3], "lost": [1, 2, 3]}[journal]
    assert remote.get("model.pt") == large_file.read_bytes()
    assert not remote.open_uploads()


def test_under_opaque_etags_verify_still_finds_a_flipped_byte(dataset, remote, proxy):
    proxy.inject(OpaqueETags(), times=None)
    with pytest.warns(ShardkitWarning, match="conditional writes"):  # If-Match cannot work here.
        shardkit.upload(dataset, remote.url, threads=1)
    assert len(proxy.seen("put", "shard")) + 1 == len(remote.names())
    assert len(proxy.seen("get", "shard")) == 1
    remote.rot("shard-000001.tar.zst", 9)
    assert [finding.kind for finding in shardkit.verify(remote.url).findings] == ["block"]


@pytest.mark.parametrize("etags", ["md5", "opaque"])
def test_a_part_that_someone_replaced_is_sent_again(etags, large_file, remote, proxy):
    proxy.inject(OpaqueETags(), times=None if etags == "opaque" else 0)
    stop_after(2, proxy, large_file, remote.url)
    [(key, upload_id)] = remote.open_uploads()
    where = {"Bucket": remote.name, "Key": key, "UploadId": upload_id}
    remote.client.upload_part(**where, PartNumber=2, Body=bytes(PART))
    shardkit.upload(large_file, remote.url, part_size=PART)
    assert part_numbers(proxy) == [2, 3]
    assert remote.get("model.pt") == large_file.read_bytes()


@on_each_server
def test_an_upload_that_expired_between_runs_starts_afresh(large_file, remote, proxy):
    stop_after(2, proxy, large_file, remote.url)
    remote.abort_uploads()
    shardkit.upload(large_file, remote.url, part_size=PART)
    assert remote.get("model.pt") == large_file.read_bytes()


@on_each_server
@pytest.mark.parametrize("journal", ["kept", "lost"])
def test_abort_clears_our_parts_and_nobody_elses(journal, large_file, remote, proxy, user_cache):
    stop_after(1, proxy, large_file, remote.url, part_size=None)
    theirs = {remote.begin_upload(key, bytes(PART)) for key in ("model.pt", "model.pt.old")}
    if journal == "lost":
        shutil.rmtree(user_cache)
    with pytest.warns(ShardkitWarning, match="not known to be ours"):
        assert shardkit.upload(large_file, remote.url, abort=True).aborted == 1
    assert remote.open_uploads() == theirs
    assert remote.names() == []


def test_anothers_upload_to_the_same_name_goes_only_on_request(large_file, remote):
    theirs = remote.begin_upload("model.pt", bytes(8 * MiB))
    with pytest.warns(ShardkitWarning, match="--abort --overwrite"):
        shardkit.upload(large_file, remote.url)
    assert remote.open_uploads() == {theirs}
    said = run("upload", large_file, remote.url, "--abort", "--overwrite").stdout
    assert "Removed 1 unfinished upload" in said
    assert remote.files() == {"model.pt": large_file.read_bytes()}


@on_minio
def test_the_journal_stands_in_where_uploads_may_not_be_listed(large_file, remote, proxy):
    proxy.inject(Refuse(403), on="list_uploads", times=None)
    stop_after(2, proxy, large_file, remote.url)
    shardkit.upload(large_file, remote.url, part_size=PART)
    assert part_numbers(proxy) == [3]


def test_an_unusable_cache_folder_is_only_a_warning(large_file, remote, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(large_file))
    with pytest.warns(ShardkitWarning, match="Cannot keep a journal"):
        shardkit.upload(large_file, remote.url)
    assert remote.get("model.pt") == large_file.read_bytes()
