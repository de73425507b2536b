"""http:// and hf://, against servers that behave as real ones do."""

import gzip
import json
from urllib.parse import unquote, urlsplit

import pytest

import shardkit
from shardkit.errors import ShardkitWarning, StorageError
from shardkit.storage.opening import open_object, open_store
from tests.support.reads import read_range, streams_numbered_samples
from tests.support.web import ranged, web_server
from tools.faults import Reply
from tools.loopback import HOST, free_port


@pytest.fixture
def file_of(packed):
    """A function from a request to the dataset's file of that name."""
    return lambda request: (packed / urlsplit(request.target).path.split("/")[-1]).read_bytes()


def test_a_query_follows_each_name_unchanged_and_is_never_shown(file_of, packed):
    query = "sig=a%2Fb%2B/c%3D&t=1"

    def answer(request):
        signed = urlsplit(request.target).query == query
        return ranged(request, file_of(request)) if signed else Reply(403)

    with web_server(answer) as server:
        assert streams_numbered_samples(f"{server.url}/data?{query}")
        assert shardkit.verify(f"{server.url}/data/?{query}").ok
        store, name = open_object(f"{server.url}/data/manifest.json?{query}")
        assert store.read(name, 10**6) == (packed / "manifest.json").read_bytes()
        with pytest.raises(StorageError, match="403") as raised:
            shardkit.Dataset(f"{server.url}/data?hunter2")
    assert "hunter2" not in str(raised.value)


def test_names_are_escaped_and_headers_sent():
    def answer(request):
        text = f"{unquote(request.target)} {request.headers['Authorization']}"
        return ranged(request, text.encode())

    options = {"headers": {"Authorization": "Bearer t"}, "anon": True}
    with web_server(answer) as server:
        store = open_store(f"{server.url}/my%20data/é f", options)
        assert store.read("a?#%20", 99).decode() == "/my data/é f/a?#%20 Bearer t"
        store, name = open_object(f"{server.url}/a%20b", options)
        assert (name, store.read(name, 99)) == ("a b", b"/a b Bearer t")


def test_a_server_that_ignores_ranges_is_read_with_one_warning(file_of):
    with (
        web_server(lambda request: Reply(200, body=file_of(request))) as server,
        pytest.warns(ShardkitWarning, match="honours Range") as said,
    ):
        assert streams_numbered_samples(server.url)
    assert sum("honours Range" in str(warning.message) for warning in said) == 1


@pytest.mark.filterwarnings("ignore:.*honours Range")
@pytest.mark.parametrize("always", [False, True], ids=["if allowed", "always"])
def test_a_server_that_takes_ranges_of_gzipped_bytes(always, file_of):
    def answer(request):
        if always or "gzip" in request.headers.get("Accept-Encoding", "gzip"):
            packed = gzip.compress(file_of(request), mtime=0)
            return ranged(request, packed, {"Content-Encoding": "gzip"})
        return ranged(request, file_of(request))

    with web_server(answer) as server:
        assert streams_numbered_samples(server.url, retry_for=0)


def test_http_proxy_and_no_proxy_are_honoured(file_of, monkeypatch):
    behind_a_firewall = f"http://{HOST}:{free_port()}/data"
    with web_server(lambda request: ranged(request, file_of(request))) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert streams_numbered_samples(behind_a_firewall)
        assert all(request.target.startswith(behind_a_firewall) for request in proxy.requests)
        monkeypatch.setenv("no_proxy", HOST)
        with pytest.raises(StorageError, match="Check the address"):
            open_store(behind_a_firewall, {"retry_for": 0}).stat("a")


def test_sizes_and_missing_files_and_writes():
    files = {"/empty": b"", "/a": b"abc"}

    def answer(request):
        return ranged(request, files[request.target]) if request.target in files else Reply(404)

    with web_server(answer) as server:
        store = open_store(server.url)
        assert [store.stat(name).size for name in ("empty", "a")] == [0, 3]
        assert store.stat("b") is None
        assert store.read("empty", 9) == read_range(store, "a", 3, 9) == b""
        with pytest.raises(StorageError, match="cannot be listed or written to"):
            store.write("a", b"")


class Hub:
    """Answers as the Hub does for one dataset: it redirects to a CDN, with a signature."""

    url = "hf://datasets/me/data/train"

    def __init__(self, file_of):
        self.file_of = file_of
        self.refusals = []
        self.signature = "first"

    def answer(self, request):
        if self.refusals:
            return self.refusals.pop()
        if request.target == "/api/datasets/me/data":
            return Reply(200, body=json.dumps({"id": "me/data"}).encode())
        folder, _, name = request.target.rpartition("/")
        if folder != "/datasets/me/data/resolve/main/train":
            return Reply(404)
        return Reply(302, {"Location": f"{self.cdn.url}/{name}?s={self.signature}"})

    def answer_as_cdn(self, request):
        valid = request.query["s"] == self.signature and "Authorization" not in request.headers
        return ranged(request, self.file_of(request)) if valid else Reply(403)


@pytest.fixture
def hub(file_of):
    pytest.importorskip("huggingface_hub")
    hub = Hub(file_of)
    with web_server(hub.answer) as hub.server, web_server(hub.answer_as_cdn) as hub.cdn:
        hub.options = {"endpoint": hub.server.url, "token": "made-up"}
        yield hub


def test_the_hub_is_asked_a_few_times_a_shard_and_nothing_is_read_ahead(hub, packed):
    assert streams_numbered_samples(hub.url, **hub.options)
    files = list(packed.iterdir())
    assert len(hub.server.requests) <= 1 + 2 * len(files)
    assert all(r.headers["Authorization"] == "Bearer made-up" for r in hub.server.requests)

    store, shard = open_store(hub.url, hub.options), max(files, key=lambda f: f.stat().st_size)
    hub.server.requests.clear()
    hub.cdn.requests.clear()
    for offset in range(100, 2100, 100):
        hub.signature = "first" if offset < 1000 else "second"
        assert read_range(store, shard.name, offset, 50) == shard.read_bytes()[offset:][:50]
    assert len(hub.server.requests) == 3
    assert sum(request.reply_bytes for request in hub.cdn.requests) == 20 * 50


@pytest.mark.parametrize("earlier_reads", [0, 1], ids=["of the API", "of a file"])
def test_a_429_from_the_hub_is_waited_out(earlier_reads, hub):
    store = open_store(hub.url, {"endpoint": hub.server.url, "anon": True, "retry_for": 60})
    for _ in range(earlier_reads):
        store.stat("manifest.json")
    hub.refusals = [Reply(429, {"RateLimit": '"api";r=0;t=0'})]
    assert store.read("manifest.json", 1) == b"{"
    assert store.retries == 1
    hub.refusals = [Reply(429, {"RateLimit": '"resolvers";r=0;t=240'})]
    with pytest.raises(StorageError, match="asks for a pause of 4 min"):
        store.read("manifest.json", 1)
