"""A packed table's rows in Arrow, with each value and each null exactly."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from shardkit.format.layout import Columns
from shardkit.format.manifest import Manifest
from shardkit.format.rows import Numbers, RowsLayout
from shardkit.format.rows_schema import KEY, Field, Schema
from shardkit.format.rows_values import Restore, restore_all, restorer
from shardkit.sources.table.arrow_types import arrow_type


class ArrowConverter:
    """Stacks come apart into their columns, and codes become the values that they stand for."""

    def __init__(self, manifest: Manifest) -> None:
        self._layout = RowsLayout(Schema.from_json(manifest.schema))
        vocabularies = manifest.source.get("vocabularies", {})
        self._vocabularies = {name: _typed(values) for name, values in vocabularies.items()}

    def table(self, columns: Columns) -> pa.Table:
        arrays = {KEY: pa.array(self._layout.keys(columns), pa.string())}
        for field, found in self._layout.fields(columns):
            if isinstance(found, Numbers):
                arrays.update(self._numeric(field, found))
            else:
                values = restore_all(restorer(field.type, _leaf), found)
                arrays[field.name] = pa.array(values, arrow_type(field.type))
        return pa.table(arrays)

    def _numeric(self, field: Field, numbers: Numbers) -> Iterator[tuple[str, pa.Array]]:
        values, null = numbers
        for at, name in enumerate(field.columns):
            part: Any = np.s_[:, at] if field.stack else np.s_[:]
            array = pa.array(values[part], mask=None if null is None else null[part])
            if name in self._vocabularies:
                array = self._vocabularies[name].take(array.cast(pa.int64()))
            yield name, array


def _leaf(type: str) -> Restore | None:
    """pyarrow takes times as the integers that they are stored as, which loses nothing."""
    return Decimal if type.startswith("decimal") else np.float16 if type == "float16" else None


def _typed(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except OverflowError:
        return pa.array(values, pa.uint64())
