"""A table's rows as Parquet files, which keep each value and each null exactly."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from shardkit.dataset.records import by_shard, read_batches
from shardkit.dataset.view import View
from shardkit.jobs.folder import File
from shardkit.sources.table.arrow_rows import ArrowConverter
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
    converter = ArrowConverter(view.catalog.manifest)
    for _, positions in by_shard(view):
        tables: list[pa.Table] = []
        for batch in read_batches(View(view.units, positions)):
            if sum(table.nbytes for table in tables) >= _FILE_BYTES:
                yield pa.concat_tables(tables)
                tables = []
            tables.append(converter.table(batch.columns))
        yield pa.concat_tables(tables)
