"""`shardkit recover`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from shardkit.cli import options
from shardkit.cli.display import print_result, showing_progress
from shardkit.cli.options import examples
from shardkit.storage.opening import StorageOptions
from shardkit.units import plural

if TYPE_CHECKING:
    from shardkit.transfer.publish.recover import Recovery

_EXAMPLES = examples(
    "shardkit recover s3://bucket/photos",
    "shardkit recover s3://bucket/photos --discard",
)


@click.command(epilog=_EXAMPLES, short_help="Finish an interrupted swap, or clear leftovers.")
@click.argument("url")
@click.option("--discard", is_flag=True, help="Also remove what unfinished writers have left.")
@options.storage
@options.as_json
def recover(url: str, discard: bool, storage_options: StorageOptions, as_json: bool) -> None:
    """Finish publishing a dataset whose writer stopped after it had stored every shard.

    This needs no input, and works on any machine. It never removes a published shard.
    """
    from shardkit.transfer.publish import recover as job

    with showing_progress() as progress:
        done = job.recover(url, discard, storage_options, progress)
    print_result(as_json, {"ok": True, **asdict(done)}, _lines(done, discard))


def _lines(done: "Recovery", discard: bool) -> Iterator[str]:
    yield "Finished an interrupted change." if done.finished else "There was nothing to finish."
    if discard:
        yield f"Removed {plural(done.discarded, 'unfinished file')}."
    if done.samples is not None:
        yield f"{done.url} holds {plural(done.samples, 'sample')}."
