"""`shardkit index`."""

import time
from dataclasses import asdict
from typing import Any

import click

from shardkit.cli import options
from shardkit.cli.display import print_result, showing_progress
from shardkit.cli.options import examples
from shardkit.units import format_duration, format_size, plural

_EXAMPLES = examples(
    "shardkit index 'old/train-{000000..001023}.tar' train/",
    "shardkit index s3://bucket/tars s3://bucket/tars",
    "shardkit index 'https://example.org/data-{00..99}.tar' data/",
)


@click.command(epilog=_EXAMPLES, short_help="Use existing WebDataset tars where they lie.")
@click.argument("tars", metavar="TAR...", nargs=-1, required=True)
@click.argument("dest")
@click.option("--append", is_flag=True, help="Add the tars that the dataset in DEST lacks.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset in DEST.")
@click.option("--workers", metavar="N", type=int, help="Tars read at once. By default, two a core.")
@click.option("--scheduler", metavar="ADDRESS", help="Read them on this Dask cluster.")
@options.storage
@options.as_json
def index(tars: tuple[str, ...], dest: str, as_json: bool, **given: Any) -> None:
    """Make a dataset of plain tars, which are read once and neither copied nor changed.

    Each TAR is a file, a folder, or a quoted glob or brace pattern, on any store. DEST gets a small
    index for each, and a manifest. After an interruption, run the same command again.
    """
    from shardkit.packing.revising import indexing

    began = time.monotonic()
    with showing_progress() as progress:
        done = indexing.index(tars, dest, **given, _progress=progress)
    lines = [
        f"Indexed {plural(done.samples, 'sample')} in {plural(done.tars, 'tar')} of "
        f"{format_size(done.bytes)} into {done.dest}: {format_size(done.index_bytes)}, "
        f"in {format_duration(time.monotonic() - began)}."
    ]
    if done.total_samples != done.samples:
        lines.append(f"The dataset now has {plural(done.total_samples, 'sample')}.")
    print_result(as_json, asdict(done), lines)
