"""CSV, TSV and other delimited text, plain or compressed, in any encoding."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from shardkit.errors import InputError
from shardkit.sources.compressed import Advance, is_compressed, read_head
from shardkit.sources.inputs import InputFile
from shardkit.sources.table.chunks import LOOSE_QUOTE, ParsedChunk
from shardkit.sources.table.column_stats import ColumnStats, column_stats
from shardkit.sources.table.dialect import count_lines
from shardkit.sources.table.encoding import GUESSED, guess_encoding, guess_utf16
from shardkit.sources.table.header import Header, find_header
from shardkit.sources.table.infer_types import infer_columns
from shardkit.sources.table.numbers import COMMA
from shardkit.sources.table.options import TableOptions, matches
from shardkit.sources.table.survey import RowCells, Section, TableFile, shown
from shardkit.sources.text import UTF8, ReadText, declared_encoding, open_text
from shardkit.threads import ThreadPool, map_ahead
from shardkit.units import KiB, MiB, plural

MAX_ROW_BYTES = 64 * MiB

_CHUNK_BYTES = 4 * MiB
# Each column of a chunk has a fixed cost, so a very wide table needs larger chunks.
_CHUNK_BYTES_A_COLUMN, _LARGEST_CHUNK_BYTES = 4 * KiB, 16 * MiB
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|合计|总计):?", re.IGNORECASE)


class _ChunkLocation(NamedTuple):
    """Where a chunk lies in the file's text as UTF-8."""

    start: int
    size: int
    line: int
    checksum: int
    first_row: int = 0


class _Reread(Exception):
    """The file turns out to have another encoding, or no quoting."""

    def __init__(self, warning: str, encoding: str | None = None) -> None:
        self.warning, self.encoding = warning, encoding


def survey_delimited(file: InputFile, options: TableOptions, advance: Advance) -> TableFile:
    head = read_head(file, 4 * KiB)
    encoding = declared_encoding(head, options.encoding) or guess_utf16(head)
    quotes, warnings = True, []
    while True:
        try:
            table = DelimitedTable(file, encoding, quotes)
            table.survey(options, advance)
        except _Reread as reread:
            encoding, quotes = reread.encoding or encoding, quotes and bool(reread.encoding)
            warnings.append(reread.warning)
        else:
            table.warnings += warnings
            return table


class DelimitedTable(TableFile):
    def __init__(self, file: InputFile, encoding: str | None, quotes: bool) -> None:
        super().__init__(file)
        self._encoding = encoding or UTF8
        self._encoding_name = GUESSED.get(self._encoding, self._encoding.upper())
        self._may_guess = encoding is None
        self._quotes = quotes
        self._chunks: list[_ChunkLocation] = []
        self._seekable = self._encoding == UTF8 and not is_compressed(file)

    def survey(self, options: TableOptions, advance: Advance) -> None:
        threads = options.threads
        with open_text(self.file, self._encoding, advance) as read, ThreadPool(threads) as pool:
            head, last = self._head(read)
            header = self._read_header(head, last, options)
            stats = {name: ColumnStats() for name in options.wanted(self.names)}
            self._wanted = {name: at for at, name in enumerate(self.names) if name in stats}
            measure = partial(self._measure, matches(options.categorical, list(stats)))
            cuts = self._cut(read, head, last, header.end)
            blank_rows, last_rows = 0, None
            for location, chunk, found, words in map_ahead(pool, measure, cuts, threads):
                self._add(location, chunk)
                if self.bad and not options.skip_bad:
                    return
                for name, each in found.items():
                    stats[name].add(each, chunk.line)
                for name, values in words.items():
                    self.vocabularies.add(name, values.to_pylist())
                blank_rows += chunk.blank_rows
                last_rows = chunk if len(chunk.numbers) else last_rows
        self._conclude(header, stats, blank_rows)
        if last_rows:
            self._warn_of_totals(last_rows)

    def read(self, section: Section, advance: Advance) -> Iterator[Callable[[], RowCells]]:
        locations = self._chunks[section.chunks.start : section.chunks.stop]
        with self._open_at(locations[0].start, advance) as read:
            for location in locations:
                yield partial(self._cells, location, read(location.size))
        advance(section.stored_bytes if self._seekable else 0)

    @contextmanager
    def _open_at(self, start: int, advance: Advance) -> Iterator[ReadText]:
        if self._seekable:
            with self.file.open() as stored:
                stored.seek(start)
                yield stored.read
        else:
            with open_text(self.file, self._encoding, advance) as read:
                read(start)
                yield read

    def _head(self, read: ReadText) -> tuple[bytes, bool]:
        """Return the file's first lines and more, and whether that is all of it."""
        head, last = b"", False
        while not last and count_lines(head) < 2 and len(head) <= MAX_ROW_BYTES:
            size = min(len(head) or _CHUNK_BYTES, 4 * _CHUNK_BYTES)
            head += (more := read(size))
            last = len(more) < size
        if not count_lines(head[: MAX_ROW_BYTES + 1]) and len(head) > MAX_ROW_BYTES:
            raise self._too_long(1)
        return head, last

    def _read_header(self, head: bytes, last: bool, options: TableOptions) -> Header:
        url = self.file.url
        lines = head if last else head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
        if re.search(rb"[\x00-\x08]", lines[:KiB].partition(b"\n")[0].replace(b"\x01", b"")):
            raise InputError(f"{url} is not text; expected CSV, TSV or Parquet.")
        self._check_encoding(lines)
        start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        header = find_header(lines, start, url, options.delimiter, options.header)
        self._dialect = replace(header.dialect, quotes=self._quotes)
        self._header = replace(header, dialect=self._dialect)
        is_unquoted = b'"' not in head[: header.end]
        self._may_lack_quoting = self._quotes and header.dialect.delimiter == "\t" and is_unquoted
        self._set_names(header.names)
        return header

    def _check_encoding(self, lines: bytes) -> None:
        """Start afresh in another encoding, if the first lines that are not ASCII call for it."""
        if self._may_guess and not lines.isascii():
            self._may_guess = False
            if guess := guess_encoding(lines, self.file.url):
                encoding, example = guess
                raise _Reread(
                    f"{self.file.url} is not UTF-8, and was read as {GUESSED[encoding]}. "
                    f"If it does not say {example!r}, name its encoding with --encoding.",
                    encoding,
                )

    def _cut(
        self, read: ReadText, text: bytes, last: bool, start: int
    ) -> Iterator[tuple[_ChunkLocation, bytes]]:
        size = min(max(_CHUNK_BYTES, len(self.names) * _CHUNK_BYTES_A_COLUMN), _LARGEST_CHUNK_BYTES)
        line, text = 1 + count_lines(text[:start]), text[start:]
        while True:
            if end := len(text) if last else self._dialect.whole_rows(text):
                data, text = text[:end], text[end:]
                self._check_encoding(data)
                yield _ChunkLocation(start, end, line, xxh3_64_intdigest(data)), data
                start, line = start + end, line + count_lines(data)
            elif len(text) > MAX_ROW_BYTES:
                raise self._too_long(line)
            if last:
                return
            wanted = max(KiB, min(max(size, len(text)), MAX_ROW_BYTES + 1 - len(text)))
            text += (more := read(wanted))
            last = len(more) < wanted

    def _measure(
        self, categorical: list[str], cut: tuple[_ChunkLocation, bytes]
    ) -> tuple[_ChunkLocation, ParsedChunk, dict[str, ColumnStats], dict[str, pa.Array]]:
        location, data = cut
        chunk = ParsedChunk(data, location.line, self._header)
        columns = {name: chunk.columns[at] for name, at in self._wanted.items()}
        found = {name: column_stats(cells) for name, cells in columns.items() if len(cells)}
        return location, chunk, found, {name: columns[name].unique() for name in categorical}

    def _add(self, location: _ChunkLocation, chunk: ParsedChunk) -> None:
        url = self.file.url
        if self._may_lack_quoting:
            self._check_quoting(chunk)
        for line, problem in chunk.bad:
            named = problem.replace("{encoding}", self._encoding_name)
            self.bad.append(f"{url}, line {line} {named}.")
        self._chunks.append(location._replace(first_row=self.rows))
        self.rows += len(chunk.numbers) + len(chunk.bad)

    def _check_quoting(self, chunk: ParsedChunk) -> None:
        """Start afresh with no quoting, if a tab-separated file turns out to have none."""
        kept = "so all the quotes of this file were kept as ordinary characters"
        for line, problem in chunk.bad:
            if problem.startswith(LOOSE_QUOTE):
                hint = problem.removeprefix(LOOSE_QUOTE)
                place = f"{self.file.url}, line {line}"
                raise _Reread(f"{place} has a quote that encloses no cell, {kept}{hint}.")
        if swallowing := chunk.swallowing_line():
            raise _Reread(
                f"{self.file.url}, line {swallowing} has a quote that would join several whole "
                f"rows, {kept}. If it does open a cell, put a name of the header in quotes."
            )

    def _conclude(self, header: Header, stats: dict[str, ColumnStats], blank_rows: int) -> None:
        pairs = zip(header.names, self.names, strict=True)
        unused = {new for old, new in pairs if not old and new in stats and stats[new].blank}
        self.names = [name for name in self.names if name not in unused]
        kept = {name: each for name, each in stats.items() if name not in unused}
        self.columns = infer_columns(kept, self.file.url, self._dialect.delimiter)
        self.warnings += header.warnings
        if self._encoding != UTF8:
            self.notes.append(self._encoding_name)
        self.notes += header.notes
        if any(each.mark == COMMA and not each.why_text for each in self.columns.values()):
            self.notes.append("decimal commas")
        if blank_rows:
            self.notes.append(f"{plural(blank_rows, 'row')} of empty cells, left out")
        if self._seekable:
            self.sections = [Section(range(n, n + 1), c.size) for n, c in enumerate(self._chunks)]
        elif self._chunks:
            self.sections = [Section(range(len(self._chunks)), self.file.size())]

    def _warn_of_totals(self, chunk: ParsedChunk) -> None:
        label = chunk.columns[0][-1].as_py().strip()
        if _TOTAL.fullmatch(label) and self.rows > 1:
            self.warnings.append(
                f"{self.file.url}, line {chunk.line(-1)} starts with {shown(label)}, and was "
                "packed like any other row. If it sums up the others, remove it."
            )

    def _cells(self, location: _ChunkLocation, data: bytes) -> RowCells:
        if xxh3_64_intdigest(data) != location.checksum:
            raise self._changed()
        chunk = ParsedChunk(data, location.line, self._header)
        return RowCells(
            {name: chunk.columns[self._wanted[name]] for name in self.columns},
            chunk.numbers + location.first_row,
            lambda row: f"{self.file.url}, line {chunk.line(row)}",
        )

    def _too_long(self, line: int) -> InputError:
        return InputError(
            f"{self.file.url}, line {line} starts a row that is longer than the limit of "
            f"{MAX_ROW_BYTES // MiB} MiB. Look for a quote that is never closed."
        )
