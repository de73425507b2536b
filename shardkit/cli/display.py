"""Results for standard output; warnings and progress for standard error."""

import io
import json
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from shardkit.errors import ShardkitWarning, StorageError
from shardkit.progress import Progress
from shardkit.units import format_duration, format_size

# Names come from the data, and must not be able to steer the terminal or start a line.
_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


def set_up_streams() -> None:
    """Make any name printable, and each warning one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.simplefilter("default", ShardkitWarning)
    warnings.showwarning = _show_warning


def print_result(as_json: bool, values: Mapping[str, Any], lines: Iterable[str]) -> None:
    try:
        print(json.dumps(values) if as_json else "\n".join(map(printable, lines)), flush=True)
    except OSError as error:
        discard(sys.stdout)
        raise StorageError(f"Standard output cannot be written: {error.strerror}.") from error


def say(message: str) -> None:
    """Write a line to standard error. A log that nobody reads does not stop the work."""
    try:
        print(printable(message), file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def discard(stream: TextIO) -> None:
    """Drop what a broken stream still holds, or Python complains of it on the way out."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def describe_progress(done: float, total: float | None, unit: str, rate: float | None) -> str:
    """Return, for example, `1.2 GB of 4.0 GB, 210.0 MB/s, 13.3 s left`."""
    amount, noun = (format_size, "") if unit == "bytes" else ("{:,.0f}".format, f" {unit}")
    parts = [amount(done) + (f" of {amount(total)}" if total else "") + noun]
    if rate:
        slow = unit != "bytes" and rate < 10
        parts.append(f"{rate:.2g}/s" if slow else f"{amount(rate)}/s")
        if total and done < total:
            parts.append(f"{format_duration((total - done) / rate)} left")
    return ", ".join(parts)


class ProgressLines(Progress):
    """A line now and then, for a log. Short work prints none."""

    def __init__(self, every_seconds: float = 15) -> None:
        self._every_seconds = every_seconds
        self._lock = threading.Lock()
        self.start("Working", None)

    def start(self, task: str, total: int | None, unit: str = "bytes") -> None:
        with self._lock:
            self._task, self._total, self._unit, self._done = task, total, unit, 0
            self._began = self._printed = time.monotonic()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            now = time.monotonic()
            if now - self._printed > self._every_seconds:
                self._printed = now
                rate = self._done / (now - self._began)
                say(f"{self._task}: {describe_progress(self._done, self._total, self._unit, rate)}")

    def note(self, message: str) -> None:
        say(message)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from shardkit.cli.bar import ProgressBar

        with ProgressBar() as bar:
            yield bar
    else:
        yield ProgressLines()


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    say("warning: " + " ".join(str(message).splitlines()))
