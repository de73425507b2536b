"""The type of each column of a text file, from the statistics of all of them.

Where a number could be misread, the column stays text as it was typed, and the user is told.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from shardkit.format.rows_schema import holds
from shardkit.sources.table.arrow_types import NO_VALUES, TEXT
from shardkit.sources.table.column_stats import Anomaly, ColumnStats, NumberStats
from shardkit.sources.table.numbers import COMMA, OTHER_MARK, POINT
from shardkit.sources.table.survey import ColumnInfo, shown

_REASONS: dict[Anomaly, str] = {
    "misfit": "which is no number",
    "leading zero": "which has a leading zero",
    "plus": "whose plus sign would be lost",
    "huge": "which no type holds exactly together with the other numbers",
    "overflow": "which is too large for a float",
    "grouped": "whose marks could part thousands, decimals or the items of a list",
    "comma": "whose comma could mark decimals or part the items of a list",
}
_USUAL_IN_TEXT = ("leading zero", "plus")


def infer_columns(
    stats: Mapping[str, ColumnStats], url: str, delimiter: str
) -> dict[str, ColumnInfo]:
    evident = {
        mark
        for column in stats.values()
        for mark, reading in column.readings.items()
        if reading.fits and "decimal mark" in reading.traits and not _fits_both(column)
    }
    file = _TypeInference(url, delimiter, frozenset(evident))
    return {name: file.column(name, column) for name, column in stats.items()}


def _fits_both(column: ColumnStats) -> bool:
    return all(reading.fits for reading in column.readings.values())


@dataclass(frozen=True, slots=True)
class _TypeInference:
    url: str
    delimiter: str
    marks: frozenset[str]
    """The decimal marks of the columns that can be read in only one way."""

    def column(self, name: str, column: ColumnStats) -> ColumnInfo:
        nulls = column.missing > 0
        if column.booleans == column.values:
            return ColumnInfo("bool" if column.values else NO_VALUES, nulls, from_text=True)
        mark = self._mark(column)
        reading = column.readings[mark]
        whole = None if "fraction" in reading.traits else reading.range
        type = _integer_type(whole) if whole else "float64"
        why_text, surprising = "", False
        if anomaly := self._anomaly(reading, mark, type):
            type, why_text = TEXT, f"{self._holds(name, reading, anomaly)}, {_REASONS[anomaly]}"
            mostly_numbers = 2 * max(column.like_numbers, reading.numbers) >= column.values
            surprising = mostly_numbers and not any(o in reading.first for o in _USUAL_IN_TEXT)
        guess = self._guess(name, column, mark)
        misfits = not reading.fits
        return ColumnInfo(type, nulls, whole, True, mark, misfits, why_text, surprising, guess)

    def _mark(self, column: ColumnStats) -> str:
        point, comma = column.readings[POINT], column.readings[COMMA]
        if point.fits != comma.fits:
            return POINT if point.fits else COMMA
        if point.numbers != comma.numbers:
            return POINT if point.numbers > comma.numbers else COMMA
        # What is left is written like 1.234 or like 1,234 throughout, or has no mark at all.
        if "decimal mark" in point.traits:
            return COMMA if self.marks == {COMMA} and self.delimiter == ";" else POINT
        if "decimal mark" not in comma.traits or self.marks == {POINT}:
            return POINT
        return COMMA if self.marks == {COMMA} or self.delimiter == ";" else POINT

    def _anomaly(self, reading: NumberStats, mark: str, type: str) -> Anomaly | None:
        """Return what keeps the column from being read as numbers."""
        decimals = "decimal mark" in reading.traits
        lists = self.delimiter == "," or (self.delimiter != ";" and POINT in self.marks)
        counts: dict[Anomaly, bool] = {
            "misfit": True,
            "leading zero": True,
            "plus": type != "float64" and bool(reading.range and reading.range[0] >= 0),
            "overflow": True,
            "huge": type in ("float64", TEXT),
            "grouped": not decimals and mark not in self.marks,
            "comma": mark == COMMA and lists,
        }
        return next((each for each in counts if counts[each] and each in reading.first), None)

    def _guess(self, name: str, column: ColumnStats, mark: str) -> str:
        reading, other = column.readings[mark], column.readings[OTHER_MARK[mark]]
        if "grouped" in reading.first:
            return f"{self._holds(name, reading, 'grouped')}, read as having thousands marks"
        unsure = self.marks != {mark} and (self.delimiter == ";" or COMMA in self.marks)
        if unsure and other.fits and "grouped" in other.first:
            return f"{self._holds(name, other, 'grouped')}, read as having three decimals"
        if reading.traits == {"fraction"}:
            return f"{self.url}, column {name!r} holds cells like '1e5', read as powers of ten"
        return ""

    def _holds(self, name: str, reading: NumberStats, anomaly: Anomaly) -> str:
        line, text = reading.first[anomaly]
        return f"{self.url}, line {line}, column {name!r} holds {shown(text)}"


def _integer_type(bounds: tuple[int, int]) -> str:
    return next((name for name in ("int64", "uint64") if holds(name, *bounds)), TEXT)
