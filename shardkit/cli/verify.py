"""`shardkit verify`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from shardkit.cli import options
from shardkit.cli.display import print_result, showing_progress
from shardkit.cli.options import examples
from shardkit.units import format_duration, format_size, plural

if TYPE_CHECKING:
    from shardkit.transfer.findings import Report

_EXAMPLES = examples(
    "shardkit verify s3://bucket/photos",
    "shardkit verify s3://bucket/photos --quick --json",
    "shardkit verify s3://bucket/runs/model.pt --against model.pt",
)


@click.command(epilog=_EXAMPLES, short_help="Read every byte, and report all damage.")
@click.argument("url")
@click.option("--quick", is_flag=True, help="Check presence, size, digest and index; no content.")
@click.option("--against", metavar="PATH", help="Compare with this local dataset, folder or file.")
@options.storage
@options.as_json
def verify(as_json: bool, **given: Any) -> None:
    """Read every byte, and report all damage by shard, block and key. Exits with 1 if any.

    URL is a local path, s3://, or any fsspec URL.
    """
    from shardkit.transfer import verify as job

    with showing_progress() as progress:
        report = job.verify(**given, _progress=progress)
    print_result(as_json, asdict(report), _lines(report))
    if not report.ok:
        raise click.exceptions.Exit(1)


def _lines(report: "Report") -> Iterator[str]:
    yield from map(str, report.findings)
    checked = f"{plural(report.files, 'file')}, {format_size(report.bytes)}"
    if report.samples:
        checked += f", {plural(report.samples, 'sample')}"
    verdict = "OK" if report.ok else f"FAILED with {plural(len(report.findings), 'finding')}"
    yield f"{verdict}: {report.url} ({checked}, checked in {format_duration(report.seconds)})."
    if not report.content_read:
        yield "Content was not read. Leave out --quick to check every byte."
    if report.repair:
        yield f"To repair it from a sound local copy: {report.repair}"
