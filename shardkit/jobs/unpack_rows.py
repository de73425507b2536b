"""A table's rows as Parquet files, which keep each value and each null exactly."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardkit.dataset.records import by_shard, read_batches
from shardkit.dataset.view import View
from shardkit.format.layout import Columns
from shardkit.format.manifest import Manifest
from shardkit.format.rows import Numbers, RowsLayout
from shardkit.format.rows_schema import KEY, Field, Schema
from shardkit.format.rows_values import Restore, restore_all, restorer
from shardkit.jobs.folder import File
from shardkit.sources.table.arrow_types import arrow_type
from shardkit.units import MiB

_FILE_BYTES = 128 * MiB
"""In memory. A larger shard becomes several files."""


def parquet_files(view: View) -> Iterator[tuple[list[File], int]]:
    """Yield a file or more for each shard's share of a view, and how many rows each one has."""
    for number, table in enumerate(_tables(view)):
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd")
        file = File(f"rows-{number:06d}.parquet", "parquet", sink.getvalue().to_pybytes())
        yield [file], len(table)


def _tables(view: View) -> Iterator[pa.Table]:
    converter = _ArrowConverter(view.catalog.manifest)
    for _, positions in by_shard(view):
        tables: list[pa.Table] = []
        for batch in read_batches(View(view.units, positions)):
            if sum(table.nbytes for table in tables) >= _FILE_BYTES:
                yield pa.concat_tables(tables)
                tables = []
            tables.append(converter.table(batch.columns))
        yield pa.concat_tables(tables)


class _ArrowConverter:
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
