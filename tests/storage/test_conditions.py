"""Conditional writes, requests that expire, and copies on the server."""

import time

import pytest

from shardkit.storage.conditions import Condition, ConditionFailedError
from shardkit.storage.opening import open_store
from shardkit.storage.s3 import copying
from shardkit.storage.s3.multipart import create_upload
from shardkit.units import MiB
from tests.support.packing import noise
from tests.support.s3 import on_each_server, on_minio
from tools.faults import Do, Refuse


@on_each_server
def test_a_write_happens_only_if_its_condition_holds(bucket):
    store = open_store(bucket)
    first = store.write_if("a", b"1", Condition(absent=True))
    assert store.read_versioned("a", 9).version == first
    store.write_if("a", b"2", Condition(version=first, seconds_left=lambda: 60))
    for condition in (Condition(absent=True), Condition(version=first)):
        with pytest.raises(ConditionFailedError):
            store.write_if("a", b"3", condition)
    assert store.read("a", 9) == b"2"


@on_minio
def test_parts_are_joined_only_if_the_condition_holds(bucket):
    store = open_store(bucket)
    old = store.write_if("a", b"old", Condition())
    store.write("b", b"new")
    upload, _ = create_upload(store, "a", None)
    origin = {"CopySource": {"Bucket": store.bucket, "Key": "b"}}
    etags = {1: upload.copy(1, origin, 0, 3)}
    for condition in (Condition(absent=True), Condition(version='"other"')):
        with pytest.raises(ConditionFailedError):
            upload.complete(etags, condition)
    upload.complete(etags, Condition(version=old, seconds_left=lambda: 60))
    assert store.read("a", 9) == b"new"


@on_minio
def test_a_request_that_arrives_late_changes_nothing(bucket, proxy):
    store, lifetimes = open_store(bucket), iter([1])
    store.write("a", b"kept")
    proxy.inject(Do(lambda: time.sleep(2.1)), on="delete")
    with pytest.raises(StopIteration):
        store.delete_if("a", Condition(seconds_left=lambda: next(lifetimes)))
    assert store.read("a", 9) == b"kept"
    store.delete_if("a", Condition(seconds_left=lambda: 60))
    assert store.stat("a") is None
    assert not any("Authorization" in request.headers for request in proxy.seen("delete"))


@pytest.mark.parametrize("refusal", [Refuse(501, "NotImplemented"), Refuse(403)])
def test_what_a_server_rejects_of_a_condition_is_left_out(refusal, bucket, proxy):
    store = open_store(bucket)
    version = store.write_if("a", b"1", Condition())
    proxy.inject(refusal, on="put")
    store.write_if("a", b"2", Condition(version=version, seconds_left=lambda: 60))
    assert store.read("a", 9) == b"2"


@on_each_server
@pytest.mark.parametrize("size", [100, 6 * MiB])
def test_the_server_copies(size, bucket, proxy, monkeypatch):
    monkeypatch.setattr(copying, "_MOST_BYTES_AT_ONCE", 5 * MiB)
    store, data = open_store(bucket), noise(0, size)
    store.write("a b+c", data)
    proxy.reset()
    found = store.stat("a b+c")
    copying.copy_object(store, found, store, "d", Condition(seconds_left=lambda: 60))
    assert sum(r.request_bytes + r.reply_bytes for r in proxy.requests) < 5000
    assert (store.read("d", size + 1), store.stat("d").sha256) == (data, found.sha256)
