"""Parquet files, read a few megabytes at a time however large their row groups are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardkit.errors import InputError
from shardkit.format.rows_schema import INTEGERS
from shardkit.sources.compressed import Advance
from shardkit.sources.inputs import InputFile
from shardkit.sources.table.arrow_extensions import (
    lost_types,
    plain_type,
    plain_values,
    range_indexes,
)
from shardkit.sources.table.arrow_types import TEXT, UnsupportedType, packed, type_name, value_type
from shardkit.sources.table.options import MAX_COLUMNS, TableOptions, matches
from shardkit.sources.table.survey import ColumnInfo, RowCells, Section, TableFile, joined_range
from shardkit.units import KiB, MiB

_BATCH_BYTES = 4 * MiB
_MOST_BATCH_ROWS, _PROBED_ROWS = 65_536, 64
_MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetTable(TableFile):
    def survey(self, options: TableOptions, advance: Advance) -> None:
        self._int96_unit = self._safe_int96_unit()
        with self._open() as parquet:
            self._read_footer(parquet, options)
            categorical = matches(options.categorical, list(self.columns))
            finer, rows = set(), 0
            for section in self.sections:
                for columns in self._batches(parquet, section):
                    rows += len(next(iter(columns.values())))
                    for name, values in columns.items():
                        self._measure(name, values, name in categorical)
                        finer |= {name} if _needs_nanoseconds(values) else set()
                advance(section.stored_bytes)
        if self.columns and rows != self.rows:
            raise InputError(
                f"{self.file.url} is damaged: it holds {rows:,} rows, and lists {self.rows:,}."
            )
        # pandas and Spark write nanoseconds by habit, and Python's datetime has no room for them.
        for name, column in self.columns.items():
            if isinstance(column.type, str) and name not in finer:
                self.columns[name] = replace(column, type=column.type.replace("[ns", "[us"))

    def read(self, section: Section, advance: Advance) -> Iterator[Callable[[], RowCells]]:
        row = self._first_rows[section.chunks.start]
        with self._open() as parquet:
            for columns in self._batches(parquet, section):
                count = len(next(iter(columns.values())))
                yield partial(
                    RowCells, columns, np.arange(row, row + count), partial(self._place, row)
                )
                row += count
        if row != self._first_rows[section.chunks.stop]:
            raise self._changed()
        advance(section.stored_bytes)

    def _place(self, first: int, row: int) -> str:
        return f"{self.file.url}, row {first + row + 1}"

    def _open(self, int96_unit: str | None = None) -> AbstractContextManager[pq.ParquetFile]:
        return open_parquet(self.file, int96_unit or self._int96_unit)

    def _safe_int96_unit(self) -> str:
        """Return `us` if an old-style timestamp would wrap around as nanoseconds, as 9999 does."""
        with self._open("ns") as fine, self._open("us") as coarse:
            leaves = [n for n, leaf in enumerate(fine.schema) if leaf.physical_type == "INT96"]
            groups = range(fine.num_row_groups)
            for leaf in leaves:
                both = [f.reader.iter_batches(8192, groups, [leaf], False) for f in (fine, coarse)]
                for batches in zip(*both, strict=True):
                    nanoseconds, microseconds = (_leaf_integers(batch[0]) for batch in batches)
                    if (np.abs(nanoseconds // 1000 - microseconds) > 1).any():
                        return "us"
        return "ns"

    def _read_footer(self, parquet: pq.ParquetFile, options: TableOptions) -> None:
        schema = parquet.schema_arrow
        if len(schema) > MAX_COLUMNS:
            raise InputError(f"{self.file.url} has more columns than the limit of {MAX_COLUMNS:,}.")
        groups = [parquet.metadata.row_group(n) for n in range(parquet.num_row_groups)]
        self._first_rows = list(accumulate((group.num_rows for group in groups), initial=0))
        self.rows = self._first_rows[-1]
        partitions = {k: v for k, v in _partitions(self.file.name) if k not in schema.names}
        indexes = {
            name: index
            for name, index in range_indexes(schema, self.rows).items()
            if name not in (*schema.names, *partitions) and options.may_add(name)
        }
        self._set_names([*schema.names, *partitions, *indexes])
        wanted = set(options.wanted(self.names))
        self._stored = {n: at for at, n in enumerate(self.names[: len(schema)]) if n in wanted}
        self._constants = {name: value for name, value in partitions.items() if name in wanted}
        self._indexes = {name: index for name, index in indexes.items() if name in wanted}
        self.columns = {name: self._column(name, schema[at]) for name, at in self._stored.items()}
        self.columns |= dict.fromkeys(self._indexes, ColumnInfo("int64", nulls=False))
        self.notes += [f"the column {name!r} in pandas's index" for name in self._indexes]
        self.columns |= dict.fromkeys(self._constants, ColumnInfo(TEXT, nulls=False))
        self.notes += [f"the column {name!r} in the folder's name" for name in self._constants]
        self.sections = list(_sections(groups, self.file.size())) if self.columns else []

    def _column(self, name: str, field: pa.Field) -> ColumnInfo:
        place = f"{self.file.url}, column {name!r}"
        try:
            type = value_type(plain_type(field.type))
        except UnsupportedType as error:
            raise InputError(f"{place} {error}. Leave it out with --columns.") from None
        if lost := next(lost_types(field), None):
            self.warnings.append(
                f"{place} has the type {lost}, of which only the stored {type_name(type)} is kept. "
                "Convert it to a plain type first, or leave it out with --columns."
            )
        return ColumnInfo(type, nulls=False)

    def _batches(self, parquet: pq.ParquetFile, section: Section) -> Iterator[dict[str, pa.Array]]:
        names = parquet.schema_arrow.names
        chosen = [names[at] for at in self._stored.values()]
        # pyarrow picks columns by name, and takes a dot for a step into a struct.
        by_name = len(set(names)) == len(names) and not any("." in name for name in names)
        read = partial(
            parquet.iter_batches,
            row_groups=section.chunks,
            columns=chosen if by_name and chosen else None,
            use_threads=False,
        )
        row = self._first_rows[section.chunks.start]
        for batch in read(_batch_rows(parquet, section, next(read(_PROBED_ROWS), None))):
            columns = {
                name: batch[names[at] if by_name else at] for name, at in self._stored.items()
            }
            for name, value in self._constants.items():
                columns[name] = pa.repeat(pa.scalar(value, pa.string()), len(batch))
            for name, index in self._indexes.items():
                columns[name] = pa.array(index[row : row + len(batch)], pa.int64())
            row += len(batch)
            if len(batch):
                yield {name: plain_values(values) for name, values in columns.items()}

    def _measure(self, name: str, values: pa.Array, categorical: bool) -> None:
        column = self.columns[name]
        bounds = None
        if column.type in INTEGERS and values.null_count < len(values):
            bounds = tuple(pc.min_max(values).as_py().values())
        elif column.type == TEXT or isinstance(column.type, dict):
            values.validate(full=True)
            packed(values[:1], column.type)
        nulls = column.nulls or values.null_count > 0
        self.columns[name] = replace(
            column, nulls=nulls, range=joined_range([column.range, bounds])
        )
        if categorical and isinstance(column.type, str):
            self.vocabularies.add(name, values.cast(pa.string()).unique().drop_null().to_pylist())


@contextmanager
def open_parquet(file: InputFile, int96_unit: str = "ns") -> Iterator[pq.ParquetFile]:
    """Open a file, and explain pyarrow's errors in reading it."""
    with file.open() as stored:
        try:
            yield pq.ParquetFile(
                stored,
                metadata=_footer(file, file.stamp()),
                buffer_size=256 * KiB,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError, UnicodeError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(f"{file.url} cannot be read as Parquet: {reason}.") from None


@lru_cache(maxsize=4)
def _footer(file: InputFile, stamp: bytes) -> pq.FileMetaData:
    """Read the footer once: that of a large file takes longer to parse than a row group."""
    with file.open() as stored:
        return pq.read_metadata(stored)


def _partitions(name: str) -> Iterator[tuple[str, str | None]]:
    """Yield the columns that Hive and Spark keep in folders such as `year=2024/`."""
    for folder in name.split("/")[:-1]:
        column, equals, value = folder.partition("=")
        if column and equals:
            yield unquote(column), None if value == _MISSING_PARTITION else unquote(value)


def _sections(groups: Sequence[Any], stored_bytes: int) -> Iterator[Section]:
    total = sum(group.total_byte_size for group in groups) or 1
    first = size = 0
    for stop, group in enumerate(groups, 1):
        size += group.total_byte_size
        if size >= _BATCH_BYTES or stop == len(groups):
            yield Section(range(first, stop), stored_bytes * size // total)
            first, size = stop, 0


def _batch_rows(parquet: pq.ParquetFile, section: Section, probe: pa.RecordBatch | None) -> int:
    """The footer's sizes leave out what a dictionary saves, so look at some rows as well."""
    groups = [parquet.metadata.row_group(n) for n in section.chunks]
    row_bytes = [group.total_byte_size // group.num_rows for group in groups if group.num_rows]
    row_bytes.append(probe.nbytes // len(probe) if probe else 0)
    return int(np.clip(_BATCH_BYTES // max(*row_bytes, 1), 1, _MOST_BATCH_ROWS))


def _needs_nanoseconds(values: pa.Array) -> bool:
    return getattr(values.type, "unit", None) == "ns" and bool(
        (_leaf_integers(values) % 1000).any()
    )


def _leaf_integers(values: pa.Array) -> Any:
    """Return the times of a column that has one leaf, without its nulls."""
    while pa.types.is_nested(values.type):
        values = values.field(0) if isinstance(values, pa.StructArray) else values.values
    return values.drop_null().view(pa.int64()).to_numpy()
