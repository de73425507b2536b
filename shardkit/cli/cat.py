"""`shardkit cat`."""

import signal
import sys
from urllib.parse import unquote

import click

from shardkit.cli import options
from shardkit.cli.display import discard
from shardkit.cli.options import examples
from shardkit.errors import StorageError, UsageError
from shardkit.storage.opening import StorageOptions

_EXAMPLES = examples(
    "shardkit cat packed/shard-000000.tar.zst | tar -t",
    "shardkit cat s3://bucket/photos/shard-000003.tar.zst > shard.tar",
)


class _PercentDecodingCommand(click.Command):
    """`shardkit.urls` adds `--percent-encoded` where WebDataset would expand a character."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--percent-encoded" in args:
            args.remove("--percent-encoded")
            args = [unquote(argument, errors="surrogateescape") for argument in args]
        return super().parse_args(ctx, args)


@click.command(
    cls=_PercentDecodingCommand,
    epilog=_EXAMPLES,
    short_help="Write one shard to standard output as a plain tar.",
)
@click.argument("url", metavar="SHARD_URL")
@options.storage
def cat(url: str, storage_options: StorageOptions) -> None:
    """Write one shard to standard output as an uncompressed tar, checking every block first."""
    from shardkit.jobs.cat import tar_pieces

    if sys.stdout.isatty():
        raise UsageError("A tar cannot go to a terminal. Redirect it, or pipe it into `tar -t`.")
    for piece in tar_pieces(url, storage_options=storage_options):
        _write(piece)


def _write(piece: bytes) -> None:
    try:
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
    except OSError as error:
        discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            # The reader has seen enough. Shells and WebDataset know this status to mean just that.
            raise click.exceptions.Exit(128 + signal.SIGPIPE) from None
        raise StorageError(f"Standard output cannot be written: {error.strerror}.") from error
