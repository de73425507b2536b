"""Whatever else fsspec can open."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import fsspec

from shardkit.errors import InputError, ShardkitError, StorageError, UsageError
from shardkit.storage.per_process import PerProcess
from shardkit.storage.retry import (
    RETRY_OPTIONS,
    RetryConfig,
    RetryPolicy,
    TransientError,
    transient_status,
)
from shardkit.storage.secrets import without_secrets
from shardkit.storage.store import Chunks, FileStore, MissingObjectError, ObjectInfo
from shardkit.threads import Abandoned

Result = TypeVar("Result")

# aiohttp's, which most of fsspec's remote file systems use. It need not be installed.
_LINK_ERRORS = {"ClientConnectionError", "ClientPayloadError"}
_VERSION_KEYS = ("etag", "ETag", "mtime", "updated", "last_modified", "LastModified", "created")


class FsspecStore(FileStore):
    appends = False

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url = without_secrets(url).rstrip("/")
        scheme = url.partition(":")[0].lower()
        _check_scheme(scheme, self.url)
        self._policy = RetryPolicy(RetryConfig.from_options(options))
        own = {key: value for key, value in options.items() if key not in RETRY_OPTIONS}
        self._over_http = scheme in ("http", "https")
        self._sizes: dict[str, int | None] = {}
        timeout = self._policy.config.timeout if self._over_http else None
        self._connection = PerProcess(partial(_connect, scheme + url[len(scheme) :], own, timeout))

    @property
    def retries(self) -> int:
        return self._policy.retries

    def stat(self, name: str) -> ObjectInfo | None:
        try:
            details = self._run(name, lambda files, path: files.info(path))
        except MissingObjectError:
            return None
        return _described(name, details) if details["type"] != "directory" else None

    def list(self) -> Iterator[ObjectInfo]:
        with suppress(MissingObjectError):
            root, found = self._run("", lambda files, path: (path, files.find(path, detail=True)))
            for path, details in sorted(found.items()):
                if path.startswith(root):
                    yield _described(path.removeprefix(root), details)

    def read_into(self, name: str, offset: int, buffer: memoryview) -> int:
        def request(files: Any, path: str) -> bytes:
            data: bytes = files.cat_file(path, start=offset, end=offset + len(buffer))
            # A web server may ignore the range and send everything, which fsspec does not notice.
            whole = len(data) > len(buffer)
            if self._over_http and offset and not whole:
                whole = len(data) == self._size(files, path, expected=offset + len(data))
            return data[offset : offset + len(buffer)] if whole else data

        try:
            data = self._run(name, request) if len(buffer) else b""
        except _PastTheEnd:
            return 0
        buffer[: len(data)] = data
        return len(data)

    def read(self, name: str, limit: int) -> bytes:
        try:
            return bytes(
                self._run(name, lambda files, path: files.cat_file(path, 0, limit))[:limit]
            )
        except _PastTheEnd:
            return b""

    def write_from(self, name: str, start: int, chunks: Chunks) -> None:
        def request(files: Any, path: str) -> None:
            files.makedirs(posixpath.dirname(path), exist_ok=True)
            with files.open(path, "wb") as file:
                for chunk in chunks(0):
                    file.write(chunk)

        self._run(name, request)

    def rename(self, name: str, new_name: str) -> None:
        def request(files: Any, path: str) -> None:
            # Not `mv`, which reads brackets and stars in a name as a pattern.
            new_path = path.removesuffix(name) + new_name
            try:
                files.cp_file(path, new_path)
            except NotImplementedError:
                files.mv(path, new_path)

        self._run(name, request)
        self.delete(name)

    def delete(self, name: str) -> None:
        if self.stat(name):
            with suppress(MissingObjectError):
                self._run(name, lambda files, path: files.rm_file(path))

    def names_in(self, folder: str) -> Iterable[str]:
        try:
            paths = self._run(folder, lambda files, path: files.ls(path, detail=False))
        except MissingObjectError:
            return []
        return [posixpath.basename(path) for path in paths]

    def is_folder(self, name: str) -> bool:
        return bool(self._run(name, lambda files, path: files.isdir(path)))

    def _size(self, files: Any, path: str, expected: int) -> int | None:
        """Return a file's size, and ask again only if it was last seen smaller than `expected`."""
        if (self._sizes.get(path) or 0) < expected:
            self._sizes[path] = files.size(path)
        return self._sizes.get(path)

    def _run(self, name: str, request: Callable[[Any, str], Result]) -> Result:
        what = f"{self.url}/{name}"

        def attempt() -> Result:
            try:
                files, root = self._connection.get()
                files.invalidate_cache()
                return request(files, f"{root}/{name}" if root else name)
            except (ShardkitError, Abandoned):
                raise
            except Exception as error:  # Each file system has exceptions of its own.
                raise _explained(error, what) from None

        return self._policy.run(what, attempt)


class _PastTheEnd(StorageError):
    """A range starts after the last byte."""


def _check_scheme(scheme: str, url: str) -> None:
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        raise InputError(f"{url} needs a package that is not installed. {error}.") from None
    except ValueError:
        raise UsageError(
            f"{url}: the scheme {scheme}:// is unknown. Expected a local path, s3://, sftp://, "
            "or another scheme that fsspec opens."
        ) from None


def _connect(url: str, options: dict[str, Any], http_timeout: float | None) -> tuple[Any, str]:
    if http_timeout:
        limits = fsspec.implementations.http.aiohttp.ClientTimeout(
            sock_connect=http_timeout, sock_read=http_timeout
        )
        client = {"timeout": limits, **options.get("client_kwargs", {})}
        options = {**options, "client_kwargs": client}
    files, root = fsspec.core.url_to_fs(url, skip_instance_cache=True, **options)
    return files, root.rstrip("/")


def _described(name: str, details: Mapping[str, Any]) -> ObjectInfo:
    if details.get("size") is None:
        raise StorageError(f"{name}: the server does not say how large it is.")
    version = next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), None)
    return ObjectInfo(name, int(details["size"]), version=version)


def _explained(error: BaseException, what: str) -> Exception:
    # Over HTTP, fsspec reports any failure of `info` as a missing file.
    if isinstance(error, FileNotFoundError) and error.__cause__:
        behind = _explained(error.__cause__, what)
        if isinstance(behind, TransientError) or getattr(error.__cause__, "status", 0) in (
            401,
            403,
        ):
            return behind
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return MissingObjectError(f"{what} does not exist.")
    problem = without_secrets(str(error)).rstrip(".") or type(error).__name__
    status = getattr(error, "status", None) or getattr(error, "code", None)
    if status == 416:
        return _PastTheEnd(what)
    retry_after = (getattr(error, "headers", None) or {}).get("Retry-After")
    if isinstance(status, int) and (transient := transient_status(status, retry_after, problem)):
        return transient
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if isinstance(error, ConnectionError | TimeoutError | EOFError) or kinds & _LINK_ERRORS:
        refused = isinstance(error, ConnectionRefusedError) or "ClientConnectorError" in kinds
        return TransientError(problem, unreachable=refused)
    if isinstance(error, NotImplementedError):
        return StorageError(f"{what}: this kind of store cannot be written to or listed.")
    return StorageError(f"{what}: {problem}. Check the URL and your access to it.")
