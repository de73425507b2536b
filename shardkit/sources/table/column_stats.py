"""Statistics of a text file's column, gathered a chunk at a time, from which its type follows."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit.sources.table import numbers
from shardkit.sources.table.numbers import COMMA, OTHER_MARK, POINT, Mask, Numerals, mask
from shardkit.sources.table.survey import joined_range

Anomaly = Literal["misfit", "leading zero", "plus", "huge", "overflow", "grouped", "comma"]
Trait = Literal["fraction", "decimal mark", "plainly float"]

_PROBED_CELLS = 16
_NO_THOUSANDS_POINT = re.compile(r"\.(?!\d{3}(?!\d))|^-?0\.")
_BEYOND_ANY_INTEGER = 10**30
# Amounts as spreadsheets show them: $5, 12 %, (3.20), 4-, 7 kg.
_DRESSED_NUMBER = (
    r"^\s*[-+\x{2212}(]?[$€£¥]? ?-?\p{Nd}+([., ']\p{Nd}{3})*([.,\x{ff0e}]\p{Nd}+)?"
    r"( ?[-%$€£)]| ?°[CF]?| [\pL/]{1,4})?\s*$"
)


class CellExample(NamedTuple):
    at: int
    """Its row in a chunk; once that is added to a file's statistics, its line."""
    text: str


@dataclass(slots=True)
class NumberStats:
    """What a column's numbers look like, if they are read with one of the decimal marks."""

    numbers: int = 0
    range: tuple[int, int] | None = None
    traits: set[Trait] = field(default_factory=set)
    first: dict[Anomaly, CellExample] = field(default_factory=dict)

    @property
    def fits(self) -> bool:
        return "misfit" not in self.first

    def add(self, other: Self, line_of: Callable[[int], int]) -> None:
        self.numbers += other.numbers
        self.range = joined_range([self.range, other.range])
        self.traits |= other.traits
        for anomaly, cell in other.first.items():
            if anomaly not in self.first:
                self.first[anomaly] = CellExample(line_of(cell.at), cell.text)


@dataclass(slots=True)
class ColumnStats:
    values: int = 0
    """Cells that are not missing."""
    missing: int = 0
    booleans: int = 0
    like_numbers: int = 0
    """Numbers, and cells that a person would take for one."""
    blank: bool = True
    readings: dict[str, NumberStats] = field(
        default_factory=lambda: {POINT: NumberStats(), COMMA: NumberStats()}
    )

    def add(self, other: Self, line_of: Callable[[int], int]) -> None:
        self.values += other.values
        self.missing += other.missing
        self.booleans += other.booleans
        self.like_numbers += other.like_numbers
        self.blank &= other.blank
        for mark, reading in self.readings.items():
            reading.add(other.readings[mark], line_of)


def column_stats(cells: pa.Array) -> ColumnStats:
    found = numbers.numerals(cells, POINT)
    point = _reading(cells, found, POINT)
    misfits = 0 if found.misfits is None else int(found.misfits.sum())
    values = point.numbers + misfits
    blank = not values and not pc.max(pc.binary_length(pc.utf8_trim_whitespace(cells))).as_py()
    result = ColumnStats(values, len(cells) - values, 0, point.numbers, blank)
    result.readings = {POINT: point, COMMA: _comma_reading(cells, point)}
    if found.misfits is not None:
        others = cells.filter(found.misfits)
        result.like_numbers += int(numbers.matching(others, _DRESSED_NUMBER).sum())
        if numbers.booleans(others[:1]).null_count == 0:
            result.booleans = misfits - numbers.booleans(others).null_count
    return result


def _comma_reading(cells: pa.Array, point: NumberStats) -> NumberStats:
    if point.fits:  # Then a few cells nearly always show that the other mark does not.
        for row, cell in enumerate(cells[:_PROBED_CELLS].to_pylist()):
            if _NO_THOUSANDS_POINT.search(cell):
                return NumberStats(first={"misfit": CellExample(row, cell[:100])})
    if not numbers.holds_any(numbers.characters(cells), b".,"):
        return point
    return _reading(cells, numbers.numerals(cells, COMMA), COMMA)


def _reading(cells: pa.Array, found: Numerals, mark: str) -> NumberStats:
    text = found.text
    reading = NumberStats(len(text) - text.null_count)
    places: dict[Anomaly, Mask | None] = {"misfit": found.misfits}
    if reading.numbers:
        characters = numbers.characters(text)
        as_typed = characters if text is cells else numbers.characters(cells)
        signs: dict[Trait, bytes] = {
            "fraction": b".eEnN",
            "decimal mark": b".",
            "plainly float": b".+-nN",
        }
        reading.traits = {trait for trait in signs if numbers.holds_any(characters, signs[trait])}
        places |= {"leading zero": numbers.has_leading_zero(text), **_sizes(found, reading)}
        if "fraction" not in reading.traits and b"+" in characters:
            places["plus"] = numbers.matching(text, r"^\+")
        marks: dict[Anomaly, str] = {"comma": COMMA, "grouped": OTHER_MARK[mark]}
        for anomaly, sign in marks.items():
            if sign.encode() in as_typed:
                places[anomaly] = numbers.matching(cells, f"[{sign}]") & mask(text.is_valid())
    for anomaly, where in places.items():
        if where is not None and where.any():
            reading.first[anomaly] = _first(cells, where)
    return reading


def _sizes(found: Numerals, reading: NumberStats) -> dict[Anomaly, Mask]:
    """Set the range of whole numbers, and find the cells that a float would not hold."""
    values = found.floats.to_numpy(zero_copy_only=False)
    large = np.abs(values) >= numbers.EXACT_IN_FLOAT
    whole = "fraction" not in reading.traits
    if not large.any():
        reading.range = (int(np.nanmin(values)), int(np.nanmax(values))) if whole else None
        return {}
    if whole:
        reading.range = _exact_range(found.text)
    at_limit = numbers.matching(found.text, f"^[+-]?{numbers.EXACT_IN_FLOAT}$")
    return {
        "huge": large & ~at_limit & numbers.matching(found.text, numbers.WHOLE),
        "overflow": np.isinf(values) & ~numbers.matching(found.text, "[nN]"),
    }


def _exact_range(text: pa.Array) -> tuple[int, int]:
    if (integers := numbers.exact_integers(text)) is None:
        return -_BEYOND_ANY_INTEGER, _BEYOND_ANY_INTEGER
    low, high = pc.min_max(integers).as_py().values()
    return low, high


def _first(cells: pa.Array, where: Mask) -> CellExample:
    row = int(where.argmax())
    return CellExample(row, cells[row].as_py()[:100])
