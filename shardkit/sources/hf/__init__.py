"""`hf`: Hugging Face's Parquet files, with their images and audio as fields."""

from contextlib import suppress

from shardkit.errors import InputError, warn
from shardkit.extras import require
from shardkit.sources.inputs import InputFile, Inputs
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Request, Source
from shardkit.sources.table import PARQUET_SUFFIXES


def recognise(inputs: Inputs, options: PackOptions) -> None:
    """`auto` takes such files for a table."""


def open_source(request: Request) -> Source:
    require("table", "pyarrow", purpose="--from hf")
    from shardkit.sources.hf.hf_source import HfSource

    return HfSource(request.inputs.select(_is_parquet, "Parquet file"), request)


def advise_for_table(inputs: Inputs) -> None:
    """Point to --from hf if a table has columns that only it would understand."""
    if not (file := next(filter(_is_parquet, inputs), None)):
        return
    with suppress(InputError):  # Packing the table will say what is wrong.
        require("table", "pyarrow", purpose="")
        from shardkit.sources.hf.features import HfFeatures
        from shardkit.sources.table.parquet import open_parquet

        with open_parquet(file) as parquet:
            features = HfFeatures.of(parquet.schema_arrow)
        if special := [*features.media, *features.class_labels]:
            warn(
                f"{file.name} is packed as a table, with Hugging Face's column {special[0]!r} as "
                "it is stored. For images and audio as fields, and named classes, pass --from hf."
            )


def _is_parquet(file: InputFile) -> bool:
    return file.name.lower().endswith(PARQUET_SUFFIXES)
