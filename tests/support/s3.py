"""S3 on loopback, and a guard that keeps every test away from the user's own account.

`bucket` is on MinIO if that is installed, else on moto. `@on_each_server` runs a test on both.
SHARDKIT_TEST_S3 names other servers to use, as in `moto` or `seaweedfs`.
"""

import json
import os
import tempfile
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path

import pytest

from tools.fault_proxy import FaultProxy
from tools.local_s3 import LocalS3, is_installed, local_s3
from tools.loopback import HOST

_CHOSEN = [name for name in os.environ.get("SHARDKIT_TEST_S3", "").split(",") if name]
SERVERS = _CHOSEN or ["moto", "minio"]
DEFAULT_SERVER = _CHOSEN[0] if _CHOSEN else "minio" if is_installed("minio") else "moto"

on_each_server = pytest.mark.parametrize("s3", SERVERS, indirect=True)
on_minio = pytest.mark.parametrize("s3", ["minio"], indirect=True)
on_moto = pytest.mark.parametrize("s3", ["moto"], indirect=True)

_NOWHERE = LocalS3("none", f"http://{HOST}:1")
_bucket_numbers = count()


@pytest.fixture(scope="session", autouse=True)
def _no_real_account(tmp_path_factory):
    """Covers fixtures of wider scope too. A request that nobody pointed anywhere is refused."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        point_at(_NOWHERE, patch)
        caches = tmp_path_factory.mktemp("caches")
        patch.setenv("XDG_CACHE_HOME", str(caches))
        yield caches


@pytest.fixture(autouse=True)
def user_cache(_no_real_account, monkeypatch):
    """The folder that stands for ~/.cache in this test."""
    folder = Path(tempfile.mkdtemp(dir=_no_real_account))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def s3_servers():
    """A function from a server's name to that server, which starts once in a session."""
    with ExitStack() as stack:

        @cache
        def server(name=DEFAULT_SERVER):
            if not is_installed(name):
                pytest.skip(f"{name} is neither on PATH nor in .tools/bin")
            return stack.enter_context(local_s3(name))

        yield server


@pytest.fixture
def s3(request, s3_servers, monkeypatch):
    """A server, which this process and its children reach with no further option."""
    server = s3_servers(getattr(request, "param", DEFAULT_SERVER))
    point_at(server, monkeypatch)
    return server


@pytest.fixture
def s3_client(s3):
    """A boto3 client that goes past any proxy."""
    return _client(s3)


@pytest.fixture
def bucket(s3_client):
    """The URL of an empty bucket, with no slash at its end."""
    name = f"bucket-{next(_bucket_numbers)}"
    s3_client.create_bucket(Bucket=name)
    yield f"s3://{name}"
    for page in s3_client.get_paginator("list_objects_v2").paginate(Bucket=name):
        for entry in page.get("Contents", []):
            if entry["Size"] > 2**20:  # moto holds objects in memory.
                s3_client.delete_object(Bucket=name, Key=entry["Key"])


@pytest.fixture
def proxy(s3, monkeypatch):
    """A fault proxy, through which this process and its children now reach the server."""
    with FaultProxy(s3.endpoint_url) as proxy:
        point_at(LocalS3(s3.server, proxy.url), monkeypatch)
        yield proxy


def allow_everyone_to_get(s3_client, bucket):
    name = bucket.removeprefix("s3://")
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    policy = {
        "Version": "2012-10-17",
        "Statement": [{**rule, "Resource": f"arn:aws:s3:::{name}/*"}],
    }
    s3_client.put_bucket_policy(Bucket=name, Policy=json.dumps(policy))


def point_at(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)


@cache
def _client(server):
    return server.client()
