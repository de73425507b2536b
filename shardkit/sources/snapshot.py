"""The state of a pack's input files, by which it refuses those that change while it runs.

A dataset made from two versions of its input would look sound, and be neither.
"""

import time
from array import array
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, islice

from shardkit.errors import InputError, StorageError
from shardkit.sources.inputs import InputFile, Inputs
from shardkit.sources.zip_store import ZipStore
from shardkit.storage.store import ObjectInfo, Store
from shardkit.threads import ThreadPool, map_ahead

_THREADS = 16
_FILES_A_TASK = 16
_QUICK_STAT_SECONDS = 200e-6
# Beyond this many remote files, one listing is cheaper than a request for each.
_MOST_ASKED_SINGLY = 1000


class InputSnapshot(AbstractContextManager["InputSnapshot"]):
    """The end of its `with` block raises if a file has changed, in place of what that caused."""

    def __init__(self) -> None:
        self._groups: list[tuple[Inputs, array[int]]] = []

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A file that was cut or rewritten often looks like a malformed one.
        if isinstance(error, Exception | None) and not isinstance(error, StorageError):
            self._check()

    def add(self, files: Iterable[InputFile]) -> None:
        """Note the state of files. Call this before anything is read from them."""
        by_store: dict[int, Inputs] = {}
        for file in files:
            if id(file.store) not in by_store:
                by_store[id(file.store)] = Inputs(file.store)
            by_store[id(file.store)].add(file.name)
        for group in by_store.values():
            if isinstance(group.store, ZipStore):
                self.add(group.store.archives)
            else:
                self._groups.append((group, array("q", _states(group))))

    def _check(self) -> None:
        for group, before in self._groups:
            for number, state in enumerate(_states(group)):
                if state != before[number]:
                    raise InputError(
                        f"{group[number].url} changed while it was being packed, so nothing was "
                        "published. Run pack again when nothing writes to it."
                    ) from None


def _states(files: Inputs) -> Iterator[int]:
    store, names = files.store, files.names()
    if store.remote and len(files) > _MOST_ASKED_SINGLY:
        listed = {hash(found.name): _remote_state(found) for found in store.list()}
        yield from (listed.get(hash(name), 0) for name in names)
        return
    tasks = iter(lambda: list(islice(names, 1 if store.remote else _FILES_A_TASK)), [])
    ask = partial(_ask, store)
    # Threads only slow down a local disk, and are needed for a network's.
    waited = 0.0
    for task in tasks:
        began = time.monotonic()
        yield from ask(task)
        waited = max(0, waited + time.monotonic() - began - len(task) * _QUICK_STAT_SECONDS)
        if waited > 0.1:
            break
    with ThreadPool(_THREADS) as pool:
        yield from chain.from_iterable(map_ahead(pool, ask, tasks, 2 * _THREADS))


def _ask(store: Store, names: list[str]) -> list[int]:
    if store.remote:
        return [_remote_state(store.stat(name)) for name in names]
    return [hash(InputFile(store, name).stamp()) for name in names]


def _remote_state(found: ObjectInfo | None) -> int:
    return hash((found.size, found.version)) if found else 0
