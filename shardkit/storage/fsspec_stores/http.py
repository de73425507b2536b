"""A folder on a web server, for reading."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from yarl import URL

from shardkit.errors import StorageError, UsageError
from shardkit.storage.fsspec_stores.aiohttp_bridge import send_request
from shardkit.storage.fsspec_stores.generic import FsspecStore
from shardkit.storage.fsspec_stores.pool import Connection
from shardkit.storage.fsspec_stores.range_requests import RangeRequestStore, successful
from shardkit.storage.ranges import Reply, range_header
from shardkit.storage.server_url import split_server_url
from shardkit.storage.store import Chunks, ObjectInfo, ReadInto
from shardkit.units import MiB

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

    def in_order_reader(self, name: str) -> ReadInto | None:
        def ignores_ranges(fs: Any, path: str) -> bool:
            reply = successful(self._get(fs, path, range_header(0, 1)))
            reply.body.close()
            return reply.status == 200 and not reply.headers.get("content-range")

        if not self._run(name, ignores_ranges):
            return None
        reader = _WholeReply(lambda fs, path: successful(self._get(fs, path, "")))
        return lambda offset, buffer: self._run(name, partial(reader.read_into, offset, buffer))

    def write_from(self, name: str, start: int, chunks: Chunks) -> None:
        raise StorageError(f"{self.url}: a web server cannot be listed or written to.")

    @staticmethod
    def _connect(url: str, options: dict[str, Any], timeout: float) -> Connection:
        fs, _ = FsspecStore._connect(url, options, timeout)
        return Connection(fs, "")

    def _get(self, fs: Any, path: str, byte_range: str) -> Reply:
        url = URL(f"{URL(self._origin)}{self._folder}/{quote(path)}{self._query}", encoded=True)
        headers = dict(fs.kwargs.get("headers", {}))
        if ranged := bool(byte_range) and not self._always_compresses:
            headers["Range"] = byte_range
        arguments = {**fs.kwargs, "headers": headers}
        reply = send_request(fs.set_session, fs.loop, "GET", url, self._timeout, **arguments)
        is_compressed = reply.headers.get("content-encoding", "identity") != "identity"
        if ranged and is_compressed and reply.status == 206:
            reply.body.close()
            self._always_compresses = True
            return self._get(fs, path, byte_range)
        return reply


class _WholeReply:
    """One reply that holds a whole file, and stays open from each read to the next."""

    def __init__(self, get: Callable[[Any, str], Reply]) -> None:
        self._get = get
        self._open: tuple[Any, int] | None = None

    def read_into(self, offset: int, buffer: memoryview, fs: Any, path: str) -> int:
        kept, self._open = self._open, None  # After a failure it is of no more use.
        body, position = kept if kept and kept[1] <= offset else (self._get(fs, path).body, 0)
        while position < offset and (skipped := body.read(min(offset - position, MiB))):
            position += len(skipped)
        data = body.read(len(buffer))
        buffer[: len(data)] = data
        self._open = body, position + len(data)
        return len(data)
