"""One process's instances of a file system."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from fsspec import asyn
from fsspec.implementations.cached import CachingFileSystem

from shardkit.storage.store import MissingObjectError


class Connection(NamedTuple):
    fs: Any
    root: str
    """The store's folder as the file system spells it, with no slash at its end."""


class ConnectionPool:
    """Lends each instance to one thread at a time, unless threads are known to be able to share it.

    Many hold a single socket or file position, and would hand one thread another's reply.
    """

    def __init__(self, connect: Callable[[], Connection], thread_safe: bool) -> None:
        self._connect = connect
        self._thread_safe = thread_safe
        self._shared: Connection | None = None
        self._idle: list[Connection] = []
        self._connecting = threading.Lock()
        # Up to 2025.3.0, fsspec keeps its event loop after a fork, without the thread that ran it.
        if asyn.iothread[0] and not asyn.iothread[0].is_alive():
            asyn.reset_lock()

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        connection = self._shared or self._take()
        try:
            yield connection
        except (FileNotFoundError, MissingObjectError):
            self._give_back(connection)
            raise
        except BaseException:
            self._idle.clear()  # They used the same link.
            raise
        self._give_back(connection)

    def _take(self) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        with self._connecting:
            connection = self._shared or self._connect()
            fs = connection.fs
            if self._thread_safe or fs.async_impl or isinstance(fs, CachingFileSystem):
                self._shared = connection
            return connection

    def _give_back(self, connection: Connection) -> None:
        if connection is not self._shared:
            self._idle.append(connection)
