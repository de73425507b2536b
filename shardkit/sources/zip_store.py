"""The members of zip files as a store that can only be read."""

import lzma
import os
import struct
import threading
import zipfile
import zlib
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from shardkit.errors import InputError
from shardkit.scratch import ScratchFile
from shardkit.shards.open_files import open_shared
from shardkit.sources.inputs import InputFile
from shardkit.storage.store import MissingObjectError, ObjectInfo, Store
from shardkit.units import MiB

ENCRYPTED, LINK = -1, -2
"""In place of the compression method of a member that cannot be read."""

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_SMALL_BYTES = 4 * MiB
_UNREADABLE = {
    ENCRYPTED: "it is encrypted",
    LINK: "it is a link",
    9: "it is compressed with Deflate64",
}


class ZipMember(NamedTuple):
    archive: int
    start: int
    """Where its local header is."""
    stop: int
    """Where the next member, or the directory, starts."""
    method: int
    stored_bytes: int
    size: int
    crc: int


class MemberTable:
    """Millions of members in little room."""

    def __init__(self, archives: Sequence[InputFile]) -> None:
        self.archives = archives
        self._values = array("q")

    def add(self, member: Sequence[int]) -> int:
        """Keep a member, and return its row."""
        self._values.extend(member)
        return len(self._values) - len(member)

    def __getitem__(self, row: int) -> ZipMember:
        return ZipMember._make(self._values[row : row + len(ZipMember._fields)])


class ZipStore(Store):
    """No byte is handed out before its member's checksum was checked.

    A large compressed member is inflated into a temporary file once, since its readers seek.
    """

    def __init__(self, url: str, table: MemberTable, rows: Mapping[str, int]) -> None:
        """`rows` gives each name's row in `table`. A folder's name ends in a slash."""
        self.url = url
        self.archives = table.archives
        self._table, self._rows = table, rows
        self._held = _OpenFiles()

    def stat(self, name: str) -> ObjectInfo | None:
        if name not in self._rows or name.endswith("/"):
            return None
        member = self._member(name)
        return ObjectInfo(name, member.size, version=str(member.crc))

    def list(self) -> Iterator[ObjectInfo]:
        return filter(None, map(self.stat, self._rows))

    def read(self, name: str, limit: int) -> bytes:
        member = self._member(name)
        if member.size <= _SMALL_BYTES and member.method in (0, zipfile.ZIP_DEFLATED):
            return self._read_small(member)[:limit]
        with self._open(member) as content:
            return content.read(limit)

    def read_into(self, name: str, offset: int, buffer: memoryview) -> int:
        member = self._member(name)
        count = max(0, min(len(buffer), member.size - offset))
        if member.size <= _SMALL_BYTES:
            buffer[:count] = self.read(name, member.size + 1)[offset : offset + count]
            return count
        with self._held.lock:
            if name not in self._held.starts:
                self._held.starts[name] = self._check_large(name, member)
        start = self._held.starts[name] + offset
        if member.method == zipfile.ZIP_STORED:
            archive = self.archives[member.archive]
            return archive.store.read_into(archive.name, start, buffer[:count])
        return self._held.scratch(self.url).read_into(start, buffer[:count])

    def write(self, name: str, data: bytes) -> None:
        raise InputError(f"{self.url} is in a zip, and cannot be written.")

    def delete(self, name: str) -> None:
        self.write(name, b"")

    def _member(self, name: str) -> ZipMember:
        if (row := self._rows.get(name)) is None:
            raise MissingObjectError(f"{self.url}/{name} does not exist.")
        return self._table[row]

    def _read_small(self, member: ZipMember) -> bytes:
        """Read in one request. `zipfile` takes several, under a lock."""
        stored = self._stored(member, min(member.stop - member.start, 2 * _SMALL_BYTES))
        try:
            data = stored[_header_bytes(stored) :][: member.stored_bytes]
            inflate = zlib.decompressobj(-zlib.MAX_WBITS).decompress
            content = inflate(data, member.size + 1) if member.method else data.tobytes()
        except (zipfile.BadZipFile, zlib.error) as error:
            raise self._damaged(member, error) from None
        if len(content) != member.size or zlib.crc32(content) != member.crc:
            raise self._damaged(member, "it fails its checksum")
        return content

    @contextmanager
    def _open(self, member: ZipMember) -> Iterator[zipfile.ZipExtFile]:
        if member.method in _UNREADABLE:
            raise OSError(f"{_UNREADABLE[member.method]}, so extract the zip first")
        info = zipfile.ZipInfo()
        info.compress_type, info.compress_size = member.method, member.stored_bytes
        info.file_size, info.CRC = member.size, member.crc
        try:
            with self.archives[member.archive].open() as stored:
                stored.seek(self._data_start(member))
                yield zipfile.ZipExtFile(stored, "r", info)
        except NotImplementedError:
            raise OSError("its compression is unknown, so extract the zip first") from None
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
            checksum = isinstance(error, zipfile.BadZipFile) and "CRC" in str(error)
            raise self._damaged(member, "it fails its checksum" if checksum else error) from None

    def _data_start(self, member: ZipMember) -> int:
        return member.start + _header_bytes(self._stored(member, _LOCAL_HEADER.size))

    def _stored(self, member: ZipMember, size: int) -> memoryview:
        """Return the zip's bytes from a member's header on."""
        archive, size = self.archives[member.archive], max(0, size)
        if not archive.store.remote and (file := self._held.open(archive.url)):
            return memoryview(os.pread(file.descriptor, size, member.start))
        stored = memoryview(bytearray(size))
        return stored[: archive.store.read_into(archive.name, member.start, stored)]

    def _check_large(self, name: str, member: ZipMember) -> int:
        """Read a member whole, and return where its content starts: in the zip, or the scratch."""
        held, is_stored = self._held, member.method == zipfile.ZIP_STORED
        start = held.end
        with self._open(member) as content:
            while chunk := content.read(MiB):
                if not is_stored:
                    held.end += held.scratch(f"{self.url}/{name}").write(chunk, held.end)
        return self._data_start(member) if is_stored else start

    def _damaged(self, member: ZipMember, reason: object) -> OSError:
        """`InputFile` turns an `OSError` into a message that names the member."""
        return OSError(f"{self.archives[member.archive].url} is damaged there ({reason})")


class _OpenFiles:
    """What one process holds open until the store is dropped. A pickled copy starts empty."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.starts: dict[str, int] = {}
        """Where the checked content of each large member is."""
        self.end = 0
        self.open = cache(open_shared)
        self._scratch: ScratchFile | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def scratch(self, url: str) -> ScratchFile:
        self._scratch = self._scratch or ScratchFile(url)
        return self._scratch


def _header_bytes(stored: memoryview) -> int:
    if len(stored) >= _LOCAL_HEADER.size:
        magic, name_bytes, extra_bytes = _LOCAL_HEADER.unpack_from(stored)
        if magic == b"PK\x03\x04":
            return int(_LOCAL_HEADER.size + name_bytes + extra_bytes)
    raise zipfile.BadZipFile("its header is missing")
