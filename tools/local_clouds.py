"""Emulators of Google Cloud Storage and Azure Blob Storage on loopback.

Their `storage_options` name the emulator and the way to log in, so no library looks for
credentials.
"""

import base64
import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tools.loopback import HOST, accepts, find_program, free_port, running

ACCOUNT, ACCOUNT_KEY = "testaccount", base64.b64encode(b"testsecret").decode()

NO_CLOUD = {
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "1",
    "FSSPEC_GS_TOKEN": "anon",
    "STORAGE_EMULATOR_HOST": f"http://{HOST}:1",
    "HF_ENDPOINT": f"http://{HOST}:1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
}
"""With these, a request that nobody pointed anywhere is refused, and carries no real token."""


@dataclass(frozen=True)
class LocalGcs:
    endpoint_url: str

    @staticmethod
    def missing() -> str | None:
        modules = ("gcsfs", "gcp_storage_emulator")
        return next((name for name in modules if find_spec(name) is None), None)

    @property
    def storage_options(self) -> dict[str, Any]:
        return {"endpoint_url": self.endpoint_url, "token": "anon"}

    def make_bucket(self, name: str) -> str:
        """Create a bucket and return its URL."""
        with closing(HTTPConnection(self.endpoint_url.removeprefix("http://"))) as connection:
            body, headers = json.dumps({"name": name}), {"Content-Type": "application/json"}
            connection.request("POST", "/storage/v1/b", body, headers)
            connection.getresponse().read()
        return f"gs://{name}"


@dataclass(frozen=True)
class LocalAzure:
    endpoint_url: str

    @staticmethod
    def missing() -> str | None:
        if find_spec("adlfs") is None:
            return "adlfs"
        return next((name for name in ("azurite-blob", "node") if not find_program(name)), None)

    @property
    def storage_options(self) -> dict[str, Any]:
        settings = [
            "DefaultEndpointsProtocol=http",
            f"AccountName={ACCOUNT}",
            f"AccountKey={ACCOUNT_KEY}",
            f"BlobEndpoint={self.endpoint_url}/{ACCOUNT}",
        ]
        return {"connection_string": ";".join(settings)}

    def make_bucket(self, name: str) -> str:
        """Create a container and return its URL."""
        from azure.storage.blob import BlobServiceClient

        connection_string = self.storage_options["connection_string"]
        with BlobServiceClient.from_connection_string(connection_string) as client:
            client.create_container(name)
        return f"az://{name}"


@contextmanager
def local_gcs() -> Iterator[LocalGcs]:
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", "--quiet"]
    with _serving([*command, "--host", HOST, "--port", str(port)], port, {}) as url:
        yield LocalGcs(url)


@contextmanager
def local_azure() -> Iterator[LocalAzure]:
    port = free_port()
    command = [str(find_program("azurite-blob")), "--blobHost", HOST, "--blobPort", str(port)]
    flags = ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"]
    account = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    with _serving([*command, *flags], port, account) as url:
        yield LocalAzure(url)


@contextmanager
def _serving(command: list[str], port: int, environment: dict[str, str]) -> Iterator[str]:
    with (
        tempfile.TemporaryDirectory(prefix="emulator-") as folder,
        running(command, Path(folder, "log"), lambda: accepts(port), environment),
    ):
        yield f"http://{HOST}:{port}"
