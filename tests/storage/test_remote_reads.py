"""Ranged reads give the right bytes or an error, whatever the server and the link do."""

import random
from dataclasses import replace

import pytest

import shardkit
from shardkit.errors import StorageError
from shardkit.storage.opening import open_store
from tests.support.reads import read_range
from tests.support.s3 import allow_everyone_to_get, on_minio, point_at
from tests.support.uploads import write_dataset
from tools.certificate import write_certificate
from tools.fault_proxy import FaultProxy
from tools.faults import CutReply, Fault, IgnoreRange, LoseReply, Refuse, Stall
from tools.local_s3 import LocalS3

DATA = random.Random(0).randbytes(200_000)


@pytest.fixture(params=["s3", "http"])
def url(request, s3_client, bucket, proxy):
    name = bucket.removeprefix("s3://")
    s3_client.put_object(Bucket=name, Key="a", Body=DATA)
    allow_everyone_to_get(s3_client, bucket)
    return bucket if request.param == "s3" else f"{proxy.url}/{name}"


@pytest.fixture
def store(url):
    return open_store(url, {"retry_for": 20})


only_s3 = pytest.mark.parametrize("url", ["s3"], indirect=True)


@pytest.mark.parametrize("earlier_reads", [0, 1], ids=["new connection", "open connection"])
@pytest.mark.parametrize(
    "fault", [CutReply(), LoseReply(), Stall(0.5), Refuse(503)], ids=lambda f: type(f).__name__
)
def test_a_read_that_breaks_is_repeated(fault, earlier_reads, url, proxy):
    store = open_store(url, {"timeout": 1, "retry_for": 20})
    for _ in range(earlier_reads):
        assert read_range(store, "a", 7, 99) == DATA[7:106]
    proxy.inject(fault, on="get", times=2 if isinstance(fault, LoseReply) else 1)
    assert read_range(store, "a", 1000, 150_000) == DATA[1000:151_000]
    assert store.retries >= 1
    assert read_range(store, "a", 7, 99) == DATA[7:106]


@on_minio
@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_an_open_connection_gives_what_a_new_one_does(
    secure, s3, s3_client, bucket, tmp_path, monkeypatch
):
    name = "ü +%20?#/a"
    s3_client.put_object(Bucket=bucket.removeprefix("s3://"), Key=name, Body=DATA)
    certificate = write_certificate(tmp_path) if secure else None
    with FaultProxy(s3.endpoint_url, certificate=certificate) as proxy:
        point_at(LocalS3(s3.server, proxy.url, secure and str(certificate[0])), monkeypatch)
        store = open_store(bucket)
        for offset, size in [(0, 1), (0, 1), (5, 150_000), (199_990, 99), (0, 200_000)]:
            assert read_range(store, name, offset, size) == DATA[offset : offset + size]
    direct = [request.headers["User-Agent"] == "shardkit" for request in proxy.requests]
    assert direct == [False, True, True, True, True]


@only_s3
def test_the_unread_rest_of_a_reply_is_never_taken_for_the_next(store, proxy):
    proxy.rules.append(lambda r: IgnoreRange() if r.headers["Range"] == "bytes=5-9" else None)
    for offset, size in [(0, 3), (5, 5), (0, 3), (1, 3), (5, 5), (250_000, 5), (2, 3)]:
        assert read_range(store, "a", offset, size) == DATA[offset : offset + size]
    assert store.retries == 0


@pytest.mark.filterwarnings("ignore:.*honours Range")
def test_a_server_that_ignores_the_range_gives_no_wrong_bytes(store, proxy):
    proxy.inject(IgnoreRange(), times=None)
    for offset, size in [(0, 10), (5000, 10), (199_990, 99), (7, 300_000), (7, 200_000)]:
        assert read_range(store, "a", offset, size) == DATA[offset : offset + size]
    assert read_range(store, "a", 250_000, 5) == b""


class Misplaced(Fault):
    def on_reply(self, request, reply):
        headers = {**reply.headers, "Content-Range": f"bytes 50-59/{len(DATA)}"}
        return replace(reply, headers=headers, body=DATA[50:60])


@only_s3
@pytest.mark.parametrize(("offset", "size"), [(40, 10), (50, 20)])
def test_another_range_than_the_one_asked_for_is_not_taken(offset, size, store, proxy):
    proxy.inject(Misplaced())
    assert read_range(store, "a", offset, size) == DATA[offset : offset + size]


@only_s3
def test_reads_share_a_signature_until_the_bucket_refuses_it(store, proxy):
    assert all(read_range(store, "a", offset, 9) == DATA[offset:][:9] for offset in range(3))
    assert len({request.target for request in proxy.requests}) == 1
    assert len(proxy.requests) == 3

    proxy.reset()
    proxy.rules.append(lambda request: Refuse(403) if request.query else None)
    assert all(read_range(store, "a", offset, 9) == DATA[offset:][:9] for offset in range(10))
    assert len(proxy.requests) == 10 + 3


@pytest.mark.parametrize("fault", [Refuse(400, "Odd"), Refuse(403), Refuse(500), LoseReply()])
def test_a_failed_read_shows_no_signature(fault, bucket, proxy):
    proxy.inject(fault, times=None)
    with pytest.raises(StorageError, match=f"{bucket}/a") as raised:
        read_range(open_store(bucket, {"retry_for": 0}), "a", 0, 10)
    assert "Signature" not in str(raised.value)
    assert raised.value.__cause__ is raised.value.__context__ is None


@on_minio
def test_reading_and_verifying_need_only_get_object(s3_client, bucket, proxy, tmp_path):
    shardkit.upload(write_dataset(tmp_path / "d"), f"{bucket}/d")
    allow_everyone_to_get(s3_client, bucket)
    anonymous = {"storage_options": {"anon": True}}
    assert shardkit.Dataset(f"{bucket}/d", **anonymous)["s0/007"]["bin"]
    assert shardkit.verify(f"{bucket}/d", **anonymous).ok
    assert shardkit.verify(f"{proxy.url}/{bucket.removeprefix('s3://')}/d").ok
    with pytest.raises(StorageError, match="denied"):
        list(open_store(bucket, {"anon": True}).list())
