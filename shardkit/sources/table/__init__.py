"""CSV, TSV and Parquet, as blocks of rows.

The input is read twice. A survey of every file settles the types, and finds most bad rows before
anything is written. The second pass converts the rows, mixes them and cuts them into blocks.
"""

from shardkit.extras import require
from shardkit.sources.compressed import with_compressed
from shardkit.sources.inputs import InputFile, Inputs, is_documentation
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Request, Source
from shardkit.sources.stems import warn_of_twins

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_SUFFIXES = (*with_compressed(".csv", ".tsv", ".tab", ".psv"), *PARQUET_SUFFIXES)
_TABLE_OPTIONS = {"stack", "dtype", "categorical", "columns", "delimiter", "header"}
_SPARK_SUMMARIES = ("_metadata", "_common_metadata")


def recognise(inputs: Inputs, options: PackOptions) -> str | None:
    if inputs.all_end_in((*_SUFFIXES, *_SPARK_SUMMARIES)):
        return "the files are CSV, TSV or Parquet"
    other_text = with_compressed(".txt", ".dat", ".data")
    if _TABLE_OPTIONS & set(options.changed()) and inputs.all_end_in((*_SUFFIXES, *other_text)):
        return "the options are a table's"
    return None


def open_source(request: Request) -> Source:
    require("table", "pyarrow", "chardet", purpose="Packing tables")
    from shardkit.sources.table.table_source import TableSource

    return TableSource(_tables(request.inputs), request)


def _tables(inputs: Inputs) -> list[InputFile]:
    """Return the files to read. In a folder that holds tables, other suffixes are left out."""
    by_name = inputs.folders and any(name.lower().endswith(_SUFFIXES) for name in inputs.names())

    def is_table(file: InputFile) -> bool:
        if file.name.lower().endswith(_SUFFIXES):
            return True
        return not (by_name or is_documentation(file.name) or file.name.endswith(_SPARK_SUMMARIES))

    tables = inputs.select(is_table, "table")
    if inputs.folders:
        warn_of_twins((file.name for file in tables), _SUFFIXES)
    return tables
