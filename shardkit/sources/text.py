"""A text file's content as UTF-8, whatever it was saved in."""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from shardkit.errors import InputError, UsageError
from shardkit.sources.compressed import Advance, open_decompressed
from shardkit.sources.inputs import InputFile

UTF8 = "utf-8"

ReadText = Callable[[int], bytes]
"""Returns so many bytes, or fewer at the end of the file."""

# Undecodable bytes become a byte that is not UTF-8 either. The record that holds it is then
# refused with its line, and the others are read.
_MARK = "shardkit.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", error.end))


def check_encoding(name: str | None) -> None:
    try:
        "".encode(UTF8 if name is None else name)
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding is {name!r}, expected a name such as utf-8, utf-16, gbk or cp1252."
        ) from None


def declared_encoding(head: bytes, given: str | None) -> str | None:
    """Return the encoding that a byte order mark or UTF-16's zero bytes show, or else `given`."""
    found = json.detect_encoding(head)
    name = found if found != UTF8 else given and codecs.lookup(given).name
    return UTF8 if name == "utf-8-sig" else name


@contextmanager
def open_text(file: InputFile, encoding: str, advance: Advance) -> Iterator[ReadText]:
    """Open a plain or compressed file. UTF-8 passes unchecked, with its byte order mark."""
    with open_decompressed(file, advance) as stream:
        try:
            yield stream.read if encoding == UTF8 else _Transcoder(stream, encoding).read
        except UnicodeError as error:
            raise InputError(f"{file.url} is not {encoding} (--encoding): {error}.") from None


class _Transcoder:
    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        self._text = io.TextIOWrapper(stream, encoding, _MARK, newline="")
        self._ahead = b""

    def read(self, size: int) -> bytes:
        more = self._text.read(max(0, size - len(self._ahead)))
        data = self._ahead + more.encode(errors="surrogateescape")
        self._ahead = data[size:]
        return data[:size]
