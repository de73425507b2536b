"""One shard's file: a table of offsets, and then its entries in the order of their arrival.

    | offset of entry 0 | offset of entry 1 | ... | entry 7 | entry 2 | ...

An offset of zero means absent. Entries are only ever added, so reading takes no lock.
"""

import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from shardkit.format.footer import MOST_SECTIONS
from shardkit.format.manifest import ShardEntry

FOLDER_NAME = "shardkit-cache"
FILE_NAME = re.compile(r"[0-9a-f]{16}\.(blocks|manifest)")
FIRST_BLOCK = 1 + MOST_SECTIONS
"""A shard's entries are the parts of its index, and then its blocks."""

_OFFSET = struct.Struct("<q")
# Versions that number the entries differently must not share a file.
_LAYOUT_VERSION = 1
_MOST_FILE_BYTES = 2**50


def file_name(footer_checksum: str) -> str:
    """Name a shard by its content. Hashed again, so that no manifest can choose the path."""
    return f"{xxh3_64_hexdigest(footer_checksum.encode(), seed=_LAYOUT_VERSION)}.blocks"


@dataclass(frozen=True, slots=True)
class CacheFile:
    path: Path
    entries: int

    @property
    def table_bytes(self) -> int:
        return self.entries * _OFFSET.size

    def lock_number(self, entry: int) -> int:
        return 1 + (xxh3_64_intdigest(self.path.name.encode(), seed=entry) >> 2)

    def offset_of(self, entry: int, descriptor: int) -> int:
        """Return where an entry starts, or 0 if it is absent."""
        with suppress(OSError, struct.error):
            [offset] = _OFFSET.unpack(os.pread(descriptor, _OFFSET.size, entry * _OFFSET.size))
            if self.table_bytes <= offset < _MOST_FILE_BYTES:
                with suppress(OSError):
                    os.utime(descriptor)  # Eviction goes by this time.
                return int(offset)
        return 0

    def read_into(self, entry: int, buffer: memoryview) -> bool:
        """Say whether `buffer` was filled. What it was filled with is still to be checked."""
        # Not mapped: it would be no faster for one block, a file cut short would kill the
        # process, and the bytes could change between their check and their use.
        with suppress(OSError):
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW)
            try:
                offset = self.offset_of(entry, descriptor)
                while offset and buffer and (count := os.preadv(descriptor, [buffer], offset)):
                    buffer, offset = buffer[count:], offset + count
                return bool(offset) and not buffer
            finally:
                os.close(descriptor)
        return False

    def has_all_from(self, first: int) -> bool:
        with suppress(OSError, struct.error), open(self.path, "rb") as file:
            offsets = struct.unpack(f"<{self.entries}q", file.read(self.table_bytes))
            return all(offsets[first:])
        return False

    def open_to_add(self) -> int:
        return os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)


def shard_file(folder: Path, entry: ShardEntry) -> CacheFile:
    return CacheFile(folder / file_name(entry.footer_checksum), FIRST_BLOCK + entry.blocks)


def write_entry(descriptor: int, entry: int, offset: int, data: memoryview) -> None:
    """Fill the room reserved at `offset`, and only then point the table to it."""
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], offset + written)
    os.pwrite(descriptor, _OFFSET.pack(offset), entry * _OFFSET.size)
