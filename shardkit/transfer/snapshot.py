"""One state of a local file, which can be read many times and never differs.

A first pass takes the SHA-256, which S3 wants before the first part, and a cheap checksum of each
piece. Every later read is compared with those. So the bytes that leave are the ones that the
digest describes, whatever happens to the file, and no part has to be held in memory.
"""

import copy
import hashlib
import os
from array import array
from collections.abc import Iterator
from typing import Self

from xxhash import xxh3_64_intdigest

from shardkit.errors import CorruptDataError, StorageError
from shardkit.format.span import Span
from shardkit.threads import pause
from shardkit.transfer.inventory import SourceFile, reading
from shardkit.units import KiB

_PIECE_BYTES = 512 * KiB
_MOST_PIECES = 2**20


class StartAgain(StorageError):
    """This try at a file came to nothing, and another may not. The message is a clause."""


class FileChanged(StartAgain):
    def __init__(self, message: str = "the file changed while it was being read") -> None:
        super().__init__(message)


class Snapshot:
    def __init__(self, file: SourceFile) -> None:
        self.name = file.name
        self.is_shard = file.sha256 is not None
        self._path = file.path
        self._checksums = array("Q")
        self.size = 0
        digest = hashlib.sha256()
        with reading(self._path), open(self._path, "rb") as opened:
            self._stamp = _stamp(os.fstat(opened.fileno()))
            self._piece_bytes = max(_PIECE_BYTES, self._stamp[0] // _MOST_PIECES)
            while piece := opened.read(self._piece_bytes):
                digest.update(piece)
                self._checksums.append(xxh3_64_intdigest(piece))
                self.size += len(piece)
                pause(0)
        self.sha256 = digest.hexdigest()
        self.check_unchanged()
        if file.sha256 not in (None, self.sha256):
            raise damaged_shard(file, "its SHA-256 is not the one in the manifest")

    def named(self, name: str) -> Self:
        renamed = copy.copy(self)
        renamed.name = name
        return renamed

    def check_unchanged(self) -> None:
        """Notice a change to bytes that have been read already."""
        with reading(self._path):
            if _stamp(self._path.stat()) != self._stamp:
                raise FileChanged

    def chunks(self, span: Span) -> Iterator[memoryview]:
        first, last = span.offset // self._piece_bytes, (span.end - 1) // self._piece_bytes
        with reading(self._path), open(self._path, "rb") as opened:
            opened.seek(first * self._piece_bytes)
            for number in range(first, last + 1):
                piece, start = opened.read(self._piece_bytes), number * self._piece_bytes
                if xxh3_64_intdigest(piece) != self._checksums[number]:
                    raise FileChanged
                pause(0)
                yield memoryview(piece)[max(0, span.offset - start) : span.end - start]

    def md5(self, span: Span) -> bytes:
        digest = hashlib.md5(usedforsecurity=False)
        for chunk in self.chunks(span):
            digest.update(chunk)
        return digest.digest()


def damaged_shard(file: SourceFile, problem: str) -> CorruptDataError:
    return CorruptDataError(
        f"{file.path} is damaged: {problem}. Run `shardkit verify {file.path.parent}`, then "
        "restore it or pack again."
    )


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    # A program can put the modification time back, but not the change time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
