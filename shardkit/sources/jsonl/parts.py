"""How a file lays out its records, and the ranges of it that can be read apart."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from itertools import islice, takewhile

from shardkit.errors import InputError
from shardkit.sources.compressed import check_whole, is_compressed, read_head
from shardkit.sources.inputs import InputFile
from shardkit.sources.jsonl.lines import line_values, lines_of, parse_line, split_lines, trimmed
from shardkit.sources.jsonl.multiline import multiline_values
from shardkit.sources.jsonl.parsing import TOO_DENSE, BadRecord, ParsedRecord
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log
from shardkit.sources.text import UTF8, declared_encoding, open_text
from shardkit.units import MiB

_CHUNK_BYTES = MiB
# A line that is cut off spoils the parse within a few more. A later error is in one long record.
_LINES_A_CUT_SPOILS = 16
# Ranges are read in random order, so the packer's buffer mixes many parts of a sorted file.
_RANGE_BYTES = 4 * MiB
_SMALLEST_FILE_TO_CUT = 64 * MiB


class JsonLayout(Enum):
    LINES = auto()
    ARRAY = auto()
    INDENTED = auto()


@dataclass(frozen=True, slots=True)
class JsonPart:
    file: InputFile
    stem: str
    layout: JsonLayout
    encoding: str
    size: int
    offset: int | None = None
    """Where a range of plain UTF-8 lines starts; None for a whole file."""
    first_line: int = 1
    first_record: int = 0

    def values(self, log: Log) -> Iterator[ParsedRecord]:
        if self.layout is JsonLayout.LINES:
            return line_values(self.chunks(log), self.first_line)
        return multiline_values(self.chunks(log), self.layout is JsonLayout.ARRAY)

    def chunks(self, log: Log) -> Iterator[bytes]:
        """Yield the text as UTF-8, in pieces that may end anywhere."""
        if self.offset is None:
            with open_text(self.file, self.encoding, log.advance) as read:
                yield read(_CHUNK_BYTES // 16).removeprefix(BOM_UTF8)
                yield from iter(partial(read, _CHUNK_BYTES), b"")
            return
        with self.file.open() as stream:
            stream.seek(self.offset)
            if len(data := stream.read(self.size)) < self.size:
                raise InputError(f"{self.file.url} shrank while it was being read.")
        log.advance(self.size)
        yield data


def parts_of(file: InputFile, stem: str, options: PackOptions) -> list[JsonPart]:
    whole = _whole_file(file, stem, options.encoding)
    if is_compressed(file):
        if options.skip_bad:
            # The checksum comes last. By then, garbled records would be packed already.
            check_whole(file)
    elif whole.layout is JsonLayout.LINES and whole.size >= _SMALLEST_FILE_TO_CUT:
        return (whole.encoding == UTF8 and _ranges(whole)) or [whole]
    return [whole]


def first_records(file: InputFile, encoding: str | None) -> tuple[bool, list[type]]:
    """Return whether a file is one array, and the types of its first two records."""
    try:
        part = _whole_file(file, "", encoding)
        types = [type(value) for *_, value in islice(part.values(Log(False)), 2)]
    except InputError:
        return False, []  # Packing it will say what is wrong.
    return part.layout is JsonLayout.ARRAY, types


def _whole_file(file: InputFile, stem: str, given: str | None) -> JsonPart:
    encoding = declared_encoding(read_head(file, 4), given) or UTF8
    part = JsonPart(file, stem, JsonLayout.INDENTED, encoding, file.size())
    return replace(part, layout=_layout(part))


def _layout(indented: JsonPart) -> JsonLayout:
    log = Log(skip_bad=False)
    batches = takewhile(lambda batch: batch is not None, split_lines(indented.chunks(log)))
    lines = (line for batch in batches for line in map(trimmed, batch or ()) if line)
    first = next(lines, b"")  # Empty also if it is too long.
    if (first or next(indented.chunks(log)).lstrip()).startswith(b"["):
        if not next(lines, None):
            return JsonLayout.ARRAY
        is_record = (value := parse_line(first)) is TOO_DENSE or type(value) is not BadRecord
        return JsonLayout.LINES if is_record else JsonLayout.ARRAY
    if first == b"{":
        return JsonLayout.INDENTED
    if first.startswith(b"{") and _fails_with(parse_line(first), "found the end"):
        line, _, value = next(indented.values(log))
        if line > _LINES_A_CUT_SPOILS or not _fails_with(value, "not JSON"):
            return JsonLayout.INDENTED
    return JsonLayout.LINES


def _fails_with(value: object, reason: str) -> bool:
    return type(value) is BadRecord and reason in value.reason


def _ranges(whole: JsonPart) -> list[JsonPart] | None:
    """Cut at line ends, counting lines for messages and records for keys; None if it cannot be."""
    ranges = []
    offset, line, record = 0, 1, 0
    with whole.file.open() as stream:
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
