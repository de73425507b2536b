"""Numbered locks that keep threads and processes apart, and end with their process."""

import errno
import fcntl
import math
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from shardkit.storage.per_process import PerProcess
from shardkit.threads import pause

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.0002, 0.05


@dataclass(slots=True)
class _Held:
    numbers: set[int] = field(default_factory=set)
    changed: threading.Condition = field(default_factory=threading.Condition)


class LockFile:
    """Lock n is a POSIX lock on byte n, which a forked worker does not inherit.

    A process loses all its locks when it closes any descriptor of the file, so it must have only
    one: get it from `lock_file`.
    """

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self._held = PerProcess(_Held)

    @contextmanager
    def hold(self, number: int, wait_seconds: float = math.inf) -> Iterator[None]:
        """Wait for a lock, or raise TimeoutError."""
        held, deadline = self._held.get(), time.monotonic() + wait_seconds
        with held.changed:
            seconds = min(wait_seconds, threading.TIMEOUT_MAX)
            if not held.changed.wait_for(lambda: number not in held.numbers, seconds):
                raise _timeout()
            held.numbers.add(number)
        try:
            self._take_from_other_processes(number, deadline)
            try:
                yield
            finally:
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, number)
        finally:
            with held.changed:
                held.numbers.remove(number)
                held.changed.notify_all()

    def _take_from_other_processes(self, number: int, deadline: float) -> None:
        # A blocking call could not give up, and the kernel mistakes threads' waits for deadlocks.
        seconds = _FIRST_PAUSE_SECONDS
        while True:
            try:
                fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EAGAIN):
                    raise
            else:
                return
            if time.monotonic() > deadline:
                raise _timeout()
            pause(seconds)
            seconds = min(seconds * 1.3, _LONGEST_PAUSE_SECONDS)


_open_files = weakref.WeakValueDictionary[Path, LockFile]()
_opening = PerProcess(threading.Lock)


def lock_file(path: Path) -> LockFile:
    """Return this process's one `LockFile` for a resolved path, made anew if it was deleted."""
    with _opening.get():
        file = _open_files.get(path)
        if file is None or not os.fstat(file.descriptor).st_nlink:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = _open_files[path] = LockFile(path)
        return file


def _timeout() -> TimeoutError:
    return TimeoutError(errno.ETIMEDOUT, "Another process does not release its lock")
