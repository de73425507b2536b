"""A table's rows as Parquet files, which keep each value and each null exactly."""

from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardkit.format.layout import Columns
from shardkit.format.manifest import Manifest
from shardkit.format.rows import Numbers, RowsLayout
from shardkit.format.rows_schema import KEY, Field, Schema
from shardkit.format.rows_values import Restore, restore_all, restorer
from shardkit.jobs.blocks import read_in_order
from shardkit.jobs.folder import File
from shardkit.shards.reader import ShardReader
from shardkit.sources.table.arrow_types import arrow_type
from shardkit.units import MiB

_FILE_BYTES = 128 * MiB
"""In memory. A larger shard becomes several files."""


class ParquetFiles:
    """Stacks come apart into their columns, and codes become the values that they stand for."""

    def __init__(self, manifest: Manifest) -> None:
        self._layout = RowsLayout(Schema.from_json(manifest.schema))
        vocabularies = manifest.source.get("vocabularies", {})
        self._vocabularies = {name: _typed(values) for name, values in vocabularies.items()}
        self._written = 0

    def of(self, shard: ShardReader, positions: Collection[int]) -> Iterator[tuple[File, int]]:
        """Yield files that hold the rows at `positions`, and how many rows each one has."""
        blocks = shard.blocks
        every = len(positions) == blocks.starts[-1]
        numbers: Sequence[int] = range(len(blocks))
        if not every:
            numbers = sorted({blocks.block_of(position) for position in positions})

        def decode(number: int, raw: memoryview) -> pa.Table:
            held = range(*blocks.starts[number : number + 2].tolist())
            columns = self._layout.decode(raw, len(held))
            wanted = slice(None) if every else np.array([at in positions for at in held])
            return self._table([column[wanted] for column in columns])

        tables, size = [], 0
        for done, table in enumerate(read_in_order(shard, numbers, decode), 1):
            tables.append(table)
            size += table.nbytes
            if size >= _FILE_BYTES or done == len(numbers):
                yield self._file(pa.concat_tables(tables)), sum(map(len, tables))
                tables, size = [], 0

    def _file(self, table: pa.Table) -> File:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd")
        self._written += 1
        name = f"rows-{self._written - 1:06d}.parquet"
        return File(name, "parquet", sink.getvalue().to_pybytes())

    def _table(self, columns: Columns) -> pa.Table:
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
