"""`shardkit unpack`."""

from dataclasses import asdict
from typing import Any

import click

from shardkit.cli import options
from shardkit.cli.display import print_result, showing_progress
from shardkit.cli.options import examples
from shardkit.units import format_size, plural

_EXAMPLES = examples(
    "shardkit unpack packed/ photos/",
    "shardkit unpack s3://bucket/photos one/ --key cats/0042",
)


@click.command(epilog=_EXAMPLES, short_help="Write a dataset's samples back out as files.")
@click.argument("url")
@click.argument("dest")
@click.option("--key", "keys", metavar="KEY", multiple=True, help="Only this sample. May repeat.")
@options.storage
@options.as_json
def unpack(as_json: bool, **given: Any) -> None:
    """Write a dataset's samples back out as files, under their original names.

    URL is a local folder, s3://, or any fsspec URL. DEST is the local folder to fill. Nothing is
    overwritten, and a run that was interrupted can be repeated.
    """
    from shardkit.jobs import unpack as job

    with showing_progress() as progress:
        done = job.unpack(**given, progress=progress)
    lines = [
        f"Unpacked {plural(done.samples, 'sample')} into {done.dest}: "
        f"{plural(done.files, 'file')}, {format_size(done.bytes)}."
    ]
    if done.already_there:
        lines.append(f"Already there, with the same content: {plural(done.already_there, 'file')}.")
    print_result(as_json, asdict(done), lines)
