"""How a file lays out its records, and the ranges of it that can be read apart."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain, islice

from shardkit.errors import InputError
from shardkit.sources.compressed import check_whole, is_compressed, open_decompressed
from shardkit.sources.inputs import InputFile
from shardkit.sources.jsonl.lines import line_values, lines_of, parse_line, split_lines, trimmed
from shardkit.sources.jsonl.multiline import spread_values
from shardkit.sources.jsonl.text import CHUNK_BYTES, UTF8, encoding_of, utf8_chunks
from shardkit.sources.jsonl.values import SCAN_ERRORS, Found, Problem, scan
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log
from shardkit.units import MiB

# Ranges are read in random order, so the packer's buffer mixes many parts of a sorted file.
_RANGE_BYTES = 4 * MiB
_SMALLEST_FILE_TO_CUT = 64 * MiB


class Layout(Enum):
    LINES = auto()
    ARRAY = auto()
    INDENTED = auto()


@dataclass(frozen=True, slots=True)
class Part:
    file: InputFile
    stem: str
    layout: Layout
    encoding: str | None
    size: int
    offset: int | None = None
    """Where a range of plain UTF-8 lines starts; None for a whole file."""
    first_line: int = 1
    first_record: int = 0

    @property
    def is_whole(self) -> bool:
        return self.offset is None

    def values(self, log: Log) -> Iterator[Found]:
        if self.layout is Layout.LINES:
            return line_values(self._chunks(log), self.first_line)
        return spread_values(self._chunks(log), self.layout is Layout.ARRAY)

    def _chunks(self, log: Log) -> Iterator[bytes]:
        if self.offset is None:
            with open_decompressed(self.file, log.advance) as stream:
                yield from utf8_chunks(stream, self.encoding)
            return
        with self.file.open() as stream:
            stream.seek(self.offset)
            for done in range(0, self.size, CHUNK_BYTES):
                wanted = min(CHUNK_BYTES, self.size - done)
                if len(chunk := stream.read(wanted)) < wanted:
                    raise InputError(f"{self.file.url} shrank while it was being read.")
                log.advance(wanted)
                yield chunk


def parts_of(file: InputFile, stem: str, options: PackOptions) -> list[Part]:
    whole = Part(file, stem, _layout(file, options.encoding), options.encoding, file.size())
    if is_compressed(file):
        if options.skip_bad:
            # The checksum comes last. By then, garbled records would be packed already.
            check_whole(file)
    elif whole.layout is Layout.LINES and whole.size >= _SMALLEST_FILE_TO_CUT:
        return _ranges(whole) or [whole]
    return [whole]


def holds_records(file: InputFile, encoding: str | None) -> bool:
    """Whether a file starts with two objects, one after the other or in an array."""
    return _start(file, encoding)[1] == [dict, dict]


def is_one_object(file: InputFile, encoding: str | None) -> bool:
    layout, types = _start(file, encoding)
    return layout is not Layout.ARRAY and types == [dict]


def _start(file: InputFile, encoding: str | None) -> tuple[Layout | None, list[type]]:
    try:
        part = Part(file, "", _layout(file, encoding), encoding, 0)
        return part.layout, [type(value) for *_, value in islice(part.values(Log(False)), 2)]
    except InputError:
        return None, []  # Packing it will say what is wrong.


def _layout(file: InputFile, encoding: str | None) -> Layout:
    with open_decompressed(file) as stream:
        batches = split_lines(utf8_chunks(stream, encoding))
        lines = filter(None, map(trimmed, chain.from_iterable(_until_too_long(batches))))
        first = next(lines, b"")
        if first.startswith(b"["):
            is_record = next(lines, None) and type(parse_line(first)) is not Problem
            return Layout.LINES if is_record else Layout.ARRAY
        if first == b"{":
            return Layout.INDENTED
        if first.startswith(b"{") and type(parse_line(first)) is Problem:
            with suppress(*SCAN_ERRORS):
                text = _first_lines(first, lines).decode(errors="replace")
                if "\n" in text[: scan(text, 0)[1]]:
                    return Layout.INDENTED
        return Layout.LINES if first else _layout_of_long_line(file, encoding)


def _until_too_long(batches: Iterator[list[bytes] | None]) -> Iterator[list[bytes]]:
    while (batch := next(batches, None)) is not None:
        yield batch


def _first_lines(first: bytes, others: Iterator[bytes]) -> bytes:
    text = bytearray(first)
    for line in others:
        if len(text) > CHUNK_BYTES:
            break
        text += b"\n" + line
    return bytes(text)


def _layout_of_long_line(file: InputFile, encoding: str | None) -> Layout:
    with open_decompressed(file) as stream:
        head = next(utf8_chunks(stream, encoding), b"")
    return Layout.ARRAY if head.lstrip().startswith(b"[") else Layout.LINES


def _ranges(whole: Part) -> list[Part] | None:
    """Cut at line ends, counting lines for messages and records for keys; None if it cannot be."""
    ranges = []
    offset, line, record = 0, 1, 0
    with whole.file.open() as stream:
        if encoding_of(stream.read(4), whole.encoding) != UTF8:
            return None
        stream.seek(0)
        while data := stream.read(_RANGE_BYTES):
            if len(rest := stream.readline(_RANGE_BYTES)) == _RANGE_BYTES:
                return None
            lines = lines_of(data + rest)
            size = len(data) + len(rest)
            ranges.append(
                replace(whole, offset=offset, size=size, first_line=line, first_record=record)
            )
            offset, line = offset + size, line + len(lines)
            record += sum(1 for each in lines if trimmed(each))
    return ranges
