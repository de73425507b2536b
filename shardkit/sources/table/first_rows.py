"""A text table's first rows under each delimiter, and which of them come before the header."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, takewhile

from shardkit.sources.table.dialect import CsvDialect, count_lines
from shardkit.sources.table.numbers import NULLS
from shardkit.sources.table.options import MAX_COLUMNS
from shardkit.units import MiB

_MOST_ROWS, _MOST_TITLE_ROWS, _MOST_LINES, _MOST_CELLS = 300, 200, 10_000, 300_000
_NUMBER = re.compile(rb"\s*[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?\s*")
_COMMENT = re.compile(rb"#[# ]")
_NULLS = {null.encode() for null in NULLS}


@dataclass
class _TextRow:
    """A row that is not blank."""

    cells: list[bytes]
    start: int
    end: int
    number: int
    has_hash: bool
    """Whether it starts with a `#` that is not in quotes."""
    is_malformed: bool

    @cached_property
    def filled(self) -> list[bytes]:
        return [cell for cell in self.cells if cell.strip()]

    @cached_property
    def numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells)

    @property
    def is_words(self) -> bool:
        return not self.numbers and not any(cell.strip() in _NULLS for cell in self.filled)

    @property
    def reads_as_prose(self) -> bool:
        """Whether a space and a word follow each delimiter, as in `Sales, 2024`."""
        rest = self.cells[1:]
        return bool(rest) and all(cell.startswith(b" ") and cell.strip() for cell in rest)

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith((b"#", b"```"))


class FirstRows:
    """The first rows, as one delimiter would split them."""

    def __init__(self, data: bytes, start: int, dialect: CsvDialect, has_header: bool) -> None:
        self.dialect = dialect
        lines = list(islice(_lines(data, start, dialect), _MOST_ROWS))
        widths = Counter(len(line.cells) for line in reversed(lines) if not line.is_comment)
        self.width = max((w for w in widths if w > 1), key=widths.__getitem__, default=1)
        self.may_be_header = False
        """Whether the last comment that was left out could as well be the header."""
        comments = self._leading_comments(lines, has_header)
        self.lines = lines[comments:]
        self.titles = self._titles() if has_header else self._comments()
        self.above, self.table = lines[: comments + self.titles], self.lines[self.titles :]
        self.agreeing = sum(len(line.cells) == self.width for line in self.table)

    @property
    def is_regular(self) -> bool:
        """Whether all lines but the comments are well quoted, and have the same several cells."""
        lines = [line for line in self.above if not line.is_comment] + self.table
        fit = all(len(line.cells) == self.width and not line.is_malformed for line in lines)
        return fit and self.width > 1

    @property
    def has_quoted_lines(self) -> bool:
        """Whether a row that fits the table has a line break in a quoted cell."""
        rows = (line for line in self.table if len(line.cells) == self.width)
        return self.is_possible and any(count_lines(b"".join(row.cells)) for row in rows)

    @property
    def has_decimal_commas(self) -> bool:
        """Whether the rows' cells hold commas, and only within numbers."""
        cells = [cell for line in self.table[1:] for cell in line.cells if b"," in cell]
        return bool(cells) and self.dialect.delimiter != "," and all(map(_NUMBER.fullmatch, cells))

    @property
    def has_row_names(self) -> bool:
        """Whether each row has one more cell than the header."""
        widths = [len(line.cells) for line in self.table]
        return len(widths) > 1 and set(widths[1:]) == {widths[0] + 1}

    @property
    def is_possible(self) -> bool:
        regular = not self.titles or self.agreeing >= 0.6 * len(self.table)
        return bool(self.table) and len(self.table[0].cells) > 1 and regular

    @property
    def score(self) -> tuple[int, bool]:
        return self.agreeing, any(line.numbers for line in self.table)

    def _leading_comments(self, lines: list[_TextRow], has_header: bool) -> int:
        """Count the leading `#` lines that are comments, however many cells they have.

        A header can start with `#` too, as NumPy writes it, and so can a row, as in `#fff,white`.
        """
        hashed = list(takewhile(lambda line: line.has_hash, lines))
        plain = len(list(takewhile(lambda line: _COMMENT.match(line.cells[0]), hashed)))
        rest = lines[len(hashed) :]
        if not (has_header and hashed and rest):
            return plain if plain < len(lines) else 0
        last = hashed[-1]
        if len(last.cells) != self.width:
            return len(hashed)
        if rest[0].is_words and len(rest) > 1 and rest[1].numbers:
            return len(hashed)
        if rest[0].is_words and plain == len(hashed) and len(rest) > 1:
            self.may_be_header = not last.reads_as_prose
            return len(hashed)
        return min(plain, len(hashed) - 1)

    def _comments(self) -> int:
        return next(
            (n for n, x in enumerate(self.lines) if len(x.cells) == self.width or not x.is_comment),
            0,
        )

    def _titles(self) -> int:
        """Return how many lines come before the header."""
        lines = self.lines
        for n in range(min(_MOST_TITLE_ROWS, len(lines) - 1)):
            if n and self._is_evident_header(n):
                return n
            if not self._could_be_title(n):
                break
        first = self._comments()
        while first < len(lines) - 2 and self._is_lone_title(first):
            first += 1
        data_only = first and lines[first].numbers == len(lines[first].filled)
        return first - 1 if data_only and not lines[first - 1].is_comment else first

    def _could_be_title(self, n: int) -> bool:
        line = self.lines[n]
        below = self.lines[n + 1 : n + 1 + _MOST_TITLE_ROWS]
        most = max(len(other.filled) for other in below)
        unnamed_index = line.filled == line.cells[1:] and len(line.cells) == self.width
        return len(line.filled) < most and not unnamed_index

    def _is_evident_header(self, n: int) -> bool:
        """Whether a line is all words, with fewer above it and numbers in the next."""
        line = self.lines[n]
        fullest = all(len(above.filled) < len(line.filled) for above in self.lines[:n])
        fits = fullest and len(line.cells) == self.width
        return line.is_words and fits and self.lines[n + 1].numbers > 0

    def _is_lone_title(self, n: int) -> bool:
        line, following = self.lines[n : n + 2]
        set_apart = following.number > line.number + 1
        if len(line.cells) < self.width:
            return len(line.filled) == 1 or set_apart
        if set_apart and line.reads_as_prose and not following.reads_as_prose:
            return following.is_words and self.lines[n + 2].numbers > 0
        lone = line.filled == line.cells[:1] and (set_apart or self.width > 2)
        return lone and self._could_be_title(n) and (set_apart or not following.numbers)


def first_rows(data: bytes, start: int, delimiter: str, has_header: bool) -> FirstRows:
    dialect = CsvDialect(delimiter)
    candidate = FirstRows(data, start, dialect, has_header)
    if delimiter in "\t " or not candidate.table:
        return candidate
    top = data[candidate.table[0].start : candidate.table[0].end].rstrip()
    unquoted = re.sub(rb'"[^"]*"', b"q", top)
    spaced = re.findall(rb"%b( ?)(?=.)" % re.escape(delimiter.encode()), unquoted)
    if spaced and all(spaced):
        return FirstRows(data, start, replace(dialect, spaced=True), has_header)
    return candidate


def best_delimiter(candidates: Sequence[FirstRows], usual: str) -> tuple[FirstRows, list[str]]:
    """Return the candidate that most rows agree with, and the delimiters that do as well."""
    fallback = next(candidate for candidate in candidates if candidate.dialect.delimiter == usual)
    regular = [each for each in candidates if each.is_regular]
    if fallback.has_quoted_lines or regular == [fallback]:
        return fallback, []
    if fallback.is_regular:
        # The suffix decides, unless its commas are only those of numbers such as 1,5.
        numeric = (each for each in regular if usual == "," and each.has_decimal_commas)
        best = next(numeric, fallback)
        return best, [each.dialect.delimiter for each in regular if each is not best]
    possible = [candidate for candidate in candidates if candidate.is_possible] or [fallback]
    top = max(candidate.score for candidate in possible)
    tied = [candidate for candidate in possible if candidate.score == top]
    # Tabs are hardly ever part of a cell.
    tabs = tied[0].dialect.delimiter == "\t"
    best = tied[0] if tabs else max(tied, key=lambda candidate: candidate.width)
    rivals = [] if tabs else tied
    return best, [candidate.dialect.delimiter for candidate in rivals if candidate is not best]


def _lines(data: bytes, start: int, dialect: CsvDialect) -> Iterator[_TextRow]:
    before, at, seen = count_lines(data[:start]), start, 0
    for count, row in enumerate(dialect.rows(data[start:], MAX_COLUMNS)):
        end = start + row.end
        if row.cells is None and count and dialect.is_unfinished(data, at, len(data)):
            return
        text = data[at:end].rstrip(b"\r\n")
        cells = row.cells or text.split(dialect.delimiter.encode(), MAX_COLUMNS)
        line = _TextRow(cells, at, end, before + row.line + 1, text[:1] == b"#", not row.cells)
        if line.filled:
            yield line
        at, seen = end, seen + len(line.cells)
        if count > _MOST_LINES or (count > 3 and seen > _MOST_CELLS) or (count > 30 and end > MiB):
            return
