"""The records of a label file that is CSV, TSV or Parquet."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardkit.errors import InputError
from shardkit.format.rows_schema import NUMERIC
from shardkit.sources.inputs import InputFile, first_few
from shardkit.sources.json_rows import json_rows, python_values
from shardkit.sources.labels.records import DEFAULT_KEY_FIELD, LabelBatch, wanted_fields
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log
from shardkit.sources.table.arrow_types import NO_VALUES
from shardkit.sources.table.convert import as_numbers
from shardkit.sources.table.options import TableOptions, no_such_column
from shardkit.sources.table.survey import ColumnInfo, RowCells, TableFile
from shardkit.sources.table.table_source import survey_file


def table_batches(
    file: InputFile, options: PackOptions, log: Log, notes: list[str]
) -> Iterator[LabelBatch]:
    """Yield the rows, and add to `notes` what was detected in the file."""
    table = survey_file(file, TableOptions.parse(options, None), lambda _: None)
    (key, _), *_ = wanted = wanted_fields(options)
    for name, flag in wanted:
        if name not in table.names:
            raise _no_column(table, name, flag)
    for problem in table.bad:
        log.bad(problem)
    for message in _warnings(table, key):
        log.warn(message)
    if table.notes:
        notes.append(f"Detected in {file.name}: {'; '.join(table.notes)}.")
    for section in table.sections:
        for parse in table.read(section, lambda _: None):
            yield _batch(table, parse(), key, options)


def _no_column(table: TableFile, name: str, flag: str) -> InputError:
    problem = str(no_such_column(flag, name, table.names))
    if name == DEFAULT_KEY_FIELD:
        problem = (
            f"there is no column {name!r}. Name the one with the files' names in --key-field. The "
            f"columns are {first_few(map(repr, table.names), 12)}."
        )
    return InputError(
        f"{table.file.url}: {problem} If that is a title above the header, remove it. If the "
        "file has no header, pass --no-header, and its columns are c0, c1 ..."
    )


def _warnings(table: TableFile, key: str) -> Iterator[str]:
    yield from table.warnings
    for name, column in table.columns.items():
        if name != key and column.type in NUMERIC and column.guess:
            yield f"{column.guess}."
        elif name != key and column.surprising:
            yield f"{column.why_text}, so the whole column is kept as text."


def _batch(table: TableFile, cells: RowCells, key: str, options: PackOptions) -> LabelBatch:
    columns = {
        name: values.to_pylist() if name == key else _typed(values, table.columns[name])
        for name, values in cells.columns.items()
    }
    classes = columns[options.class_field] if options.class_field else []
    if options.class_field and table.columns[options.class_field].type == "float64":
        # As numbers, the classes 1.1 and 1.10 would be one.
        as_written = cells.columns[options.class_field].to_pylist()
        classes = [
            text if value and value % 1 > 0 else value
            for value, text in zip(classes, as_written, strict=True)
        ]
    tags = [columns[name] for name in options.tag_field]
    return LabelBatch(json_rows(columns), columns[key], classes, tags, cells.place)


def _typed(values: pa.Array, column: ColumnInfo) -> list[Any]:
    if column.from_text and column.type in NUMERIC:
        numbers, null, _ = as_numbers(values, column, str(column.type))
        values = pa.array(numbers, mask=null)
    return [None] * len(values) if column.type == NO_VALUES else python_values(values)
