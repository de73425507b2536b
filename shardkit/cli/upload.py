"""`shardkit upload`."""

import atexit
import gc
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from shardkit.cli import options
from shardkit.cli.display import print_result, say, showing_progress
from shardkit.cli.options import examples
from shardkit.units import format_duration, format_size, plural

if TYPE_CHECKING:
    from shardkit.transfer.upload import UploadResult

_EXAMPLES = examples(
    "shardkit upload packed/ s3://bucket/photos",
    "shardkit upload model.pt s3://bucket/runs/ --limit-rate 20MB",
    "shardkit upload packed/ sftp://me@gpu-box:2222/data/photos",
)


@click.command(epilog=_EXAMPLES, short_help="Copy a dataset, a folder or a file to a store.")
@click.argument("path")
@click.argument("url")
@click.option("--threads", metavar="N", type=int, help="Parts or files sent at once. By default 8.")
@click.option("--part-size", metavar="SIZE", help="5MiB to 5GiB. By default, by the file's size.")
@click.option("--limit-rate", metavar="SIZE", help="The most to send in a second, such as 20MB.")
@click.option(
    "--retry-for", metavar="TIME", help="Give up after so long with no progress. By default 15m."
)
@click.option("--recheck", is_flag=True, help="Read stored files back, and replace damaged ones.")
@click.option("--overwrite", is_flag=True, help="Replace another dataset at URL.")
@click.option("--abort", is_flag=True, help="Send nothing; remove this upload's unfinished parts.")
@options.storage
@options.as_json
def upload(as_json: bool, **given: Any) -> None:
    """Copy a dataset, a folder or a file to a store, and check that it arrived.

    URL is s3://, sftp://, a local path, or an fsspec URL. A file goes into one that ends in /.

    After any interruption, the same command carries on. A dataset's manifest goes last.
    """
    # Or Python spends tenths of a second on boto3's objects, while it loads and at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from shardkit.transfer import upload as job

    try:
        with showing_progress() as progress:
            done = job.upload(**given, _progress=progress)
    except KeyboardInterrupt:
        say("What was sent is kept. The same command carries on; with --abort it clears the parts.")
        raise
    removed = [f"Removed {plural(done.aborted, 'unfinished upload')} from {done.url}."]
    print_result(
        as_json, {"ok": True, **asdict(done)}, removed if given["abort"] else _summary(done)
    )


def _summary(done: "UploadResult") -> Iterator[str]:
    changed = done.sent_files or done.manifests
    yield (
        f"{'Uploaded to' if changed else 'Up to date:'} {done.url} "
        f"({plural(done.files, 'file')}, {format_size(done.bytes)}"
        f"{', then ' + plural(done.manifests, 'manifest') if done.manifests else ''})."
    )
    replaced = f" ({done.replaced_files:,} replaced)" if done.replaced_files else ""
    yield (
        f"Sent     {format_size(done.sent_bytes)} of {plural(done.sent_files, 'file')}{replaced} "
        f"in {format_duration(done.seconds)}, {format_size(done.bytes_per_second)}/s"
    )
    yield f"Reused   {format_size(done.reused_bytes)} from an interrupted run"
    yield (
        f"Skipped  {format_size(done.skipped_bytes)} of "
        f"{plural(done.skipped_files, 'file')} already there"
    )
    yield f"Retried  {plural(done.retries, 'request')}"
