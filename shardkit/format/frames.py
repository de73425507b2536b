"""zstd frames: compressed ones, skippable ones, and the seek table that lists them."""

import re
import struct
import threading
from collections.abc import Sequence
from typing import NamedTuple

import zstandard

from shardkit.errors import CorruptDataError
from shardkit.units import KiB, MiB

MAX_FRAME_BYTES = 64 * MiB
RAW_BLOCK_BYTES = 128 * KiB
"""The most that one of zstd's own blocks holds."""
RAW_BLOCK_HEADER_BYTES = 3
SKIPPABLE_HEADER_BYTES = 8
SEEK_TRAILER = struct.Struct("<IBI")

# The magic, a descriptor (one segment, a 4-byte size, a checksum), and that size.
_RAW_FRAME_HEADER = struct.Struct("<IBI")
_FRAME_MAGIC, _RAW_DESCRIPTOR = 0xFD2FB528, 0b1010_0100
_CHECKSUM_FLAG, _CHECKSUM_BYTES = 0b100, 4
_RAW_BLOCK, _REPEAT_BLOCK = 0, 1
_ZEROS = re.compile(rb"\0" * 96 + rb"\0{0,%d}" % (RAW_BLOCK_BYTES - 96))  # A literal is found fast.
_INDEX_MAGIC = 0x184D2A50
_SEEK_TABLE_MAGIC = 0x184D2A5E
_SEEK_TRAILER_MAGIC = 0x8F92EAB1


class FrameSize(NamedTuple):
    stored: int
    raw: int


class _Codecs(threading.local):
    """zstd's contexts are costly to make, and each serves one thread."""

    def __init__(self) -> None:
        self.compressors: dict[int, zstandard.ZstdCompressor] = {}
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def compress(raw: bytes, level: int) -> tuple[bytes, list[FrameSize]]:
    """Return `raw` as frames of at most `MAX_FRAME_BYTES` each, and their sizes."""
    if level not in _codecs.compressors:
        _codecs.compressors[level] = zstandard.ZstdCompressor(level=level, write_checksum=True)
    view = memoryview(raw)
    pieces = [view[at : at + MAX_FRAME_BYTES] for at in range(0, len(raw), MAX_FRAME_BYTES)]
    frames = [_codecs.compressors[level].compress(piece) for piece in pieces]
    sizes = [FrameSize(len(frame), len(piece)) for frame, piece in zip(frames, pieces, strict=True)]
    return b"".join(frames), sizes


class RawFrame:
    """Builds a frame that holds its content as it is, but for runs of zeros."""

    def __init__(self, raw_bytes: int) -> None:
        header = _RAW_FRAME_HEADER.pack(_FRAME_MAGIC, _RAW_DESCRIPTOR, raw_bytes)
        self._pieces: list[bytes | memoryview] = [header]
        self._left = raw_bytes
        self.size = len(header)

    def add(self, data: memoryview) -> None:
        for start in range(0, len(data), RAW_BLOCK_BYTES):
            piece = data[start : start + RAW_BLOCK_BYTES]
            self._add_block(_RAW_BLOCK, len(piece), piece)

    def add_sparse(self, data: memoryview) -> None:
        done = 0
        for zeros in _ZEROS.finditer(data):
            self.add(data[done : zeros.start()])
            done = zeros.end()
            self._add_block(_REPEAT_BLOCK, done - zeros.start(), b"\0")
        self.add(data[done:])

    def finish(self, compressed: bytes) -> bytes:
        """`compressed` is another frame of the same content, and lends its checksum."""
        return b"".join([*self._pieces, compressed[-_CHECKSUM_BYTES:]])

    def _add_block(self, kind: int, raw_bytes: int, content: bytes | memoryview) -> None:
        self._left -= raw_bytes
        header = raw_bytes << 3 | kind << 1 | (self._left == 0)
        self._pieces += header.to_bytes(RAW_BLOCK_HEADER_BYTES, "little"), content
        self.size += RAW_BLOCK_HEADER_BYTES + len(content)


def without_checksum(frame: memoryview) -> memoryview:
    """Strip zstd's checksum from one frame, in place. After a stronger one it only costs time."""
    if len(frame) <= _RAW_FRAME_HEADER.size or not frame[4] & _CHECKSUM_FLAG:
        return frame
    frame[4] ^= _CHECKSUM_FLAG
    return frame[:-_CHECKSUM_BYTES]


def decompress_into(stored: memoryview, raw: memoryview) -> None:
    """Fill `raw` from frames that must hold exactly that many bytes."""
    filled = 0
    try:
        reader = _codecs.decompressor.stream_reader(stored, len(stored), read_across_frames=True)
        while filled < len(raw) and (count := reader.readinto(raw[filled:])):
            filled += count
        surplus = reader.read(1)
    except zstandard.ZstdError as error:
        raise CorruptDataError(f"it does not decompress ({error})") from None
    # zstd's stream reader is silent about a frame that was cut short.
    if filled < len(raw) or surplus:
        raise CorruptDataError(f"it does not decompress to the expected {len(raw):,} bytes")


def decompress(stored: memoryview, limit: int) -> bytearray:
    """Return the content of frames of unknown size, unless it passes `limit` bytes."""
    raw = bytearray()
    try:
        reader = _codecs.decompressor.stream_reader(stored, read_across_frames=True)
        while piece := reader.read(MiB // 8):
            raw += piece
            if len(raw) > limit:
                raise CorruptDataError(f"it decompresses to more than the limit of {limit:,} bytes")
    except zstandard.ZstdError as error:
        raise CorruptDataError(f"it does not decompress ({error})") from None
    return raw


def index_frame_header(size: int) -> bytes:
    return struct.pack("<II", _INDEX_MAGIC, size)


def seek_table(frames: Sequence[FrameSize]) -> bytes:
    body = b"".join(struct.pack("<II", *frame) for frame in frames)
    body += SEEK_TRAILER.pack(len(frames), 0, _SEEK_TRAILER_MAGIC)
    return struct.pack("<II", _SEEK_TABLE_MAGIC, len(body)) + body


def seek_table_bytes(frames: int) -> int:
    return SKIPPABLE_HEADER_BYTES + 8 * frames + SEEK_TRAILER.size


def listed_frames(trailer: bytes) -> int | None:
    """Return how many frames the seek table that ends in `trailer` lists, if it is one."""
    frames, _, magic = SEEK_TRAILER.unpack(trailer)
    return int(frames) if magic == _SEEK_TRAILER_MAGIC else None
