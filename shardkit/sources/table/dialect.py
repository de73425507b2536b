"""Where the rows and cells of delimited text begin and end.

pyarrow parses well-formed text fast, but it reads on past a stray quote and knows no line numbers.
It gets only the chunks that pass the check here. The others are split row by row.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from shardkit.units import MiB

_LINE_END = re.compile(rb"\r\n|\n|\r")
# Each repeated group is atomic too: before 3.11.5, a possessive one kept a half-matched last turn.
_QUOTED = rb'"(?>[^"]++|"")*+"'
_NEXT_CELL = b"%(d)b(%(cell)b)"
_ROW = rb"(%(row)b)(?:\r\n|\n|\r|\Z)"
_ROWS = rb"(?>%(row)b(?:\r\n|\n|\r))*+"
_UNFINISHED = rb'(?>%(cell)b%(d)b)*+%(before)b"(?>[^"]++|"")*+'
_QUOTE = ord('"')
# The check takes some 20 bytes of memory for each quote.
_MOST_CHECKED_BYTES = 20 * MiB


class RawRow(NamedTuple):
    line: int
    """How many lines of its chunk come before it."""
    cells: list[bytes] | None
    """None if a quote is not closed, or is followed by more text."""
    end: int


@dataclass(frozen=True)
class CsvDialect:
    delimiter: str
    quotes: bool = True
    """False for tab-separated text whose quotes are ordinary characters."""
    spaced: bool = False
    """Whether the delimiter is followed by spaces, which belong to no cell."""

    def is_well_quoted(self, data: bytes) -> bool:
        """Whether each quote opens a cell, closes one, or is doubled within one."""
        if not self.quotes or b'"' not in data:
            return True
        if self.spaced or len(data) > _MOST_CHECKED_BYTES:
            return False
        text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        at = np.flatnonzero(text == _QUOTE)
        edges = np.zeros(256, bool)
        edges[list(b'"\r\n' + self.delimiter.encode())] = True
        fits = edges[text[at[0::2] - 1]].all() and edges[text[at[1::2] + 1]].all()
        return len(at) % 2 == 0 and bool(fits)

    def whole_rows(self, data: bytes) -> int:
        """Return where the last row ends that more data could not change."""
        data = data.removesuffix(b"\r")
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if self.is_well_quoted(data[:end]):
            return end
        opening = data.rfind(b'"', 0, end)
        if (shorter := data.rfind(b"\n", 0, opening) + 1) and self.is_well_quoted(data[:shorter]):
            return shorter
        at = 0
        while True:
            at = self._compile(_ROWS).match(data, at, end).end()  # type: ignore[union-attr]
            if at == end or self.is_unfinished(data, at, end):
                return at
            at = _LINE_END.search(data, at).end()  # type: ignore[union-attr]

    def is_unfinished(self, data: bytes, start: int, stop: int) -> bool:
        """Whether the row at `start` is still within quotes at `stop`."""
        return bool(self._compile(_UNFINISHED).fullmatch(data, start, stop))

    def rows(self, data: bytes, most_cells: int) -> Iterator[RawRow]:
        """Yield each row, cut off after `most_cells`. A malformed one ends with its first line."""
        at = line = 0
        delimiter = self.delimiter.encode()
        while at < len(data):
            found = _LINE_END.search(data, at)
            stop, end = found.span() if found else (len(data), len(data))
            cells: list[bytes] | None
            if not self.quotes or data.find(b'"', at, stop) < 0:
                cells, lines = data[at:stop].split(delimiter, most_cells), 1
                cells = [cell.lstrip(b" ") for cell in cells] if self.spaced else cells
            elif row := self._compile(_ROW).match(data, at):
                cells, end = self._cells(row[1], most_cells), row.end()
                lines = count_lines(row[0])
            else:
                cells, lines = None, 1
            yield RawRow(line, cells, end)
            at, line = end, line + lines

    def _cells(self, row: bytes, most: int) -> list[bytes]:
        cells: list[bytes] = []
        for found in self._compile(_NEXT_CELL).finditer(self.delimiter.encode() + row):
            cell = found[1].lstrip(b" ") if self.spaced else found[1]
            cells.append(cell.rstrip(b" ")[1:-1].replace(b'""', b'"') if cell[:1] == b'"' else cell)
            if len(cells) > most:
                break
        return cells

    def _compile(self, template: bytes) -> re.Pattern[bytes]:
        return _compiled(template, self.delimiter, self.spaced)


@cache
def _compiled(template: bytes, delimiter: str, spaced: bool) -> re.Pattern[bytes]:
    """Fill in the patterns for a delimiter, the spaces before a cell, a cell and a row."""
    d = re.escape(delimiter.encode())
    before = b" *+" if spaced else b""
    after = b"" if delimiter == " " else b" *+"
    cell = rb'%b(?:%b%b|(?!")[^%b\r\n]*+)' % (before, _QUOTED, after, d)
    row = b"%b(?>%b%b)*+" % (cell, d, cell)
    return re.compile(template % {b"d": d, b"before": before, b"cell": cell, b"row": row})


def count_lines(data: bytes) -> int:
    """Return how many line ends there are, of any kind."""
    lone_returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + lone_returns
