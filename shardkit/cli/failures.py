"""How a failure becomes one message and an exit status."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from shardkit.cli.display import print_result, say
from shardkit.errors import InputError, ShardkitError, StorageError, UsageError

FAILED, WRONG_USAGE, INTERRUPTED = 1, 2, 130


class ReportingGroup(click.Group):
    """Turns into our own errors what click would end on in silence or with a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order of their use, not of the alphabet.

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            return INTERRUPTED
        except OSError as error:
            where = "" if error.filename is None else f"{error.filename}: "
            raise StorageError(f"{where}{error.strerror or error}.") from error
        except EOFError as error:
            raise InputError(f"The input ends too early: {error}.") from error
        except MemoryError as error:
            raise ShardkitError("The machine ran out of memory.") from error


def exit_status(command: Callable[[], int | None], *, as_json: bool) -> int:
    """Run `command`, and report any failure that is not a bug."""
    try:
        status = command() or 0
    except (KeyboardInterrupt, click.Abort):
        status = INTERRUPTED
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "shardkit"
        message = error.format_message()
        # The parser gives a lone path to DEST.
        if message.startswith("Missing argument 'SOURCE"):
            message = "Expected both SOURCE and DEST: what to pack, and the folder to pack it into."
        elif message.startswith("Missing argument 'TAR"):
            message = "Expected both TAR and DEST: the tars, and the folder for their index."
        elif message.startswith("Got unexpected extra argument"):
            message += "."
        _report(f"{message} See `{path} --help`.", as_json)
        return WRONG_USAGE
    except ShardkitError as error:
        _report(str(error), as_json)
        return WRONG_USAGE if isinstance(error, UsageError) else FAILED
    if status == INTERRUPTED:
        _report("Interrupted.", as_json)
    return status


def _report(message: str, as_json: bool) -> None:
    say(f"error: {message}")
    if as_json:
        with suppress(StorageError):  # Standard output may be the very thing that failed.
            print_result(True, {"ok": False, "error": message}, [])
