"""The result of the first pass over a table file, from which the second pass reads its rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardkit.errors import InputError
from shardkit.format.rows_schema import ValueType
from shardkit.sources.compressed import Advance
from shardkit.sources.inputs import InputFile
from shardkit.sources.protocols import WholeInputError
from shardkit.sources.table.numbers import POINT
from shardkit.sources.table.options import distinct

MAX_CATEGORIES = 4_000_000
"""The limit for all columns together."""


@dataclass(frozen=True, slots=True)
class ColumnInfo:
    """What one column of one file holds."""

    type: ValueType
    nulls: bool
    range: tuple[int, int] | None = None
    """The least and greatest value, if all are integers."""
    from_text: bool = False
    """Whether it comes from a text file, so that `type` was inferred."""
    mark: str = POINT
    """The decimal mark."""
    misfits: bool = False
    """Whether some cell is neither missing nor a number."""
    why_text: str = ""
    """Names the first cell that made the column text."""
    surprising: bool = False
    """Whether the user probably expects numbers all the same."""
    guess: str = ""
    """Says how numbers were read that could be read otherwise."""


class RowCells(NamedTuple):
    """Some rows of a file."""

    columns: dict[str, pa.Array]
    numbers: NDArray[np.int64]
    """The rows' numbers within their file."""
    place: Callable[[int], str]
    """Names the file and the line of one of these rows."""


class Section(NamedTuple):
    """Chunks or row groups that can be read without the rest of their file."""

    chunks: range
    stored_bytes: int


class Vocabularies(dict[str, set[str]]):
    """The distinct values of the categorical columns, as text."""

    def add(self, name: str, words: Iterable[str]) -> None:
        self.setdefault(name, set()).update(words)
        if sum(map(len, self.values())) > MAX_CATEGORIES:
            largest = max(self, key=lambda each: len(self[each]))
            raise WholeInputError(
                f"The --categorical columns have more than {MAX_CATEGORIES:,} distinct values, "
                f"which is the limit. Leave out {largest!r}, which has the most."
            )


class TableFile(ABC):
    """A surveyed file. It holds no rows, and can be sent to another machine."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self.names: list[str] = []
        """The names of all its columns, made distinct."""
        self.columns: dict[str, ColumnInfo] = {}
        """The columns that the options keep."""
        self.rows = 0
        """Counts bad rows too, since they keep their numbers."""
        self.sections: list[Section] = []
        self.vocabularies = Vocabularies()
        self.bad: list[str] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []

    @abstractmethod
    def read(self, section: Section, advance: Advance) -> Iterator[Callable[[], RowCells]]:
        """Yield calls that parse what was read. They can run on other threads."""

    def _set_names(self, original: Sequence[str]) -> None:
        self.names = distinct(original)
        pairs = zip(original, self.names, strict=True)
        if renamed := [(old, new) for old, new in pairs if old and old != new]:
            self.warnings.append(
                f"{self.file.url} has column names that repeat or are reserved. They got a "
                f"number: {renamed[0][0]!r} is {renamed[0][1]!r}."
            )

    def _changed(self) -> InputError:
        return InputError(f"{self.file.url} changed while it was being packed. Run pack again.")


def joined_range(ranges: Iterable[tuple[int, int] | None]) -> tuple[int, int] | None:
    """Return the bounds on all the ranges that there are."""
    ends = [end for each in ranges if each for end in each]
    return (min(ends), max(ends)) if ends else None


def shown(value: object) -> str:
    """Return a cell's value for a message."""
    text = repr(value)
    return text if len(text) <= 48 else f"{text[:45]}..."
