"""Any file system that fsspec opens."""

import hashlib
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import fsspec
from fsspec.implementations.arrow import ArrowFSWrapper

from shardkit.errors import ShardkitError, StorageError, warn
from shardkit.storage.fsspec_stores.failures import (
    DamagedWriteError,
    RangePastEndError,
    translate_error,
)
from shardkit.storage.fsspec_stores.pool import Connection, ConnectionPool
from shardkit.storage.per_process import PerProcess
from shardkit.storage.retry import RetryConfig, RetryPolicy, TransientError, without_retry_options
from shardkit.storage.secrets import without_secrets
from shardkit.storage.store import Chunks, FileStore, MissingObjectError, ObjectInfo
from shardkit.threads import Abandoned, ThreadPool
from shardkit.units import MiB

Result = TypeVar("Result")
Request = Callable[[Any, str], Result]
"""Takes the file system, and a path in it."""

_VERSION_KEYS = ("etag", "ETag", "mtime", "updated", "last_modified", "LastModified", "created")
_MOST_DAMAGED_WRITES = 5
_READ_BACK_BYTES = 8 * MiB


class FsspecStore(FileStore):
    appends = False
    _thread_safe = False
    """Whether threads can share one file system that is not asynchronous."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url = without_secrets(url).rstrip("/")
        scheme = url.partition(":")[0].lower()
        self._policy = RetryPolicy(RetryConfig.from_options(options))
        self._timeout = self._policy.config.timeout
        self._is_chained = url[len(scheme) :].startswith("::")
        self._sizes: dict[str, int] = {}
        self._warned = False
        connect = partial(
            self._connect,
            scheme + url[len(scheme) :],
            without_retry_options(options),
            self._timeout,
        )
        self._connections = PerProcess(partial(ConnectionPool, connect, self._thread_safe))

    @property
    def retries(self) -> int:
        return self._policy.retries

    def stat(self, name: str) -> ObjectInfo | None:
        with suppress(MissingObjectError):
            return self._stat(name)
        return None

    def list(self) -> Iterator[ObjectInfo]:
        with suppress(MissingObjectError):
            root, found = self._run_fresh("", lambda fs, path: (path, fs.find(path, detail=True)))
            for path, details in sorted(found.items()):
                name = path.lstrip("/").removeprefix(root.lstrip("/"))
                if path.lstrip("/").startswith(root.lstrip("/")) and posixpath.basename(name):
                    yield _object_info(name, details)

    def read_into(self, name: str, offset: int, buffer: memoryview) -> int:
        with suppress(RangePastEndError):
            return self._read_into(name, offset, buffer) if len(buffer) else 0
        return 0

    def read(self, name: str, limit: int) -> bytes:
        with suppress(RangePastEndError):
            return self._read(name, 0, limit) if limit else b""
        return b""

    def write_from(self, name: str, start: int, chunks: Chunks) -> None:
        self._until_undamaged(name, lambda: self._write(name, chunks))

    def rename(self, name: str, new_name: str) -> None:
        def request(fs: Any, path: str) -> None:
            new_path = path.removesuffix(name) + new_name
            # Copying comes first, since fsspec's own `mv` reads brackets and stars as a pattern.
            if not isinstance(fs, ArrowFSWrapper):
                with suppress(NotImplementedError):
                    fs.cp_file(path, new_path)
                    return
            fs.mv(path, new_path)

        self._run_fresh(name, request)
        self.delete(name)

    def delete(self, name: str) -> None:
        if self.stat(name):
            with suppress(MissingObjectError):
                self._run_fresh(name, lambda fs, path: fs.rm_file(path))

    def names_in(self, folder: str) -> Iterable[str]:
        with suppress(MissingObjectError):
            paths = self._run_fresh(folder, lambda fs, path: fs.ls(path, detail=False))
            return [posixpath.basename(path.rstrip("/")) for path in paths]
        return []

    def is_folder(self, name: str) -> bool:
        # Not `isdir`, which takes any failure for a no.
        with suppress(MissingObjectError):
            details = self._run_with_deadline(name, lambda fs, path: fs.info(path))
            return bool(details["type"] == "directory")
        return False

    @staticmethod
    def _connect(url: str, options: dict[str, Any], timeout: float) -> Connection:
        fs, root = fsspec.core.url_to_fs(url, skip_instance_cache=True, **options)
        return Connection(fs, root.rstrip("/") or root[:1])

    def _stat(self, name: str) -> ObjectInfo | None:
        details = self._run_with_deadline(name, lambda fs, path: fs.info(path))
        return None if details["type"] == "directory" else _object_info(name, details)

    def _read_into(self, name: str, offset: int, buffer: memoryview) -> int:
        data = self._read(name, offset, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _read(self, name: str, offset: int, size: int) -> bytes:
        def request(fs: Any, path: str) -> bytes:
            data = self._fetch_range(fs, path, offset, size)
            # A server may ignore the range. No range from a later byte on has the file's size.
            if offset and data and len(data) == self._size(fs, path, at_least=offset + len(data)):
                self._warn_of_ignored_range()
                data = data[offset:]
            return bytes(data[:size])

        return self._run_with_deadline(name, request)

    def _fetch_range(self, fs: Any, path: str, offset: int, size: int) -> bytes:
        """Return the bytes from `offset` on, `size` or more where the file has them."""
        opens_a_file = type(fs).cat_file is fsspec.AbstractFileSystem.cat_file
        if (opens_a_file or isinstance(fs, ArrowFSWrapper)) and not self._is_chained:
            # `cat_file` would read ahead, and Arrow's cannot read from the first byte.
            with fs.open(path, "rb", cache_type="none") as file:
                end = file.seek(0, 2)
                file.seek(min(offset, end))
                return bytes(file.read(max(0, min(size, end - offset))))
        return bytes(fs.cat_file(path, start=offset, end=offset + size))

    def _size(self, fs: Any, path: str, at_least: int) -> int:
        """Return a file's size, and ask again only if it was last seen to be smaller."""
        if self._sizes.get(path, 0) < at_least:
            self._sizes[path] = fs.size(path) or 0
        return self._sizes[path]

    def _warn_of_ignored_range(self) -> None:
        if not self._warned:
            self._warned = True
            warn(
                f"{self.url} ignores requests for a part of a file, so each read fetches the file "
                "from its start. `shardkit copy` it to a disk, or use a server that honours Range."
            )

    def _write(self, name: str, chunks: Chunks) -> None:
        """Write a file, or raise `DamagedWriteError`. Only reading it back can tell."""

        def request(fs: Any, path: str) -> bytes:
            digest = hashlib.sha256()
            with self._open_for_writing(fs, path) as file:
                for chunk in chunks(0):
                    digest.update(chunk)
                    file.write(bytes(chunk))
            return digest.digest()

        sent = self._run_fresh(name, request)
        found, stored = self.stat(name), hashlib.sha256()
        size = found.size if found else 0
        for offset in range(0, size, _READ_BACK_BYTES):
            stored.update(self._read(name, offset, min(_READ_BACK_BYTES, size - offset)))
        if stored.digest() != sent:
            raise DamagedWriteError("it read back with other bytes")

    def _open_for_writing(self, fs: Any, path: str) -> Any:
        fs.makedirs(posixpath.dirname(path), exist_ok=True)
        return fs.open(path, "wb")

    def _until_undamaged(self, name: str, write: Callable[[], Result]) -> Result:
        for _ in range(_MOST_DAMAGED_WRITES):
            try:
                return write()
            except DamagedWriteError as error:
                problem = error
        raise StorageError(
            f"{self.url}/{name} was written {_MOST_DAMAGED_WRITES} times, and never arrived whole: "
            f"{problem}. Check the link and the store."
        )

    def _run(self, name: str, request: Request[Result]) -> Result:
        """Run a request about `name` under the retry policy."""
        what = f"{self.url}/{name}"

        def attempt() -> Result:
            try:
                with self._connections.get().borrow() as (fs, root):
                    return request(fs, f"{root.rstrip('/')}/{name}" if root else name)
            except (ShardkitError, TransientError, Abandoned):
                raise
            except Exception as error:  # Each file system has exceptions of its own.
                failure = translate_error(error, what)
            raise failure

        return self._policy.run(what, attempt)

    def _run_fresh(self, name: str, request: Request[Result]) -> Result:
        """Run a request that must not be answered from the file system's cache of listings."""

        def uncached(fs: Any, path: str) -> Result:
            fs.invalidate_cache()
            return request(fs, path)

        return self._run(name, uncached)

    def _run_with_deadline(self, name: str, request: Request[Result]) -> Result:
        """Run a request that changes nothing, and abandon a try that takes too long.

        fsspec has no timeout, and shows no progress. So the time doubles with each try, which lets
        a slow link get through.
        """
        if self._is_chained:  # A cache in the chain may be fetching a whole file.
            return self._run_fresh(name, request)
        seconds = self._timeout

        def limited(fs: Any, path: str) -> Result:
            nonlocal seconds
            with ThreadPool(1) as pool:
                try:
                    return pool.submit(request, fs, path).result(seconds)
                except TimeoutError:
                    seconds *= 2
                    raise

        return self._run_fresh(name, limited)


def _object_info(name: str, details: Mapping[str, Any]) -> ObjectInfo:
    if details.get("size") is None:
        raise StorageError(f"{name}: the server does not say how large it is.")
    version = next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), None)
    return ObjectInfo(name, int(details["size"]), version=version)
