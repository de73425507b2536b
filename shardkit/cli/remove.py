"""`shardkit remove`."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, BinaryIO

import click

from shardkit.cli import options
from shardkit.cli.display import print_result, showing_progress
from shardkit.cli.options import examples
from shardkit.errors import InputError, UsageError
from shardkit.storage.opening import StorageOptions
from shardkit.units import listed, plural

if TYPE_CHECKING:
    from shardkit.packing.revising.removal import Removed

_EXAMPLES = examples(
    "shardkit remove s3://bucket/photos --key cats/0042",
    "shardkit remove s3://bucket/photos --keys takedown.txt --purge",
)


@click.command(epilog=_EXAMPLES, short_help="Take samples out of a dataset, by key.")
@click.argument("url", metavar="DATASET")
@click.option("--key", "keys", metavar="KEY", multiple=True, help="A key to remove. May repeat.")
@click.option(
    "--keys",
    "files",
    metavar="FILE",
    type=click.File("rb"),
    multiple=True,
    help="A file with one key a line, or - for standard input.",
)
@click.option("--purge", is_flag=True, help="Also delete the bytes of every removed sample.")
@options.storage
@options.as_json
def remove(
    url: str,
    keys: tuple[str, ...],
    files: tuple[BinaryIO, ...],
    purge: bool,
    storage_options: StorageOptions,
    as_json: bool,
) -> None:
    """Take every sample with one of these keys out of a dataset, for all who open it from now on.

    Only the manifest changes, and checkpoints stay valid. --purge then rewrites the shards that
    hold removed samples; it may be given alone, for earlier removals.
    """
    from shardkit.packing.revising import removal

    if not (keys or files or purge):
        raise UsageError("There is nothing to do. Give --key, --keys or --purge.")
    every = [*keys, *(key for file in files for key in _keys_in(file))]
    with showing_progress() as progress:
        done = removal.remove(
            url, every, purge, storage_options=storage_options, _progress=progress
        )
    print_result(as_json, asdict(done), _lines(done, bool(every), purge))


def _keys_in(file: BinaryIO) -> list[str]:
    data = file.read()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InputError(f"{file.name} is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None
    if keys := [key for line in re.split(r"[\r\n]", text) if (key := line.strip())]:
        return keys
    raise InputError(f"{file.name} holds no key, expected one a line.")


def _lines(done: "Removed", had_keys: bool, purge: bool) -> Iterator[str]:
    if had_keys:
        yield f"Removed {plural(done.samples, 'sample')}."
    if earlier := done.already_removed:
        yield f"Removed earlier: {listed(earlier)}."
    if purge:
        yield f"Purged {plural(done.purged, 'sample')}."
    yield f"{done.url} holds {plural(done.total_samples, 'sample')}."
    if purge:
        yield "A purge cannot reach caches, copies, backups, or a bucket's old versions."
    elif done.samples:
        yield "The removed bytes are still stored. --purge erases them, except in indexed tars."
