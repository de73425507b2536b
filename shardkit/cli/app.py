"""The list of commands, and the entry point that runs one."""

import sys

import click

from shardkit import __version__
from shardkit.cli import cat, index, info, pack, profile, recover, remove, unpack, upload, verify
from shardkit.cli.display import set_up_streams
from shardkit.cli.failures import ReportingGroup, exit_status
from shardkit.cli.options import examples

_EXAMPLES = examples(
    "shardkit pack photos/ packed/",
    "shardkit upload packed/ s3://bucket/photos",
    "shardkit verify s3://bucket/photos",
)


@click.group(
    cls=ReportingGroup,
    commands=[
        pack.pack,
        index.index,
        remove.remove,
        upload.upload,
        upload.copy,
        verify.verify,
        recover.recover,
        info.info,
        cat.cat,
        unpack.unpack,
        profile.profile,
    ],
    context_settings={
        "help_option_names": ["--help", "-h"],
        "max_content_width": 100,
        "show_default": True,
    },
    epilog=_EXAMPLES,
)
@click.version_option(__version__, message="shardkit %(version)s")
def app() -> None:
    """Get training data from a disk to the GPUs.

    Exit status: 0 done, 1 failed or damage found, 2 wrong usage, 130 interrupted.
    """


def main() -> None:
    set_up_streams()
    arguments = sys.argv[1:] or ["--help"]
    sys.exit(
        exit_status(
            lambda: app(arguments, prog_name="shardkit", standalone_mode=False),
            as_json="--json" in arguments,
        )
    )
