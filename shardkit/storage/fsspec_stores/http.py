"""A folder on a web server, for reading."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from yarl import URL

from shardkit.errors import StorageError, UsageError
from shardkit.storage.fsspec_stores.aiohttp_bridge import send_request
from shardkit.storage.fsspec_stores.generic import FsspecStore
from shardkit.storage.fsspec_stores.pool import Connection
from shardkit.storage.fsspec_stores.range_requests import RangeRequestStore
from shardkit.storage.ranges import Reply
from shardkit.storage.server_url import split_server_url
from shardkit.storage.store import Chunks, ObjectInfo

_ALREADY_ENCODED = "%/:?@!$&'()*+,;="


class HttpStore(RangeRequestStore):
    """The URL's query, which often signs it, goes unchanged after the name of each file."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, {key: value for key, value in options.items() if key != "anon"})
        if not (parts := split_server_url(url)):
            raise UsageError(f"{self.url} names no server, expected http[s]://HOST[:PORT]/PATH.")
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._folder = quote(parts.path.rstrip("/"), _ALREADY_ENCODED)
        self._query = parts.query and "?" + quote(parts.query, _ALREADY_ENCODED)
        self._always_compresses = False  # Then its ranges count compressed bytes, and are no use.

    def list(self) -> Iterator[ObjectInfo]:
        raise StorageError(f"{self.url}: a web server cannot be listed or written to.")

    def names_in(self, folder: str) -> Iterable[str]:
        return [found.name for found in self.list()]

    def is_folder(self, name: str) -> bool:
        return False

    def write_from(self, name: str, start: int, chunks: Chunks) -> None:
        raise StorageError(f"{self.url}: a web server cannot be listed or written to.")

    @staticmethod
    def _connect(url: str, options: dict[str, Any], timeout: float) -> Connection:
        fs, _ = FsspecStore._connect(url, options, timeout)
        return Connection(fs, "")

    def _get(self, fs: Any, path: str, byte_range: str) -> Reply:
        url = URL(f"{URL(self._origin)}{self._folder}/{quote(path)}{self._query}", encoded=True)
        headers = dict(fs.kwargs.get("headers", {}))
        if ranged := not self._always_compresses:
            headers["Range"] = byte_range
        arguments = {**fs.kwargs, "headers": headers}
        reply = send_request(fs.set_session, fs.loop, "GET", url, self._timeout, **arguments)
        is_compressed = reply.headers.get("content-encoding", "identity") != "identity"
        if ranged and is_compressed and reply.status == 206:
            reply.body.close()
            self._always_compresses = True
            return self._get(fs, path, byte_range)
        return reply
