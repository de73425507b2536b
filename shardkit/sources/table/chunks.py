"""A few megabytes of delimited text, parsed into columns of cells."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardkit.sources.table.dialect import count_lines
from shardkit.sources.table.encoding import is_utf8
from shardkit.sources.table.header import DELIMITER_NAMES, Header
from shardkit.sources.table.numbers import mask
from shardkit.units import plural

LOOSE_QUOTE = (
    "has a quote that is never closed, or text after a closing quote; "
    'expected a quote within a cell to be doubled ("")'
)
_BACKSLASH = (
    '. It has \\" for a quote, and escapes with a backslash are not read: have Spark write '
    """the file with escape='"', or as Parquet"""
)
_LOOKAHEAD_BYTES = 1024
# The end of a table that was copied from Markdown, and the end of a file under DOS.
_ENDINGS = ([b"```"], [b"\x1a"])


class ParsedChunk:
    """Whole rows. Blank ones are dropped, and bad ones are listed in `bad` by their line."""

    def __init__(self, data: bytes, first_line: int, header: Header) -> None:
        self.bad: list[tuple[int, str]] = []
        self.blank_rows = 0
        """How many rows held nothing but delimiters."""
        self._data, self._first_line = data, first_line
        self._dialect, self._width, self._header = header.dialect, len(header.names), header.cells
        self._hint = header.hint
        self._lines: Sequence[int] = ()
        if columns := self._parse_with_pyarrow():
            self.columns, self.numbers = columns, np.arange(len(columns[0]))
            if count_lines(data) + (not data.endswith((b"\n", b"\r"))) == len(self.numbers):
                self._lines = range(first_line, first_line + len(self.numbers))
        else:
            self._parse_row_by_row()

    def line(self, row: int) -> int:
        if not self._lines:
            self._lines = [line for line, *_ in self._rows()]
        return self._lines[row]

    def swallowing_line(self) -> int | None:
        """Return the line where a quote opens a cell that takes in what look like whole rows."""
        delimiter, each = self._dialect.delimiter.encode(), self._width - 1
        no_cell_has_one = self._data.count(delimiter) == each * len(self.numbers)
        if not each or no_cell_has_one or b'"' not in self._data:
            return None
        for line, cells, text in self._rows():
            lines = list(filter(None, text.splitlines())) if cells else []
            if len(lines) > 1 and all(part.count(delimiter) == each for part in lines):
                return line
        return None

    def _parse_with_pyarrow(self) -> list[pa.Array] | None:
        data, dialect = self._data, self._dialect
        if not (dialect.is_well_quoted(data) and is_utf8(data)):
            return None
        names = list(map(str, range(self._width)))
        with suppress(pa.ArrowInvalid):
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quotes and '"',
                    newlines_in_values=True,
                ),
                csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
            columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table]
            if dialect.spaced:
                columns = [pc.ascii_ltrim(column, " ") for column in columns]
            return None if _has_blank_row(columns) or self._has_header(columns) else columns
        return None

    def _has_header(self, columns: Sequence[pa.Array]) -> bool:
        # The first cell is not compared, as each of several joined files may start with a BOM.
        pairs = zip(columns[1:], self._header[1:], strict=False)
        alike = (pc.equal(column.view(pa.binary()), name) for column, name in pairs)
        return len(self._header) > 1 and _any_row(alike)

    def _parse_row_by_row(self) -> None:
        lines, rows, numbers = [], [], []
        for number, (line, cells, text) in enumerate(self._rows()):
            if problem := self._problem(cells):
                hint = _BACKSLASH if b'\\"' in text else self._hint
                self.bad.append((line, problem + hint))
            else:
                lines.append(line)
                rows.append(cells or [])
                numbers.append(number)
        columns = list(zip(*rows, strict=True)) or [()] * self._width
        self.columns = [pa.array(column, pa.binary()).view(pa.string()) for column in columns]
        self.numbers, self._lines = np.array(numbers, np.int64), lines

    def _rows(self) -> Iterator[tuple[int, list[bytes] | None, bytes]]:
        """Yield each row's line, cells and text."""
        start = 0
        for line, cells, end in self._dialect.rows(self._data, self._width + 100):
            # In a table of one column, quotes around nothing are how a missing value is written.
            is_value = self._width == 1 and self._data[start] == ord('"')
            # A malformed row is cut at its first line end, and its flaw may lie beyond that.
            text, start = self._data[start : end if cells else end + _LOOKAHEAD_BYTES], end
            if cells and not is_value and not any(map(bytes.strip, cells)):
                self.blank_rows += len(cells) > 1
            elif self._width == 1 or cells not in _ENDINGS:
                yield self._first_line + line, cells, text

    def _problem(self, cells: list[bytes] | None) -> str | None:
        if cells is None:
            return LOOSE_QUOTE
        if len(cells) != self._width:
            delimiter = self._dialect.delimiter
            found = "over " * (len(cells) > self._width + 100) + plural(len(cells), "cell")
            return (
                f"has {found}, expected {self._width}, parted by "
                f"{DELIMITER_NAMES.get(delimiter, repr(delimiter))} (--delimiter)"
            )
        if self._width > 1 and [cells[0].removeprefix(BOM_UTF8), *cells[1:]] == self._header:
            return "repeats the header; expected data (or --no-header, if the first row is data)"
        if not is_utf8(b" ".join(cells)):
            column = next(n for n, cell in enumerate(cells, 1) if not is_utf8(cell))
            return (
                f"is not {{encoding}} in column {column}, as the file is taken to be (--encoding)"
            )
        return None


def _has_blank_row(columns: Sequence[pa.Array]) -> bool:
    return _any_row(
        pc.or_(pc.equal(pc.binary_length(each), 0), pc.ascii_is_space(each)) for each in columns
    )


def _any_row(columns: Iterable[pa.Array]) -> bool:
    """Whether a row is true in all the columns. The first one usually settles it."""
    return all(so_far.any() for so_far in accumulate(map(mask, columns), np.logical_and))
