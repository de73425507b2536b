"""`shardkit upload` and `shardkit copy`."""

import atexit
import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import shardkit
from shardkit.cli import options
from shardkit.cli.display import print_result, say, showing_progress
from shardkit.cli.options import examples
from shardkit.storage.command_line import parse_settings
from shardkit.units import format_duration, format_size, plural

if TYPE_CHECKING:
    from shardkit.transfer.engine import UploadResult

_UPLOAD_EXAMPLES = examples(
    "shardkit upload packed/ s3://bucket/photos",
    "shardkit upload model.pt s3://bucket/runs/ --limit-rate 20MB",
    "shardkit upload train.log s3://bucket/runs/ --compress",
    "shardkit upload packed/ sftp://me@gpu-box:2222/data/photos",
)
_COPY_EXAMPLES = examples(
    "shardkit copy s3://bucket/photos /scratch/photos",
    "shardkit copy s3://bucket/runs/model.pt .",
    "shardkit copy s3://public/photos gs://bucket/photos --src-option anon=true",
)
_FLAGS = [
    click.option(
        "--threads", metavar="N", type=int, help="Parts or files sent at once. By default 8."
    ),
    click.option(
        "--part-size", metavar="SIZE", help="5MiB to 5GiB. By default, by the file's size."
    ),
    click.option(
        "--limit-rate", metavar="SIZE", help="The most to send in a second, such as 20MB."
    ),
    click.option(
        "--retry-for",
        metavar="TIME",
        help="Give up after so long with no progress. By default 15m.",
    ),
    click.option("--compress", is_flag=True, help="Store each plain file as NAME.zst."),
    click.option(
        "--recheck", is_flag=True, help="Read stored files back, and replace damaged ones."
    ),
    click.option("--overwrite", is_flag=True, help="Replace another dataset at the destination."),
    click.option("--abort", is_flag=True, help="Send nothing; remove the unfinished parts."),
]


def _transfer_flags(command: Callable[..., None]) -> Callable[..., None]:
    for flag in reversed(_FLAGS):
        flag(command)
    return command


@click.command(epilog=_UPLOAD_EXAMPLES, short_help="Send a dataset, a folder or a file to a store.")
@click.argument("path")
@click.argument("url")
@_transfer_flags
@options.storage
@options.as_json
def upload(as_json: bool, **given: Any) -> None:
    """Copy a dataset, a folder or a file to a store, and check that it arrived.

    URL is s3://, sftp://, a local path, or an fsspec URL. A file goes into one that ends in /.

    After any interruption, the same command carries on. A dataset's manifest goes last.
    """
    _run("upload", "Uploaded to", as_json, given)


@click.command(epilog=_COPY_EXAMPLES, short_help="Download, or copy from one store to another.")
@click.argument("src")
@click.argument("dst")
@_transfer_flags
@options.storage
@click.option(
    "--src-option", metavar="KEY=VALUE", multiple=True, help="A setting of SRC alone. May repeat."
)
@click.option(
    "--dst-option", metavar="KEY=VALUE", multiple=True, help="A setting of DST alone. May repeat."
)
@options.as_json
def copy(as_json: bool, src_option: Sequence[str], dst_option: Sequence[str], **given: Any) -> None:
    """Copy a dataset, a folder or a file from any store to any other, and check that it arrived.

    Each is s3://, sftp://, a local path, or an fsspec URL. A file goes into a DST that ends in /.

    After any interruption, the same command carries on. A dataset's manifest goes last.
    """
    given["src_options"] = parse_settings(src_option, "--src-option")
    given["dst_options"] = parse_settings(dst_option, "--dst-option")
    _run("copy", "Copied to", as_json, given)


def _run(job: str, headline: str, as_json: bool, given: dict[str, Any]) -> None:
    # Or Python spends tenths of a second on boto3's objects, while it loads and at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        with showing_progress() as progress:
            done = getattr(shardkit, job)(**given, _progress=progress)
    except KeyboardInterrupt:
        say("What was sent is kept. The same command carries on; with --abort it clears the parts.")
        raise
    removed = [f"Removed {plural(done.aborted, 'unfinished upload')} from {done.url}."]
    lines = removed if given["abort"] else _summary(done, headline)
    print_result(as_json, {"ok": True, **asdict(done)}, lines)


def _summary(done: "UploadResult", headline: str) -> Iterator[str]:
    changed = done.sent_files or done.manifests
    yield (
        f"{headline if changed else 'Up to date:'} {done.url} "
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
