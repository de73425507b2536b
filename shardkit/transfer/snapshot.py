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
from functools import partial
from pathlib import Path
from typing import Self

from xxhash import xxh3_64_intdigest

from shardkit.format.span import Span
from shardkit.threads import pause
from shardkit.transfer.content import Content, ContentPart, FileChanged
from shardkit.transfer.parts import PartPlan
from shardkit.transfer.readback import Readback
from shardkit.transfer.source_file import SourceFile, damaged_shard, reading, stamp_of
from shardkit.units import KiB

_PIECE_BYTES = 512 * KiB
_MOST_PIECES = 2**20


class Snapshot(Content):
    sha256: str

    def __init__(self, file: SourceFile) -> None:
        self.name = file.name
        self.is_shard = file.sha256 is not None
        self._path = Path(str(file.path))
        self._checksums = array("Q")
        self.size = 0
        digest = hashlib.sha256()
        with reading(self._path), open(self._path, "rb") as opened:
            status = os.fstat(opened.fileno())
            self._stamp = stamp_of(status)
            self._piece_bytes = max(_PIECE_BYTES, status.st_size // _MOST_PIECES)
            while piece := opened.read(self._piece_bytes):
                digest.update(piece)
                self._checksums.append(xxh3_64_intdigest(piece))
                self.size += len(piece)
                pause(0)
        self.most_bytes = self.size
        self.sha256 = self.identity = digest.hexdigest()
        self.check_unchanged()
        if file.sha256 not in (None, self.sha256):
            raise damaged_shard(file, "its SHA-256 is not the one in the manifest")

    def named(self, name: str) -> Self:
        renamed = copy.copy(self)
        renamed.name = name
        return renamed

    def parts(self, part_bytes: int) -> Iterator[ContentPart]:
        for number, span in enumerate(PartPlan(self.size, part_bytes).spans(), 1):
            yield ContentPart(number, span, partial(self._chunks, span))

    def chunks_from(self, offset: int) -> Iterator[memoryview]:
        return self._chunks(Span(offset, self.size - offset))

    def good_bytes(self, kept: Readback) -> int:
        good = 0
        for chunk in kept.chunks():
            if b"".join(self._chunks(Span(good, len(chunk)))) != bytes(chunk):
                break
            good += len(chunk)
        return good

    def digest(self) -> str:
        return self.sha256

    def check_unchanged(self) -> None:
        with reading(self._path):
            if stamp_of(self._path.stat()) != self._stamp:
                raise FileChanged

    def md5(self, span: Span) -> bytes:
        return ContentPart(1, span, partial(self._chunks, span)).md5()

    def _chunks(self, span: Span) -> Iterator[memoryview]:
        first, last = span.offset // self._piece_bytes, (span.end - 1) // self._piece_bytes
        with reading(self._path), open(self._path, "rb") as opened:
            opened.seek(first * self._piece_bytes)
            for number in range(first, last + 1):
                piece, start = opened.read(self._piece_bytes), number * self._piece_bytes
                if xxh3_64_intdigest(piece) != self._checksums[number]:
                    raise FileChanged
                pause(0)
                yield memoryview(piece)[max(0, span.offset - start) : span.end - start]
