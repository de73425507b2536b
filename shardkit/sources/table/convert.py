"""A column's values in the type that the schema gives them, and those that do not fit it."""

from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardkit.format.rows_arrays import Array
from shardkit.format.rows_schema import FLOATS, INTEGERS, NUMERIC, holds
from shardkit.sources.table import numbers
from shardkit.sources.table.numbers import EXACT_IN_FLOAT, Mask, Numerals, mask
from shardkit.sources.table.survey import ColumnInfo


class NumericColumn(NamedTuple):
    """`values` are zero where they are null or bad."""

    values: Array
    null: Mask
    bad: Mask


def as_numbers(values: pa.Array, column: ColumnInfo, type: str) -> NumericColumn:
    """Convert to `type`. Floats may be rounded; other values are kept exactly or marked as bad."""
    if not column.from_text and column.type in NUMERIC:
        return _cast(_from_arrow(values), type)
    cells = values.cast(pa.string())
    if column.type == "bool" or type == "bool":
        return _cast(_from_words(cells, column), type)
    found = numbers.numerals(cells, column.mark)
    if type in FLOATS and column.type not in INTEGERS:
        return _cast(_floats(found), type)
    return _cast(_integers(found, type), type)


def _from_arrow(values: pa.Array, bad: Mask | None = None) -> NumericColumn:
    bad = np.zeros(len(values), bool) if bad is None else bad
    if not values.null_count:
        return NumericColumn(
            values.to_numpy(zero_copy_only=False), np.zeros(len(values), bool), bad
        )
    null = mask(values.is_null())
    present = values.drop_null().to_numpy(zero_copy_only=False)
    filled = np.zeros(len(values), present.dtype)
    filled[~null] = present
    return NumericColumn(filled, null & ~bad, bad)


def _from_words(cells: pa.Array, column: ColumnInfo) -> NumericColumn:
    words = _from_arrow(numbers.booleans(cells))
    if not words.null.any():
        return words
    others = _floats(numbers.numerals(numbers.without(cells, ~words.null), column.mark))
    return NumericColumn(others.values + words.values, others.null & words.null, others.bad)


def _floats(found: Numerals) -> NumericColumn:
    values, null, bad = _from_arrow(found.floats, found.misfits)
    if (infinite := np.isinf(values)).any():
        bad = bad | (infinite & ~numbers.matching(found.text, "[nN]"))
    return NumericColumn(values, null, bad)


def _integers(found: Numerals, type: str) -> NumericColumn:
    floats = _floats(found)
    large = np.isfinite(floats.values) & (np.abs(floats.values) >= EXACT_IN_FLOAT)
    if not large.any():
        return _cast(floats, "int64")
    if (exact := numbers.exact_integers(found.text)) is not None:
        return _from_arrow(exact, found.misfits)
    widest = "uint64" if type.startswith("u") else "int64"
    values, null, bad = _cast(floats._replace(values=np.where(large, 0, floats.values)), widest)
    for row in np.flatnonzero(large).tolist():
        number = Decimal(found.text[row].as_py())
        if number == int(number) and holds(widest, int(number), int(number)):
            values[row] = int(number)
        else:
            bad[row] = True
    return NumericColumn(values, null, bad)


def _cast(source: NumericColumn, type: str) -> NumericColumn:
    values = source.values
    if values.dtype == type:
        return source
    with np.errstate(all="ignore"):
        result = values.astype(type)
        if values.dtype.kind == "f" and type in FLOATS:
            lost = np.isinf(result) & ~np.isinf(values)
        else:
            # Either comparison alone misses something: one a wrapped sign, the other a lost digit.
            lost = (result != values) | (result.astype(values.dtype) != values)
            lost |= _saturated(values, result)
    result[lost] = 0
    return NumericColumn(result, source.null, source.bad | lost)


def _saturated(values: Array, result: Array) -> Mask | bool:
    """Where a float lies just past an integer type, which some processors cast to its top value."""
    floats, integers = (values, result) if values.dtype.kind == "f" else (result, values)
    if floats.dtype.kind != "f" or integers.dtype.kind not in "iu":
        return False
    past: Mask = floats.astype(np.float64) >= float(np.iinfo(integers.dtype).max + 1)
    return past
