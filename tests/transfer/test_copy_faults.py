"""`copy` over a link that garbles, from a source that changes, and after a kill."""

import random
import shutil
from dataclasses import replace
from uuid import uuid4

import pytest

import shardkit
from shardkit.storage.opening import open_store
from shardkit.units import MiB
from tests.support.command import run
from tests.support.uploads import PART, files_in, flip, uploading, write_dataset
from tests.support.web import ranged, web_server
from tools.fault_proxy import FaultProxy
from tools.faults import Do, Fault, FlipReply, Hold, OpaqueETags, Refuse, Reply
from tools.soak import soak

DATA = random.Random(0).randbytes(3 * PART + 1000)


def fetched_bytes(requests):
    return sum(request.reply_bytes for request in requests if request.method == "GET")


def put_as(how, remote, tmp_path):
    """Store `DATA` as `m.pt`, with the digest that one kind of program leaves."""
    if how == "shardkit":
        (tmp_path / "original").write_bytes(DATA)
        shardkit.upload(tmp_path / "original", f"{remote.url}/m.pt")
    elif how == "one request":
        remote.put("m.pt", DATA)
    else:
        key, upload_id = remote.begin_upload("m.pt", DATA[: 11 * MiB], DATA[11 * MiB :])
        where = {"Bucket": remote.name, "Key": key, "UploadId": upload_id}
        held = remote.client.list_parts(**where)["Parts"]
        parts = [{"PartNumber": part["PartNumber"], "ETag": part["ETag"]} for part in held]
        remote.client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
    return f"{remote.url}/m.pt"


@pytest.mark.parametrize("how", ["shardkit", "one request", "parts"])
def test_a_flipped_bit_is_fetched_again(proxy, remote, tmp_path, how):
    url, copy = put_as(how, remote, tmp_path), tmp_path / "copy"
    proxy.inject(FlipReply(), on="get", key="m.pt", after=2)
    proxy.inject(FlipReply(), on="get", key="m.pt", after=6)
    shardkit.copy(url, copy, part_size=PART)
    assert copy.read_bytes() == DATA

    proxy.reset()
    assert shardkit.copy(url, copy).skipped_files == 1
    flip(copy, 7)
    assert shardkit.copy(url, copy).replaced_files == 1
    assert copy.read_bytes() == DATA
    assert fetched_bytes(proxy.requests) < 2.01 * len(DATA)


def test_a_flipped_bit_does_not_reach_another_store(s3, proxy, remote, tmp_path):
    url = put_as("shardkit", remote, tmp_path)
    proxy.inject(FlipReply(), on="get", key="m.pt", after=2)
    with FaultProxy(s3.endpoint_url) as ours:
        shardkit.copy(url, f"{url}.2", part_size=PART, dst_options={"endpoint_url": ours.url})
    assert remote.get("m.pt.2") == DATA
    assert (len(ours.seen("part")), len(ours.seen("complete"))) == (5, 1)


def test_a_damaged_file_is_not_copied(remote, tmp_path):
    url = put_as("shardkit", remote, tmp_path)
    remote.rot("m.pt", PART)
    with pytest.raises(shardkit.CorruptDataError, match=r"m\.pt is damaged"):
        shardkit.copy(url, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_an_etag_that_only_looks_like_an_md5_is_no_damage(proxy, remote, tmp_path):
    proxy.inject(OpaqueETags(), times=None)
    shardkit.copy(put_as("one request", remote, tmp_path), tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == DATA


@pytest.mark.parametrize("how", ["shardkit", "one request"])
def test_two_versions_never_mix(proxy, remote, tmp_path, how):
    url, new = put_as(how, remote, tmp_path), DATA[::-1]
    proxy.inject(Do(lambda: remote.put("m.pt", new)), on="get", key="m.pt", after=3)
    shardkit.copy(url, tmp_path / "copy", part_size=PART, threads=1)
    assert (tmp_path / "copy").read_bytes() == new


@pytest.mark.parametrize("mishap", ["none", "journal lost", "partial file damaged"])
def test_a_killed_download_carries_on_inside_a_shard(proxy, remote, tmp_path, user_cache, mishap):
    dataset = write_dataset(tmp_path / "d", 22, sample_bytes=MiB, shard_size="64MB")
    url, copy = f"{remote.url}/d", tmp_path / "copy"
    shardkit.upload(dataset, url)
    proxy.reset()
    proxy.inject(Hold(), on="get", key="shard-", after=3, times=None)
    with uploading(url, copy, "--part-size", PART, "--threads", 1, command="copy"):
        proxy.wait_until(lambda: len(proxy.seen("get", "shard-")) == 4)
    [partial] = copy.glob(".*.partial")
    assert not (copy / "manifest.json").exists()
    if mishap == "journal lost":
        shutil.rmtree(user_cache)
    if mishap == "partial file damaged":
        flip(partial, 9)

    proxy.reset()
    done = shardkit.copy(url, copy, part_size=PART)
    assert files_in(copy) == files_in(dataset)
    if mishap != "partial file damaged":
        assert done.reused_bytes == 3 * PART
        assert fetched_bytes(proxy.seen("get", "shard-")) == done.bytes - 3 * PART


@pytest.mark.parametrize("at", [9, len(DATA) - 9])
def test_a_damaged_download_that_was_killed_as_it_ended_is_fetched_again(
    proxy, remote, tmp_path, at
):
    url, copy = put_as("shardkit", remote, tmp_path), tmp_path / "to" / "copy"
    proxy.inject(Refuse(500), on="get", key="m.pt", after=2, times=None)
    with pytest.raises(shardkit.StorageError):
        shardkit.copy(url, copy, part_size=PART, threads=1, retry_for=0)
    [partial] = copy.parent.glob(".*.partial")
    partial.write_bytes(DATA)
    flip(partial, at)

    proxy.reset()
    shardkit.copy(url, copy, part_size=PART)
    assert copy.read_bytes() == DATA


@pytest.mark.parametrize("journal", ["kept", "lost"])
@pytest.mark.parametrize("operation", ["part", "copy"])
def test_a_copy_between_buckets_keeps_its_parts(
    s3, proxy, remote, tmp_path, user_cache, journal, operation
):
    url = put_as("shardkit", remote, tmp_path)
    # From another address, the content passes through this machine.
    theirs = {"endpoint_url": s3.endpoint_url} if operation == "part" else {}
    options = {"part_size": PART, "threads": 1, "src_options": theirs, "retry_for": 0}
    proxy.inject(Refuse(500), on=operation, after=2, times=None)
    with pytest.raises(shardkit.StorageError, match="the same command carries on"):
        shardkit.copy(url, f"{url}.2", **options)
    if journal == "lost":
        shutil.rmtree(user_cache)

    proxy.reset()
    shardkit.copy(url, f"{url}.2", **options)
    assert remote.get("m.pt.2") == DATA
    assert len(proxy.seen(operation)) == (4 if (operation, journal) == ("copy", "lost") else 2)
    assert not remote.open_uploads()


def test_parts_of_another_version_are_never_completed(s3, proxy, remote, tmp_path):
    url = put_as("shardkit", remote, tmp_path)
    remote.begin_upload("m.pt.2", bytes(PART))
    theirs = {"endpoint_url": s3.endpoint_url}
    shardkit.copy(url, f"{url}.2", part_size=PART, threads=1, src_options=theirs)
    assert (remote.get("m.pt.2"), remote.metadata("m.pt.2")) == (DATA, remote.metadata("m.pt"))
    assert len(proxy.seen("complete", "m.pt.2")) == 1
    assert not remote.open_uploads()


def test_an_md5_that_google_computed_is_believed(gcs_server, tmp_path):
    url = gcs_server.make_bucket(uuid4().hex)
    open_store(url, gcs_server.storage_options).write_from("m.pt", 0, lambda _: [b"weights"])

    class Rot(Fault):
        def on_reply(self, request, reply):
            return replace(reply, body=reply.body.replace(b"weights", b"Weights"))

    with FaultProxy(gcs_server.endpoint_url) as proxy:
        proxy.inject(Rot(), times=None)
        options = replace(gcs_server, endpoint_url=proxy.url).storage_options
        with pytest.raises(shardkit.CorruptDataError, match="is damaged"):
            shardkit.copy(f"{url}/m.pt", tmp_path / "copy", storage_options=options)


def test_abort_clears_what_a_copy_has_left(proxy, remote, tmp_path):
    url, copy = put_as("one request", remote, tmp_path), tmp_path / "in" / "m.pt"
    proxy.inject(Refuse(403), on="get", after=3, times=None)
    with pytest.raises(shardkit.StorageError):
        shardkit.copy(url, copy, part_size=PART, threads=1)
    proxy.reset()
    assert shardkit.copy(url, copy, abort=True).aborted == 1
    assert not files_in(copy.parent)


class FileOnTheWeb:
    """It has no digest. Each request for content takes the next of `answers`, if there is one."""

    def __init__(self, *answers):
        self.data, self.version, self.answers = DATA, "1", list(answers)

    def __call__(self, request):
        if not request.target.endswith("/m.pt"):
            return Reply(404)
        reply = ranged(request, self.data, {"ETag": self.version})
        answer = self.answers.pop(0) if self.answers and len(reply.body) > 1 else None
        return answer(reply) if answer else reply


@pytest.mark.parametrize(("mishap", "kept"), [("none", 2), ("damaged", 1), ("new version", 0)])
def test_without_a_digest_the_journal_checks_the_partial_file(tmp_path, mishap, kept):
    file, copy = FileOnTheWeb(None, None, lambda _: Reply(403)), tmp_path / "copy"
    with web_server(file) as server:
        with pytest.raises(shardkit.StorageError):
            shardkit.copy(f"{server.url}/m.pt", copy, part_size=PART, threads=1)
        if mishap == "damaged":
            flip(next(tmp_path.glob(".*.partial")), PART + 1)
        if mishap == "new version":
            file.data, file.version = DATA[::-1], "2"
        done = shardkit.copy(f"{server.url}/m.pt", copy, part_size=PART)
    assert files_in(tmp_path) == {"copy": file.data}
    assert done.reused_bytes == kept * PART


def test_without_a_digest_the_user_is_told_and_recheck_reads_twice(tmp_path):
    file, copy = FileOnTheWeb(), tmp_path / "copy"
    with web_server(file) as server:
        assert "no digest that fits 1 file" in run("copy", f"{server.url}/m.pt", copy).stderr
        copy.unlink()
        file.answers = [lambda reply: Reply(206, reply.headers, reply.body[::-1])]
        assert "no digest" not in run("copy", f"{server.url}/m.pt", copy, "--recheck").stderr
    assert copy.read_bytes() == DATA


def test_a_server_that_ignores_ranges_sends_the_file_once(tmp_path):
    def answer(request):
        return Reply(200, body=DATA) if request.target == "/m.pt" else Reply(404)

    with web_server(answer) as server:
        shardkit.copy(f"{server.url}/m.pt", tmp_path / "copy", part_size=PART)
    assert (tmp_path / "copy").read_bytes() == DATA
    assert [r.headers["Range"] for r in server.requests if r.reply_bytes].count(None) == 1
    assert {r.headers["Range"] for r in server.requests if r.reply_bytes} == {"bytes=0-0", None}


def test_a_short_soak(s3, bucket):
    outcomes = list(soak(s3, bucket, [5, 6], copies=True))
    assert [outcome.problems for outcome in outcomes] == [[]] * 2
    assert sum(outcome.kills for outcome in outcomes) > 0


def test_limit_rate_holds_for_what_is_fetched(proxy, remote, tmp_path):
    remote.put("m.pt", DATA[: 3 * MiB])
    done = shardkit.copy(f"{remote.url}/m.pt", tmp_path / "copy", limit_rate="2MiB")
    assert max(request.reply_bytes for request in proxy.requests) == 2 * MiB
    assert done.seconds > 1.4
