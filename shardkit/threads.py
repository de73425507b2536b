"""Background threads that never hold up the end of a program."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from shardkit.cgroups import cpu_limit

P = ParamSpec("P")
Item = TypeVar("Item")
Result = TypeVar("Result")


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.closed = threading.Event()
        """Set when the thread's pool shuts down. That of a thread outside any pool never is."""


_this_thread = _ThisThread()
_dismissed: deque[int | None] = deque(maxlen=1024)
"""The system's ids of the threads whose pools have shut down since the last fork."""
_FORK_WAIT_SECONDS = 0.5


class Abandoned(Exception):
    """Ends a task whose pool has shut down, since nobody waits for its result."""


class ThreadPool(Executor):
    """An executor on daemon threads, which leaving a `with` block abandons rather than awaits.

    The standard pool joins its threads at exit, so Ctrl-C would wait out a stalled request.
    """

    def __init__(self, threads: int) -> None:
        self._limit = threads
        self._threads: list[threading.Thread] = []
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._owner = os.getpid()

    def submit(
        self, fn: Callable[P, Result], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[Result]:
        future: Future[Result] = Future()
        with self._lock:
            if self._closed.is_set():
                raise Abandoned
            self._tasks.put((future, partial(fn, *args, **kwargs)))
            if len(self._threads) < self._limit:
                self._threads.append(threading.Thread(target=self._serve, daemon=True))
                self._threads[-1].start()
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = True) -> None:
        """Cancel the tasks that have not begun, and end the others at their next `pause`."""
        if os.getpid() != self._owner:
            return  # A forked child has none of the threads, and may have inherited a held lock.
        with self._lock:
            self._closed.set()
            for thread in self._threads:
                _dismissed.append(thread.native_id)
                self._tasks.put(None)
        if wait:
            for thread in self._threads:
                thread.join()

    def join_until(self, deadline: float) -> None:
        """After `shutdown`, wait for the tasks that have begun, up to a `time.monotonic()`."""
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()

    def _serve(self) -> None:
        _this_thread.closed = self._closed
        while task := self._tasks.get():
            self._run(*task)
            del task  # An idle thread must not keep the last result alive.

    def _run(self, future: Future[Any], call: Callable[[], Any]) -> None:
        if self._closed.is_set():
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)


def _await_dismissed_threads() -> None:
    """An ending thread takes a lock of OpenSSL's, and a child forked just then would hang on it.

    That happens after `Thread.join` has returned, so only the system can tell.
    """
    deadline = time.monotonic() + _FORK_WAIT_SECONDS
    with suppress(IndexError):
        while True:
            task = f"/proc/self/task/{_dismissed.pop()}"
            while os.path.exists(task) and time.monotonic() < deadline:
                time.sleep(0.001)


os.register_at_fork(before=_await_dismissed_threads)


def pause(seconds: float) -> None:
    """Sleep, but raise `Abandoned` as soon as this thread's pool shuts down."""
    if seconds > 0:
        _this_thread.closed.wait(seconds)
    if _this_thread.closed.is_set():
        raise Abandoned


def map_ahead(
    pool: Executor, fn: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Yield `fn(item)` in order, with at most `ahead` results computed before they are wanted."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(fn, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def usable_cores() -> int:
    """Return the cores that this process may run on, or fewer under a container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cpu_limit()))
