"""The delimiter and the header of a file, from its first rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from shardkit.errors import InputError
from shardkit.sources.table.dialect import CsvDialect, RawRow, count_lines
from shardkit.sources.table.numbers import NULLS
from shardkit.sources.table.options import MAX_COLUMNS
from shardkit.units import MiB, plural

DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}

_CANDIDATES, _RARE_DELIMITERS = "\t;,|", " :^~\x01"
_MOST_ROWS, _MOST_TITLE_ROWS, _MOST_LINES, _MOST_CELLS = 300, 200, 10_000, 300_000
_NUMBER = re.compile(rb"\s*[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?\s*")
_NAMED_DELIMITER = re.compile(rb'"?sep=([^\w"])"?[,;\t]*[\r\n]', re.IGNORECASE)
_NULLS = {null.encode() for null in NULLS}


@dataclass(frozen=True, slots=True)
class Header:
    dialect: CsvDialect
    names: Sequence[str]
    cells: Sequence[bytes]
    """The header as it was typed, if there is one."""
    end: int
    """Where the data starts."""
    notes: Sequence[str]
    warnings: Sequence[str]
    """Each guess that was made, with the flag that overrides it."""


@dataclass
class _Line:
    """A row that is not blank."""

    cells: list[bytes]
    start: int
    end: int
    number: int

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


class _Candidate:
    """The first rows, as one delimiter would split them."""

    def __init__(self, data: bytes, start: int, dialect: CsvDialect, has_header: bool) -> None:
        self.dialect = dialect
        self.lines = list(islice(_lines(data, start, dialect), _MOST_ROWS))
        widths = Counter(len(line.cells) for line in reversed(self.lines) if not line.is_comment)
        self.width = max((w for w in widths if w > 1), key=widths.__getitem__, default=1)
        self.titles = self._titles() if has_header else self._comments()
        self.table = self.lines[self.titles :]
        self.agreeing = sum(len(line.cells) == self.width for line in self.table)

    @property
    def is_possible(self) -> bool:
        regular = not self.titles or self.agreeing >= 0.6 * len(self.table)
        return bool(self.table) and len(self.table[0].cells) > 1 and regular

    @property
    def score(self) -> tuple[int, bool]:
        return self.agreeing, any(line.numbers for line in self.table)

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


def find_header(data: bytes, start: int, url: str, given: str | None, has_header: bool) -> Header:
    """Read the top of a file, which `data` holds in whole rows from `start` on."""
    if named := _NAMED_DELIMITER.match(data, start):
        given, start = given or named[1].decode(errors="replace"), named.end()
    usual = "\t" if ".tsv" in url.rpartition("/")[2].lower() else ","
    delimiters = given or _CANDIDATES
    candidates = [_read(data, start, each, has_header) for each in delimiters]
    candidate, rivals = _best(candidates, given or usual)
    if not candidate.table:
        raise InputError(f"{url} is empty; expected a table.")
    first = candidate.table[0]
    if len(first.cells) > MAX_COLUMNS:
        raise InputError(f"{url} has more columns than the limit of {MAX_COLUMNS:,}.")
    chosen = candidate.dialect.delimiter
    notes = [] if chosen == (given or usual) else [f"{DELIMITER_NAMES[chosen]} between cells"]
    warnings = [
        f"{url} could be split at {DELIMITER_NAMES[chosen]}, as it was, or at "
        f"{DELIMITER_NAMES[rival]}. Choose with --delimiter."
        for rival in rivals
    ]
    if not given:
        warnings += _one_column_warnings(candidate, url)
    if candidate.dialect.spaced:
        notes.append("spaces before cells, left out")
    if candidate.titles:
        notes.append(f"{plural(candidate.titles, 'line')} above the table, left out")
    if not has_header:
        names = [f"c{n}" for n in range(len(first.cells))]
        return Header(candidate.dialect, names, (), first.start, notes, warnings)
    warnings += _header_warnings(candidate, url)
    return Header(candidate.dialect, _names(candidate), first.cells, first.end, notes, warnings)


def _read(data: bytes, start: int, delimiter: str, has_header: bool) -> _Candidate:
    dialect = CsvDialect(delimiter)
    candidate = _Candidate(data, start, dialect, has_header)
    if delimiter in "\t " or not candidate.table:
        return candidate
    top = data[candidate.table[0].start : candidate.table[0].end].rstrip()
    unquoted = re.sub(rb'"[^"]*"', b"q", top)
    spaced = re.findall(rb"%b( ?)(?=.)" % re.escape(delimiter.encode()), unquoted)
    if spaced and all(spaced):
        return _Candidate(data, start, replace(dialect, spaced=True), has_header)
    return candidate


def _best(candidates: Sequence[_Candidate], usual: str) -> tuple[_Candidate, list[str]]:
    """Return the candidate that most rows agree with, and the delimiters that do as well."""
    fallback = next(candidate for candidate in candidates if candidate.dialect.delimiter == usual)
    possible = [candidate for candidate in candidates if candidate.is_possible] or [fallback]
    top = max(candidate.score for candidate in possible)
    tied = [candidate for candidate in possible if candidate.score == top]
    if tied[0].dialect.delimiter == "\t":
        return tied[0], []  # Tabs are hardly ever part of a cell.
    best = max(tied, key=lambda candidate: candidate.width)
    return best, [candidate.dialect.delimiter for candidate in tied if candidate is not best]


def _lines(data: bytes, start: int, dialect: CsvDialect) -> Iterator[_Line]:
    before, at, seen = count_lines(data[:start]), start, 0
    for count, row in enumerate(dialect.rows(data[start:], MAX_COLUMNS)):
        end = start + row.end
        if row.cells is None and count and dialect.is_unfinished(data, at, len(data)):
            return
        line = _Line(_cells_or_words(row, data[at:end], dialect), at, end, before + row.line + 1)
        if line.filled:
            yield line
        at, seen = end, seen + len(line.cells)
        if count > _MOST_LINES or (count > 3 and seen > _MOST_CELLS) or (count > 30 and end > MiB):
            return


def _cells_or_words(row: RawRow, text: bytes, dialect: CsvDialect) -> list[bytes]:
    return row.cells or text.rstrip(b"\r\n").split(dialect.delimiter.encode(), MAX_COLUMNS)


def _names(candidate: _Candidate) -> list[str]:
    """Return the header's names, made to match rows that all end in one more or less delimiter."""
    header, *rows = candidate.table
    names = [cell.decode(errors="replace").strip() for cell in header.cells]
    widths = {len(row.cells) for row in rows}
    if widths == {len(names) + 1} and not any(row.cells[-1].strip() for row in rows):
        return [*names, ""]
    return names[:-1] if widths == {len(names) - 1} and not names[-1] else names


def _one_column_warnings(candidate: _Candidate, url: str) -> Iterator[str]:
    cells = [line.cells[0] for line in candidate.table if len(line.cells) == 1]
    for other in _RARE_DELIMITERS if len(cells) == len(candidate.table) > 1 else "":
        counts = {len(list(filter(None, cell.split(other.encode())))) for cell in cells}
        if len(counts) == 1 and counts != {1}:
            yield (
                f"{url} was read as one column, though {other!r} would part each of its first "
                "rows alike. If that is meant, pass it as --delimiter."
            )


def _header_warnings(candidate: _Candidate, url: str) -> Iterator[str]:
    header = candidate.table[0]
    if header.numbers:
        shown = b", ".join(header.cells[:4]).decode(errors="replace")
        yield (
            f"{url}, line {header.number} looks like data ({shown:.60}), and was taken as the "
            "header. If the file has none, pass --no-header."
        )
    below = candidate.table[:2][-1]
    pairs = zip(header.cells[1:], below.cells[1:], strict=False)
    if not below.numbers and any(cell.strip() and not name.strip() for name, cell in pairs):
        yield (
            f"{url}, line {header.number} was taken as the header, though it leaves columns "
            "unnamed. If the next line has their names, remove this one."
        )
    above = candidate.lines[: candidate.titles]
    close = above and above[-1].number + 1 == header.number and not above[-1].is_comment
    if close and (header.numbers or not any(line.numbers for line in candidate.table)):
        yield (
            f"{url}, line {above[-1].number} was taken as a title, and line {header.number} as the "
            "header. If the file has a single column, pass a --delimiter that it does not hold."
        )
