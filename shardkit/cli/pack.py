"""`shardkit pack`."""

import gc
import time
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from shardkit.cli import options
from shardkit.cli.display import print_result, showing_progress
from shardkit.cli.options import examples
from shardkit.units import format_duration, format_size, plural

if TYPE_CHECKING:
    from shardkit.packing.pack import Packed

_EXAMPLES = examples(
    "shardkit pack photos/ packed/",
    "shardkit pack train/ packed/ --labels train.csv --key-field id --class-field breed",
    "shardkit pack val.zip packed-val/ --like packed/ --check",
    "shardkit pack scans/ packed/ --from files --suffix seg.png --shard-size 1GB",
    "shardkit pack 'logs/*.csv' s3://bucket/logs --stack 'x=f*' --tag-field day",
    "shardkit pack captions.jsonl packed/ --join --key-field id",
    "shardkit pack cube.hdr scene/ --tile 64 --labels classes.tif",
)

_KINDS = "auto, files, images, tars, jsonl, table, raster and hf"

_option = click.option
_shards, _labels, _records, _tables, _rasters = (
    partial(click.option, cls=options.SectionOption, section=heading)
    for heading in ("Shards", "Labels", "Tables, JSONL and label files", "Tables", "Rasters")
)


@click.command(
    cls=options.SectionedCommand,
    epilog=_EXAMPLES,
    short_help="Pack your data into shuffled shards.",
)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("dest")
@_option("--from", "from_", metavar="KIND", default="auto", help=f"One of {_KINDS}.")
@_option(
    "--suffix", metavar="SUFFIX", multiple=True, help="A field with dots: seg.png. May repeat."
)
@_option("--workers", metavar="N", type=int, help="Threads at work. By default, one a core.")
@_option("--seed", metavar="N", default=0, help="Chooses the shuffled order.")
@_option("--no-shuffle", is_flag=True, help="Keep the input's order.")
@_option("--skip-bad", is_flag=True, help="Leave out and list the inputs that cannot be read.")
@_option("--check", is_flag=True, help="Decode each image, and keep its size as tags.")
@_option("--append", is_flag=True, help="Add shards to the dataset in DEST.")
@_option("--overwrite", is_flag=True, help="Replace the dataset in DEST.")
@_option("--join", is_flag=True, help="Add fields to the samples in DEST, by key.")
@_option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@_shards("--shard-size", metavar="SIZE", default="256MB", help="The most that a shard takes.")
@_shards("--block-size", metavar="SIZE", default="1MiB", help="How much is compressed as one.")
@_shards("--compression", metavar="zstd|none", default="zstd", help="`none` gives plain tar.")
@_shards("--level", metavar="N", default=3, help="zstd's level, from 1 to 22.")
@_labels("--labels", metavar="PATH", multiple=True, help="A file of labels, or a folder of masks.")
@_labels("--class-field", metavar="NAME", help="The column or JSON key that holds the class.")
@_labels("--classes", metavar="FILE", help="The class names in order, one a line.")
@_labels("--like", metavar="DATASET", help="Take classes, codes, types and bands from this one.")
@_records("--key-field", metavar="NAME", help="The column with the key, or the file's name.")
@_records("--tag-field", metavar="NAME", multiple=True, help="One to keep as a tag. May repeat.")
@_records("--encoding", metavar="NAME", help="The text's encoding, if not detected.")
@_tables("--stack", metavar="NAME=COLUMNS", multiple=True, help="Join into one matrix: 'x=f*'.")
@_tables("--dtype", metavar="COLUMNS=TYPE", multiple=True, help="Set a type: 'f*=float32'.")
@_tables("--categorical", metavar="COLUMNS", multiple=True, help="Store these columns as codes.")
@_tables("--columns", metavar="COLUMNS", multiple=True, help="Keep only these columns: 'a,f*'.")
@_tables("--delimiter", metavar="CHAR", help="The separator, if not detected.")
@_tables("--no-header", is_flag=True, help="The first row is data.")
@_rasters("--patch", metavar="PIXELS", type=int, help="Cut scenes into squares of this side.")
@_rasters("--stride", metavar="PIXELS", type=int, help="The step from one patch to the next.")
@_rasters(
    "--tile", metavar="PIXELS", type=int, help="Store tiles for `windows`, or keep patches in them."
)
@_rasters("--variable", metavar="NAME", help="The array to read, if there are several.")
@_rasters("--axes", metavar="hwc|chw", help="The order of axes that have no names.")
@_rasters("--drop-bands", metavar="BANDS", multiple=True, help="Leave out, from 1: 104-108,220.")
@options.storage
@options.as_json
def pack(sources: tuple[str, ...], dest: str, as_json: bool, **given: Any) -> None:
    """Pack files, images, tars, JSONL, tables or rasters into shuffled shards.

    Each SOURCE is a file, a folder, a zip or a quoted glob. DEST is a local folder or a URL.

    The dataset appears only when it is whole. After an interruption, run the same command again.
    """
    from shardkit.packing.pack import run_pack
    from shardkit.sources.options import PackOptions

    gc.set_threshold(100_000)  # Else the collector scans the shuffle buffer again and again.
    began = time.monotonic()
    with showing_progress() as progress:
        chosen = PackOptions.parse(**given)
        done = run_pack(sources, dest, chosen, progress)
    print_result(as_json, asdict(done), _lines(done, chosen.join, time.monotonic() - began))


def _lines(done: "Packed", is_join: bool, seconds: float) -> Iterator[str]:
    yield (
        f"{'Joined fields for' if is_join else 'Packed'} {plural(done.samples, 'sample')} "
        f"from {done.source} into {done.dest}: "
        f"{plural(done.shards, 'shard')}, {format_size(done.bytes)}, in {format_duration(seconds)}."
    )
    if done.total_samples != done.samples and not is_join:
        yield f"The dataset now has {plural(done.total_samples, 'sample')}."
    yield from done.summary
    if done.left_out:
        yield f"Left out {plural(done.left_out, 'hidden or system file')}."
    if done.skipped:
        yield f"Skipped {plural(len(done.skipped), 'bad input')}:"
        yield from (f"  {problem}" for problem in done.skipped)
