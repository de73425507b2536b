"""A file's content as one stream, whether it is stored plain, as gzip or as zstd.

The content says which, never the name. Every gzip member and zstd frame is read, and a file that
is cut off or damaged raises an `InputError` rather than ending early.
"""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

from shardkit.errors import InputError
from shardkit.sources.inputs import InputFile
from shardkit.units import MiB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Advance = Callable[[int], None]
"""Takes the number of stored bytes that were just read, for the progress bar."""

_SUFFIXES = ("", ".gz", ".gzip", ".zst", ".zstd")
_MAGICS = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    **{b"%c\x2a\x4d\x18" % first: "zstd" for first in range(0x50, 0x60)},  # Skippable frames.
    b"\xfd7zXZ\0": "xz",
    b"PK\x03\x04": "zip",
    b"\x04\x22\x4d\x18": "LZ4",
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
}
_OPENERS: dict[str | None, Callable[[Any], Any]] = {
    None: partial(io.BufferedReader, buffer_size=MiB // 4),
    "gzip": gzip.open,
    # The default refuses what `zstd --long=31` writes.
    "zstd": partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),
}


def with_compressed(*suffixes: str) -> tuple[str, ...]:
    """Return the suffixes, each also as the name of a compressed file has it."""
    return tuple(suffix + extra for suffix in suffixes for extra in _SUFFIXES)


TAR_SUFFIXES = (*with_compressed(".tar"), ".tgz", ".tzst", ".tar.bz2", ".tar.xz")


def is_compressed(file: InputFile) -> bool:
    with file.open() as stored:
        return compression_of(stored) is not None


@contextmanager
def open_decompressed(file: InputFile, advance: Advance = lambda _: None) -> Iterator[BinaryIO]:
    """Open a file's content, which cannot seek.

    Compressed content is checked as it is read, so it is known to be whole only at its end.
    """
    with file.open() as stored:
        if (name := compression_of(stored)) not in _OPENERS:
            raise InputError(
                f"{file.url} is compressed with {name}; expected a plain file, gzip or zstd. "
                "Decompress it first."
            )
        try:
            with _OPENERS[name](_CountingReader(stored, advance)) as stream:
                yield stream
        except EOFError:
            raise InputError(f"{file.url} is cut off in the middle of its {name} data.") from None
        except (gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
            raise InputError(f"{file.url} holds damaged {name} data: {error}.") from None


def read_head(file: InputFile, size: int) -> bytes:
    with open_decompressed(file) as stream:
        return stream.read(size)


def check_whole(file: InputFile) -> None:
    """Raise now what reading a compressed file to its end would."""
    with open_decompressed(file) as stream:
        while stream.read(MiB):
            pass


def compression_of(stored: BinaryIO) -> str | None:
    head = stored.read(16)
    stored.seek(0)
    return next((name for magic, name in _MAGICS.items() if head.startswith(magic)), None)


class _CountingReader(io.RawIOBase):
    def __init__(self, stored: Any, advance: Advance) -> None:
        self._stored, self._advance = stored, advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        size: int = self._stored.readinto(buffer)
        self._advance(size)
        return size
