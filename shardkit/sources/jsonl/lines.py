"""Records that take one line each."""

import codecs
import io
from collections.abc import Iterable, Iterator
from typing import Any

from shardkit.sources.jsonl import parsing
from shardkit.sources.jsonl.parsing import MAX_RECORD_BYTES, BadRecord, ParsedRecord, scan

_LONG_LINE_BYTES = parsing.MAX_TINY_CONTAINERS
"""A line this long is measured before it is parsed."""


def line_values(chunks: Iterable[bytes], first_line: int) -> Iterator[ParsedRecord]:
    number = first_line - 1
    for lines in split_lines(chunks):
        if lines is None:
            number += 1
            yield number, b"", parsing.TOO_LONG
            continue
        for line in lines:
            number += 1
            try:
                text = line.decode()
                value, end = scan(text, 0) if len(line) < _LONG_LINE_BYTES else (None, -1)
                is_clean = end == len(text) and not parsing.may_be_too_deep(line)
            except parsing.SCAN_ERRORS:
                is_clean = False
            if is_clean:
                yield number, line, value
            elif data := trimmed(line):
                yield number, data, parse_line(line)


def trimmed(line: bytes) -> bytes:
    """Return a line's record. Files that were joined can leave a byte order mark before it."""
    return line.removeprefix(codecs.BOM_UTF8).strip(b" \t")


def parse_line(line: bytes) -> Any:
    """Return the line's value, or a `BadRecord`."""
    try:
        text = line.decode("utf-8-sig").rstrip(" \t")
    except UnicodeDecodeError as error:
        return BadRecord(parsing.NOT_DECODED, len(error.object[: error.start].decode()) + 1)
    if parsing.is_too_dense(text):
        return parsing.TOO_DENSE
    start = len(text) - len(text.lstrip(" \t"))
    try:
        value, end = scan(text, start)
    except parsing.SCAN_ERRORS as error:
        reason, position = parsing.explain(error, text, start)
        return BadRecord(reason, position + 1)
    if end < len(text):
        return BadRecord(parsing.unexpected("the end of the line", text, end), end + 1)
    return parsing.TOO_DEEP if parsing.is_too_deep(line, value) else value


def lines_of(data: bytes) -> list[bytes]:
    """Split at CR and LF only. Text would also be split at U+2028, which JSON allows."""
    if b"\r" in data:
        return data.splitlines()
    # Twice as fast, since it searches for one byte.
    return [line.rstrip(b"\n") for line in io.BytesIO(data)]


def split_lines(chunks: Iterable[bytes]) -> Iterator[list[bytes] | None]:
    """Yield the lines, a chunk's at a time, and None as soon as one is known to be too long."""
    begun: list[bytes] = []
    size, after_return = 0, False
    for whole in filter(None, chunks):
        chunk = whole.removeprefix(b"\n") if after_return else whole
        after_return = whole.endswith(b"\r")
        ended = lines_of(chunk)
        rest = ended.pop() if ended and not chunk.endswith((b"\r", b"\n")) else b""
        piece = ended[0] if ended else chunk
        if size <= MAX_RECORD_BYTES < size + len(piece):
            yield None
        size += len(piece)
        if size > MAX_RECORD_BYTES:
            begun.clear()
        else:
            begun.append(piece)
        if ended:
            yield ([b"".join(begun)] if begun else []) + ended[1:]
            begun, size = [rest], len(rest)
    if begun and size:
        yield [b"".join(begun)]
