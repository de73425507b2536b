"""The delimiter and the header of a text table, with a warning for each guess."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardkit.errors import InputError
from shardkit.sources.table.dialect import CsvDialect
from shardkit.sources.table.encoding import is_utf8
from shardkit.sources.table.first_rows import FirstRows, best_delimiter, first_rows
from shardkit.sources.table.options import MAX_COLUMNS
from shardkit.units import plural

DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}

_SUFFIX_DELIMITERS = {".tsv": "\t", ".tab": "\t", ".psv": "|"}
_CANDIDATES, _RARE_DELIMITERS = "\t;,|", " :^~\x01"
_NAMED_DELIMITER = re.compile(rb'"?sep=([^\w"])"?[,;\t]*[\r\n]', re.IGNORECASE)
_MOST_SILENT_TITLES = 5
_ROW_NAMES = (
    ". Each row has one more cell than the header, as when R writes row names: add a name for "
    "them at the start of the header, or write the file with row.names=FALSE"
)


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
    hint: str = ""
    """The likely cause, if rows do not fit the header."""


def find_header(data: bytes, start: int, url: str, given: str | None, has_header: bool) -> Header:
    """Read the top of a file, which `data` holds in whole rows from `start` on."""
    if named := _NAMED_DELIMITER.match(data, start):
        given, start = given or named[1].decode(errors="replace"), named.end()
    name = url.rpartition("/")[2].lower() + "."
    usual = next((each for end, each in _SUFFIX_DELIMITERS.items() if end + "." in name), ",")
    candidates = [first_rows(data, start, each, has_header) for each in given or _CANDIDATES]
    candidate, rivals = best_delimiter(candidates, given or usual)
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
    if candidate.above:
        notes.append(f"{plural(len(candidate.above), 'line')} above the table, left out")
    warnings += _left_out_warnings(candidate, url)
    if not has_header:
        names = [f"c{n}" for n in range(len(first.cells))]
        return Header(candidate.dialect, names, (), first.start, notes, warnings)
    if not is_utf8(b" ".join(first.cells)):
        raise InputError(
            f"{url}, line {first.number} is not in the encoding that the file is read in. Name "
            "that with --encoding, or mend the line."
        )
    warnings += _header_warnings(candidate, url)
    hint = ""
    if candidate.has_row_names:
        hint = _ROW_NAMES
    elif candidate.width == 1 and first_rows(data, start, " ", has_header).has_row_names:
        hint = f". If spaces part the cells, pass --delimiter space{_ROW_NAMES}"
    names = _names(candidate)
    return Header(candidate.dialect, names, first.cells, first.end, notes, warnings, hint)


def _names(candidate: FirstRows) -> list[str]:
    """Return the header's names, made to match rows that all end in one more or less delimiter."""
    header, *rows = candidate.table
    names = [cell.decode().strip() for cell in header.cells]
    widths = {len(row.cells) for row in rows}
    if widths == {len(names) + 1} and not any(row.cells[-1].strip() for row in rows):
        return [*names, ""]
    return names[:-1] if widths == {len(names) - 1} and not names[-1] else names


def _one_column_warnings(candidate: FirstRows, url: str) -> Iterator[str]:
    cells = [line.cells[0] for line in candidate.table if len(line.cells) == 1]
    for other in _RARE_DELIMITERS if len(cells) == len(candidate.table) > 1 else "":
        counts = {len(list(filter(None, cell.split(other.encode())))) for cell in cells}
        if len(counts) == 1 and counts != {1}:
            yield (
                f"{url} was read as one column, though {other!r} would part each of its first "
                "rows alike. If that is meant, pass it as --delimiter."
            )


def _left_out_warnings(candidate: FirstRows, url: str) -> Iterator[str]:
    """Warn of lines above the table that may be more than titles and comments."""
    titles = [line for line in candidate.above if not line.is_comment]
    rows = [x for x in titles if not x.reads_as_prose and (x.numbers or len(x.filled) > 1)]
    # Names of groups of columns leave gaps, which a row of words does not.
    full = [x for x in rows if len(x.filled) > 1 and (x.numbers or x.filled == x.cells)]
    is_data = len(rows) > 1 or bool(full)
    if is_data or len(titles) > _MOST_SILENT_TITLES:
        yield (
            f"{url}: {plural(len(titles), 'line')} above line {candidate.table[0].number} "
            "looked like titles and were left out. If they hold data, move them to a file of "
            "their own."
        )
    if candidate.may_be_header:
        yield (
            f"{url}, line {candidate.above[-1].number} was left out as a comment, though it has as "
            "many cells as the table. If it is the header, put its first name in quotes."
        )


def _header_warnings(candidate: FirstRows, url: str) -> Iterator[str]:
    header = candidate.table[0]
    if header.numbers:
        shown = b", ".join(header.cells[:4]).decode(errors="replace")
        yield (
            f"{url}, line {header.number} looks like data ({shown:.60}), and was taken as the "
            "header. If the file has none, pass --no-header."
        )
    if header.has_hash and header.cells[0].strip() != b"#":
        yield (
            f"{url}, line {header.number} starts with # and was taken as the header. If it is a "
            "comment, remove it; if not, put its first name in quotes."
        )
    below = candidate.table[:2][-1]
    pairs = zip(header.cells[1:], below.cells[1:], strict=False)
    if not below.numbers and any(cell.strip() and not name.strip() for name, cell in pairs):
        yield (
            f"{url}, line {header.number} was taken as the header, though it leaves columns "
            "unnamed. If the next line has their names, remove this one."
        )
    above = candidate.above
    close = above and above[-1].number + 1 == header.number and not above[-1].is_comment
    if close and (header.numbers or not any(line.numbers for line in candidate.table)):
        yield (
            f"{url}, line {above[-1].number} was taken as a title, and line {header.number} as the "
            "header. If the file has a single column, pass a --delimiter that it does not hold."
        )
