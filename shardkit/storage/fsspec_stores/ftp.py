"""A folder on an FTP server.

fsspec's FTP lists a folder for each read, takes a busy server for a missing file, and opens a
connection for each 64 KiB that it writes.
"""

import ftplib
import posixpath
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from shardkit.storage.fsspec_stores.generic import FsspecStore
from shardkit.storage.fsspec_stores.pool import Connection
from shardkit.storage.retry import TransientError
from shardkit.storage.store import ObjectInfo


class FtpStore(FsspecStore):
    def rename(self, name: str, new_name: str) -> None:
        def request(fs: Any, path: str) -> None:
            _file_size(fs.ftp, path)  # A refused rename does not say that the file is missing.
            fs.ftp.rename(path, path.removesuffix(name) + new_name)

        self._run(name, request)

    @staticmethod
    def _connect(url: str, options: dict[str, Any], timeout: float) -> Connection:
        options = {key: value for key, value in options.items() if key != "anon"}
        return FsspecStore._connect(url, {**options, "timeout": timeout}, timeout)

    def _stat(self, name: str) -> ObjectInfo | None:
        def request(fs: Any, path: str) -> ObjectInfo:
            size, modified = _file_size(fs.ftp, path), None
            with suppress(ftplib.error_perm):
                modified = fs.ftp.sendcmd(f"MDTM {path}")
            return ObjectInfo(name, size, version=modified)

        return self._run(name, request)

    def _read(self, name: str, offset: int, size: int) -> bytes:
        def request(fs: Any, path: str) -> bytes:
            wanted = min(size, _file_size(fs.ftp, path) - offset)
            if wanted <= 0:
                return b""
            with (
                fs.ftp.transfercmd(f"RETR {path}", offset or None) as link,
                link.makefile("rb") as f,
            ):
                data: bytes = f.read(wanted)
            with suppress(ftplib.error_temp):  # The server may mind that the rest went unread.
                fs.ftp.voidresp()
            if len(data) < wanted:
                raise TransientError("the reply was cut short")
            return data

        return self._run(name, request)

    @contextmanager
    def _open_for_writing(self, fs: Any, path: str) -> Iterator[Any]:
        _make_folders(fs.ftp, posixpath.dirname(path))
        fs.ftp.voidcmd("TYPE I")
        with fs.ftp.transfercmd(f"STOR {path}") as link:
            with link.makefile("wb") as file:
                yield file
            if isinstance(link, ssl.SSLSocket):
                link.unwrap()
        fs.ftp.voidresp()


def _file_size(ftp: ftplib.FTP, path: str) -> int:
    ftp.voidcmd("TYPE I")  # A listing leaves the connection in text mode.
    try:
        return ftp.size(path) or 0
    except ftplib.error_perm as error:
        if str(error).startswith("550"):
            raise FileNotFoundError(path) from None
        raise


def _make_folders(ftp: ftplib.FTP, folder: str) -> None:
    """FTP refuses a folder that exists as it refuses any other, so the write itself must tell."""
    parts = folder.strip("/").split("/")
    for depth in range(len(parts)):
        with suppress(ftplib.error_perm):
            ftp.mkd("/" + "/".join(parts[: depth + 1]))
