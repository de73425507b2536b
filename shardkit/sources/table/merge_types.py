"""One type for each column, from what all the files hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.errors import InputError
from shardkit.format.rows_schema import FLOATS, INTEGERS, ValueType, holds
from shardkit.format.rows_values import split_type
from shardkit.sources.inputs import first_few
from shardkit.sources.table.arrow_types import NO_VALUES, TEXT, type_name
from shardkit.sources.table.numbers import EXACT_IN_FLOAT
from shardkit.sources.table.survey import ColumnInfo, TableFile, joined_range

_UNITS = ("s", "ms", "us", "ns")


@dataclass(frozen=True, slots=True)
class MergedColumn:
    """A column in each file, by the file's URL."""

    name: str
    parts: Mapping[str, ColumnInfo]

    @property
    def filled(self) -> dict[str, ColumnInfo]:
        return {url: part for url, part in self.parts.items() if part.type != NO_VALUES}

    @property
    def range(self) -> tuple[int, int] | None:
        """Bounds on its values, if all are known to be integers."""
        parts = self.filled.values()
        known = all(part.range or part.type in INTEGERS for part in parts)
        return joined_range(part.range for part in parts) if known else None

    def has_nulls(self, type: ValueType) -> bool:
        if type == TEXT:
            return any(part.nulls and not part.from_text for part in self.parts.values())
        # Parquet's text can say `NA`, and was not searched for it.
        parsed = any(part.type == TEXT and not part.from_text for part in self.parts.values())
        return parsed or any(part.nulls for part in self.parts.values())

    def natural_type(self) -> ValueType:
        """Return the type that holds every value. Cells of text files can always stay text."""
        filled = self.filled
        types = [part.type for part in filled.values()]
        if not types:
            return TEXT if any(part.from_text for part in self.parts.values()) else NO_VALUES
        if common := common_type(types, [part.range for part in filled.values()]):
            return common
        if all(part.from_text or part.type == TEXT for part in filled.values()):
            return TEXT
        is_nested = any(isinstance(type, dict) for type in types)
        remedy = "Save the files with one type" if is_nested else "Choose one type with --dtype"
        raise InputError(f"{self._disagreement()}. {remedy}, or leave it out with --columns.")

    def why_text(self) -> str:
        """Say why the column is text, if it is and the user might expect otherwise."""
        parts = self.filled.values()
        if surprise := next((part.why_text for part in parts if part.surprising), ""):
            return surprise
        if all(part.type == TEXT for part in parts):
            return ""
        reasons = [part.why_text for part in parts if part.misfits]
        mixed = not any(part.why_text for part in parts)
        return reasons[0] if reasons else self._disagreement() if mixed else ""

    def _disagreement(self) -> str:
        first_of = {type_name(part.type): url for url, part in reversed(self.filled.items())}
        listed = " and ".join(f"{type} in {url}" for type, url in reversed(first_of.items()))
        return f"The column {self.name!r} is {listed}"


def common_type(
    types: Sequence[ValueType], ranges: Sequence[tuple[int, int] | None]
) -> ValueType | None:
    """Return a type that holds the values of all these, with integers within `ranges`."""
    if all(type == types[0] for type in types):
        return types[0]
    if any(isinstance(type, dict) for type in types):
        return _common_nested_type(types)
    low, high = joined_range(ranges) or (0, 0)
    if all(type in (*INTEGERS, *FLOATS) for type in types):
        promoted = np.result_type(*set(map(str, types))).name
        if any(type in FLOATS for type in types):
            return promoted if max(-low, high) <= EXACT_IN_FLOAT else None
        candidates = [promoted] if promoted in INTEGERS else ["int64", "uint64"]
        return next((name for name in candidates if holds(name, low, high)), None)
    split = [split_type(str(type)) for type in types]
    kinds = {(family, *arguments[1:]) for family, arguments in split}
    if len(kinds) == 1 and split[0][0] in ("timestamp", "time", "duration"):
        return max(types, key=lambda type: _UNITS.index(split_type(str(type))[1][0]))
    return None


def _common_nested_type(types: Sequence[ValueType]) -> ValueType | None:
    """Match the members of structs by name. A list that is always empty fits any other."""
    nested = [type for type in types if isinstance(type, dict)]
    kind = next(iter(nested[0]))
    if len(nested) < len(types) or any(kind not in type for type in nested):
        return None
    members: list[dict[Any, ValueType]] = [
        dict(inner if kind == "struct" else enumerate(inner if kind == "map" else [inner]))
        for inner in (type[kind] for type in nested)
    ]
    if any(each.keys() != members[0].keys() for each in members):
        return None
    common = {}
    for name in members[0]:
        filled = [each[name] for each in members if each[name] != NO_VALUES]
        common[name] = common_type(filled or [NO_VALUES], [])
    if None in common.values():
        return None
    if kind == "struct":
        return {kind: [list(pair) for pair in common.items()]}
    return {kind: list(common.values()) if kind == "map" else common[0]}


def join(tables: Sequence[TableFile]) -> dict[str, MergedColumn]:
    """Match the files' columns by name, in the order of the first file."""
    first = tables[0]
    for table in tables[1:]:
        if problem := difference(list(first.columns), list(table.columns)):
            raise InputError(
                f"{table.file.url} {problem}, unlike {first.file.url}. Choose the columns that "
                "all files have with --columns, or pack the files apart."
            )
    return {
        name: MergedColumn(name, {table.file.url: table.columns[name] for table in tables})
        for name in first.columns
    }


def difference(expected: Sequence[str], found: Sequence[str]) -> str:
    """Say how two sets of columns differ, if they do."""
    in_both = set(expected) & set(found)
    sides = {"lacks": expected, "has": found}
    odd = {verb: [name for name in names if name not in in_both] for verb, names in sides.items()}
    return " and ".join(
        f"{verb} the column{'s' * (len(names) > 1)} {first_few(map(repr, names))}"
        for verb, names in odd.items()
        if names
    )
