"""A folder on an SSH server."""

import posixpath
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from fsspec.config import conf
from paramiko import SFTPAttributes, SFTPClient

from shardkit.storage.per_process import PerProcess
from shardkit.storage.retry import RetryConfig, RetryPolicy, TransientError
from shardkit.storage.secrets import without_secrets
from shardkit.storage.sftp.login import SshLogin
from shardkit.storage.sftp.pipeline import SftpPipeline
from shardkit.storage.sftp.session_pool import SftpSessionPool
from shardkit.storage.store import Chunks, FileStore, MissingObjectError, ObjectInfo

Result = TypeVar("Result")


class SftpStore(FileStore):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url = without_secrets(url).rstrip("/")
        options = {**conf.get("sftp", {}), **options}  # FSSPEC_SFTP_KEY_FILENAME and the like.
        login = SshLogin.parse(url, options)
        self._folder = login.folder
        self._policy = RetryPolicy(RetryConfig.from_options(options))
        self._sessions = PerProcess(partial(SftpSessionPool, login, self._policy.config.timeout))

    @property
    def retries(self) -> int:
        return self._policy.retries

    def stat(self, name: str) -> ObjectInfo | None:
        found = self._attributes(name)
        return _object_info(name, found) if found and stat.S_ISREG(found.st_mode or 0) else None

    def list(self) -> Iterator[ObjectInfo]:
        folders = [""]
        while folders:
            folder = folders.pop()
            for entry in self._entries(folder):
                name = folder + entry.filename
                if stat.S_ISDIR(entry.st_mode or 0):
                    folders.append(name + "/")
                elif stat.S_ISREG(entry.st_mode or 0):
                    yield _object_info(name, entry)
                elif linked := self.stat(name):
                    yield linked

    def read_into(self, name: str, offset: int, buffer: memoryview) -> int:
        def request(sftp: SFTPClient, path: str) -> int:
            with sftp.open(path, "rb") as file:
                return SftpPipeline(file).read_into(offset, buffer)

        return self._run(name, request)

    def read(self, name: str, limit: int) -> bytes:
        def request(sftp: SFTPClient, path: str) -> bytes:
            with sftp.open(path, "rb") as file:
                buffer = memoryview(bytearray(min(limit, file.stat().st_size or 0)))
                return bytes(buffer[: SftpPipeline(file).read_into(0, buffer)])

        return self._run(name, request)

    def write_from(self, name: str, start: int, chunks: Chunks) -> None:
        last_size = None  # Until the file has been cut to `start`, its size means nothing.
        progressed = False
        path = self._folder + name

        def request(sftp: SFTPClient) -> None:
            nonlocal last_size, progressed
            with _open_for_writing(sftp, path, start if last_size is None else None) as file:
                size = file.stat().st_size
                progressed, last_size = last_size is not None and size > last_size, size
                pipeline = SftpPipeline(file)
                pipeline.write(size, chunks(size))
                pipeline.sync()

        def attempt() -> None:
            nonlocal progressed
            try:
                self._sessions.get().run(f"{self.url}/{name}", request)
            except TransientError as error:
                error.progressed, progressed = progressed, False
                raise

        self._policy.run(f"{self.url}/{name}", attempt)

    def rename(self, name: str, new_name: str) -> None:
        def request(sftp: SFTPClient, new_path: str) -> None:
            try:
                sftp.posix_rename(self._folder + name, new_path)
            except OSError as error:
                if "unsupported" not in str(error).lower():
                    raise
                sftp.stat(self._folder + name)
                with suppress(FileNotFoundError):  # The protocol's own rename replaces nothing.
                    sftp.remove(new_path)
                sftp.rename(self._folder + name, new_path)

        self._run(new_name, request)

    def delete(self, name: str) -> None:
        with suppress(MissingObjectError):
            self._run(name, SFTPClient.remove)

    def names_in(self, folder: str) -> Iterable[str]:
        return [entry.filename for entry in self._entries(folder)]

    def is_folder(self, name: str) -> bool:
        found = self._attributes(name)
        return found is not None and stat.S_ISDIR(found.st_mode or 0)

    def _attributes(self, name: str) -> SFTPAttributes | None:
        with suppress(MissingObjectError):
            return self._run(name, SFTPClient.stat)
        return None

    def _entries(self, folder: str) -> Iterable[SFTPAttributes]:
        with suppress(MissingObjectError):
            return self._run(folder, SFTPClient.listdir_attr)
        return []

    def _run(self, name: str, request: Callable[[SFTPClient, str], Result]) -> Result:
        what, path = f"{self.url}/{name}", self._folder + name or "."
        sessions = self._sessions.get()
        return self._policy.run(what, lambda: sessions.run(what, lambda sftp: request(sftp, path)))


def _object_info(name: str, found: SFTPAttributes) -> ObjectInfo:
    return ObjectInfo(name, found.st_size or 0, version=str(found.st_mtime))


def _open_for_writing(sftp: SFTPClient, path: str, keep: int | None) -> Any:
    """Open a file with at most its first `keep` bytes, or with None as it is.

    Not in append mode, where a late write from a dead connection would land twice.
    """
    if keep != 0:
        with suppress(FileNotFoundError):
            file = sftp.open(path, "r+b")
            if keep is None or _truncate(file, keep):
                return file
            file.close()
    _make_folder(sftp, posixpath.dirname(path))
    return sftp.open(path, "wb")


def _truncate(file: Any, size: int) -> bool:
    """Return whether it worked. Gateways to object stores refuse or ignore SETSTAT."""
    if file.stat().st_size > size:
        with suppress(OSError):  # If it was the link that failed, the next request says so.
            file.truncate(size)
    return bool(file.stat().st_size <= size)


def _make_folder(sftp: SFTPClient, folder: str) -> None:
    if folder.strip("/") and not _is_folder(sftp, folder):
        _make_folder(sftp, posixpath.dirname(folder))
        try:
            sftp.mkdir(folder)
        except OSError:
            if not _is_folder(sftp, folder):  # Another thread may have been quicker.
                raise


def _is_folder(sftp: SFTPClient, path: str) -> bool:
    with suppress(FileNotFoundError):
        return stat.S_ISDIR(sftp.stat(path).st_mode or 0)
    return False
