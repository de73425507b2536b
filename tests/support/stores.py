"""A folder in each kind of store, and a guard that keeps every test away from real clouds."""

import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from uuid import uuid4

import pytest

from shardkit.storage.opening import open_store
from tests.support.s3 import SERVERS, point_at
from tools.fault_proxy import FaultProxy
from tools.local_clouds import NO_CLOUD, LocalAzure, LocalGcs, local_azure, local_gcs
from tools.loopback import HOST

WRITABLE_STORES = ["local", "memory", "sftp", *SERVERS, "gcs", "azure", "ftp", "hdfs"]

# On import, because huggingface_hub and fsspec read their variables when they are imported.
for _name in [name for name in os.environ if name.startswith(("AZURE_", "GOOGLE_", "HF_TOKEN"))]:
    del os.environ[_name]
os.environ.update(NO_CLOUD)


@dataclass(frozen=True)
class Location:
    url: str
    options: dict = field(default_factory=dict)
    proxy: FaultProxy | None = None

    def open(self, **options):
        return open_store(self.url, {**self.options, **options})


def _emulator(kind, start):
    if missing := kind.missing():
        pytest.skip(f"{missing} is not installed; .ci/run installs it")
    with start() as server:
        yield server


@pytest.fixture(scope="session")
def gcs_server():
    yield from _emulator(LocalGcs, local_gcs)


@pytest.fixture(scope="session")
def azure_server():
    yield from _emulator(LocalAzure, local_azure)


@pytest.fixture(params=["gcs", "azure"])
def cloud(request):
    """A folder in an emulator, behind a fault proxy."""
    server = request.getfixturevalue(f"{request.param}_server")
    with FaultProxy(server.endpoint_url) as proxy:
        options = replace(server, endpoint_url=proxy.url).storage_options
        yield Location(server.make_bucket(uuid4().hex) + "/some/folder", options, proxy)


@contextmanager
def ftp_server(folder, most_connections=0):
    """Yield the URL of an FTP server that serves `folder`."""
    pytest.importorskip("pyftpdlib")
    from pyftpdlib import authorizers, handlers, ioloop, servers

    users = authorizers.DummyAuthorizer()
    users.add_user("me", "hunter2", str(folder), perm="elradfmw")
    handler = type("Handler", (handlers.FTPHandler,), {"authorizer": users})
    server = servers.FTPServer((HOST, 0), handler, ioloop=ioloop.IOLoop())
    server.max_cons_per_ip = most_connections
    stopped = threading.Event()

    def serve():
        while not stopped.is_set():
            server.ioloop.loop(0.02, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield f"ftp://me:hunter2@{HOST}:{server.address[1]}"
    finally:
        stopped.set()
        thread.join()


@pytest.fixture
def hdfs(monkeypatch):
    """hdfs:// through fsspec's own wrapper, with Arrow's local file system in Hadoop's place."""
    arrow = pytest.importorskip("pyarrow.fs")
    monkeypatch.setattr(arrow, "HadoopFileSystem", lambda **_: arrow.LocalFileSystem())
    return f"hdfs://{HOST}:1"


@pytest.fixture(params=WRITABLE_STORES)
def location(request, tmp_path, monkeypatch):
    """A folder that does not exist yet, in each kind of store."""
    kind, get = request.param, request.getfixturevalue
    folder = tmp_path / "some" / "folder"
    if kind == "local":
        yield Location(str(folder))
    elif kind == "memory":
        yield Location(f"memory://{uuid4().hex}/folder")
    elif kind == "sftp":
        yield Location(get("sftp").url(folder))
    elif kind == "hdfs":
        yield Location(f"{get('hdfs')}{folder}")
    elif kind == "ftp":
        with ftp_server(tmp_path) as url:
            yield Location(f"{url}/some/folder")
    elif kind in ("gcs", "azure"):
        server = get(f"{kind}_server")
        yield Location(server.make_bucket(uuid4().hex) + "/some/folder", server.storage_options)
    else:
        server = get("s3_servers")(kind)
        point_at(server, monkeypatch)
        yield Location(server.make_bucket(uuid4().hex) + "/some/folder")
