"""A small value that a rank and its workers can all read and change."""

import fcntl
import multiprocessing
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Generic, TypeVar

from shardkit.reading.torch.worker_info import this_worker
from shardkit.shared_file import SharedFile

Value = TypeVar("Value")


class SharedState(Generic[Value]):
    """Ranks that were started from one parent inherit one file, so each has its own entry in it."""

    def __init__(self, value: Value) -> None:
        self._file = SharedFile()
        self._origin = _rank_process()
        self._file.write(pickle.dumps({self._origin: value}))

    def __getstate__(self) -> dict[str, Any]:
        with self.open():
            return {**vars(self), "_origin": _rank_process()}

    @contextmanager
    def open(self) -> Iterator[Value]:
        """Lend out the value to one process at a time, and keep what it changes."""
        fcntl.lockf(self._file.descriptor, fcntl.LOCK_EX)
        try:
            values, owner = pickle.loads(self._file.read()), _rank_process()
            if owner not in values:
                values[owner] = deepcopy(values[self._origin])
            yield values[owner]
            self._file.write(pickle.dumps(values))
        finally:
            fcntl.lockf(self._file.descriptor, fcntl.LOCK_UN)


def _rank_process() -> int:
    parent = multiprocessing.parent_process()
    return parent.pid if this_worker() and parent and parent.pid else os.getpid()
