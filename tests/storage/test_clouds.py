"""gs:// and az:// against their emulators, through a link that fails."""

import base64
import hashlib
import json
import random
import socket
from dataclasses import replace
from functools import partial, partialmethod

import pytest

import shardkit
from shardkit.errors import StorageError
from shardkit.storage.conditions import Condition, ConditionFailedError, Versioned
from shardkit.storage.fsspec_stores import cloud as cloud_store
from shardkit.storage.opening import open_store
from tests.support.reads import read_range
from tests.support.web import web_server
from tools.faults import (
    CutReply,
    CutRequest,
    Fault,
    FlipRequest,
    Hold,
    LoseReply,
    Refuse,
    Reply,
    Stall,
)
from tools.local_clouds import LocalAzure, LocalGcs
from tools.loopback import HOST

DATA = random.Random(0).randbytes(700_000)

on_gcs = pytest.mark.parametrize("cloud", ["gcs"], indirect=True)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(cloud_store, "PART_BYTES", 256 * 1024)


def test_a_read_that_fails_is_repeated(cloud):
    cloud.open().write("a", DATA)
    store = cloud.open(timeout=0.5)
    for fault in [Refuse(502), Refuse(503), Stall(), Stall(0.5), CutReply()]:
        cloud.proxy.reset()
        cloud.proxy.inject(fault, on="get")
        assert read_range(store, "a", 1000, 150_000) == DATA[1000:151_000]
        assert len(cloud.proxy.requests) > 1, fault


@pytest.mark.parametrize("fault", [Refuse(502), Refuse(503), Hold()], ids=["502", "503", "silence"])
def test_retry_for_and_timeout_hold(fault, cloud):
    store = cloud.open(timeout=0.3, retry_for=0)
    store.stat("nothing")
    cloud.proxy.reset()
    cloud.proxy.inject(fault, times=None)
    requests = [
        lambda: store.stat("a"),
        lambda: store.read("a", 9),
        lambda: list(store.list()),
        lambda: store.write("a", b"x"),
        lambda: store.delete("a"),
    ]
    for request in requests:
        with pytest.raises(StorageError, match="Gave up"):
            request()
    assert len(cloud.proxy.requests) == len(requests)


def test_an_upload_to_a_server_that_stops_reading_times_out(cloud, monkeypatch):
    monkeypatch.setattr(cloud_store, "PART_BYTES", 2**26)  # More than sockets buffer.
    with socket.create_server((HOST, 0)) as deaf:
        deaf_url = f"http://{HOST}:{deaf.getsockname()[1]}"
        if cloud.url.startswith("gs"):
            store = cloud.open(timeout=0.5, retry_for=0)
            monkeypatch.setattr(store, "_start_upload", lambda *_, **__: deaf_url)
        else:
            options = LocalAzure(deaf_url).storage_options
            store = replace(cloud, options=options).open(timeout=0.5, retry_for=0)
        with pytest.raises(StorageError, match="timed out"):
            store.write("a", bytes(2**25))


@pytest.mark.parametrize("after", [0, 2], ids=["first", "last"])
def test_an_upload_in_parts_survives_faults_in_any_part(after, cloud, small_parts):
    store = cloud.open()
    for number, fault in enumerate([Refuse(503), CutRequest(), LoseReply(), FlipRequest()]):
        cloud.proxy.reset()
        cloud.proxy.inject(fault, on="put", after=after)
        store.write(f"a{number}", DATA)
        assert store.read(f"a{number}", 10**9) == DATA, fault


def test_an_upload_is_one_checked_write_under_the_final_name(cloud, tmp_path):
    (tmp_path / "model.pt").write_bytes(DATA)
    upload = partial(shardkit.upload, tmp_path / "model.pt", f"{cloud.url}/")
    cloud.proxy.inject(FlipRequest(), on="put")
    upload(storage_options=cloud.options)
    changes = [r for r in cloud.proxy.requests if r.method not in ("GET", "HEAD")]
    assert [r.status for r in changes if r.request_bytes >= len(DATA)] in ([400, 200], [400, 201])
    assert not any(r.method == "DELETE" or "partial" in r.target for r in changes)
    assert cloud.open().read("model.pt", 10**9) == DATA

    cloud.proxy.reset()
    assert upload(storage_options=cloud.options).skipped_files == 1
    assert sum(request.reply_bytes for request in cloud.proxy.requests) < 10_000


def test_a_damaged_write_leaves_the_old_object(cloud):
    store = cloud.open(retry_for=0)
    store.write("a", b"old")
    cloud.proxy.inject(FlipRequest(), on="put", times=None)
    with pytest.raises(StorageError, match=r"damaged|never arrived whole"):
        store.write("a", DATA)
    assert store.read("a", 9) == b"old"


@on_gcs
def test_gcs_is_given_the_md5_of_an_upload_in_parts(cloud, small_parts):
    """The emulator ignores this header, by which the real service refuses damaged bytes."""
    cloud.open().write("a", DATA)
    hashes = [request.headers["X-Goog-Hash"] for request in cloud.proxy.seen("put")]
    assert hashes == [None, None, f"md5={base64.b64encode(hashlib.md5(DATA).digest()).decode()}"]


@on_gcs
def test_gcs_starts_no_grpc_even_if_gcsfs_was_imported_first(cloud):
    """gRPC does not survive a fork. gcsfs starts it from its extended class, over HTTPS only."""
    import gcsfs

    store = cloud.open()
    store.write("a", b"x")
    with store._connections.get().borrow() as connection:
        assert type(connection.fs) is gcsfs.core.GCSFileSystem is not gcsfs.GCSFileSystem


@on_gcs
def test_gcs_takes_anon_and_requester_pays(cloud):
    options = {"endpoint_url": cloud.proxy.url, "anon": True, "requester_pays": "my-project"}
    store = open_store(cloud.url, options)
    store.write("a", b"x")
    assert (store.read("a", 9), [found.name for found in store.list()]) == (b"x", ["a"])
    assert all(request.query["userProject"] == "my-project" for request in cloud.proxy.requests)
    assert not any("Authorization" in request.headers for request in cloud.proxy.requests)


class Generations(Fault):
    """What Cloud Storage documents and its emulator lacks: preconditions, and a header."""

    def __init__(self, endpoint_url, url):
        self._store = open_store(url, LocalGcs(endpoint_url).storage_options)

    def _generation(self):
        return found.version if (found := self._store.stat("a")) else "0"

    def refusal(self, request):
        wanted = request.query.get("ifGenerationMatch")
        return Reply(412) if wanted and wanted != self._generation() else None

    def on_reply(self, request, reply):
        return replace(reply, headers={**reply.headers, "x-goog-generation": self._generation()})


def test_conditional_writes(cloud):
    if cloud.url.startswith("gs"):
        cloud.proxy.inject(Generations(cloud.proxy.upstream.geturl(), cloud.url), times=None)
    store = cloud.open()
    first = store.write_if("a", b"1", Condition(absent=True))
    assert store.read_versioned("a", 9) == Versioned(b"1", first)
    second = store.write_if("a", b"2", Condition(version=first))
    assert [found.version for found in (store.stat("a"), *store.list())] == [second, second]
    for stale in (Condition(absent=True), Condition(version=first), Condition(version='"0a"')):
        with pytest.raises(ConditionFailedError):
            store.write_if("a", b"3", stale)
    with pytest.raises(ConditionFailedError):
        store.delete_if("a", Condition(version=first))
    assert store.read("a", 9) == b"2"
    store.delete_if("a", Condition(version=second))
    assert store.stat("a") is None


@pytest.mark.parametrize("cloud", ["azure"], indirect=True)
def test_azure_is_listed_in_pages(cloud, monkeypatch):
    from azure.storage.blob.aio import ContainerClient

    in_twos = partialmethod(ContainerClient.list_blobs, results_per_page=2)
    monkeypatch.setattr(ContainerClient, "list_blobs", in_twos)
    store = cloud.open()
    for name in "abcde":
        store.write(name, b"")
    assert [found.name for found in store.list()] == list("abcde")
    assert len(cloud.proxy.seen("get")) == 3


def test_gcs_is_listed_in_pages():
    """Against a mock, since the emulator gives everything in one page."""
    pytest.importorskip("gcsfs")
    pages = {
        None: {"items": [{"name": "p/", "size": "0"}], "nextPageToken": "a+/="},
        "a+/=": {"nextPageToken": "last"},
        "last": {"items": [{"name": "p/a", "size": "3"}]},
    }

    def answer(request):
        return Reply(200, body=json.dumps(pages[request.query.get("pageToken")]).encode())

    with web_server(answer) as server:
        store = open_store("gs://bucket/p", LocalGcs(server.url).storage_options)
        assert [(found.name, found.size) for found in store.list()] == [("a", 3)]


def test_a_refusal_is_not_taken_for_a_missing_object(cloud):
    cloud.proxy.inject(Refuse(403), times=None)
    store = cloud.open()
    for request in (store.stat, store.is_folder, store.names_in, store.delete):
        with pytest.raises(StorageError, match="your access"):
            request("a")


def test_a_missing_bucket_and_a_missing_server_are_named(cloud):
    scheme = cloud.url.partition(":")[0]
    with pytest.raises(StorageError, match="bucket or container does not exist"):
        open_store(f"{scheme}://absent/a", cloud.options).write("a", b"x")
    nowhere = (LocalGcs if scheme == "gs" else LocalAzure)(f"http://{HOST}:1")
    with pytest.raises(StorageError, match="Check the address"):
        replace(cloud, options=nowhere.storage_options).open(retry_for=0).stat("a")
