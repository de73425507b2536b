"""The cache's share of the disk: what is let in, and what goes to make room for it.

An epoch reads everything once before it reads anything twice, so a cache that dropped this
dataset's oldest blocks for its newest would never hit. Other datasets make room; once this one
fills the budget alone, it keeps what it has.
"""

import os
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from shardkit.errors import warn
from shardkit.shards.cache.files import FILE_NAME, CacheFile, write_entry
from shardkit.shards.cache.locks import LockFile, lock_file
from shardkit.units import GB, KiB

LEAST_BUDGET_BYTES = 32 * KiB

_LEDGER_LOCK = 0
_LEDGER = struct.Struct("<QQ")
# The holder of a lock may have been suspended. Nobody waits for it longer than this.
_LEDGER_WAIT_SECONDS, _FETCH_WAIT_SECONDS = 10, 60
_REST_SECONDS = 30
_RECOUNT_SECONDS = 5
_STALE_SECONDS = 24 * 3600


class _Found(NamedTuple):
    last_used: float
    name: str
    charge: int


class _Disk(NamedTuple):
    unit_bytes: int
    spare_bytes: int
    """What is free, less a margin for the checkpoints and logs of the run that we serve."""

    def charge(self, size: int) -> int:
        """Return the most disk that a file can take, with its extents and its name."""
        return size + size // 256 + 2 * self.unit_bytes if size else 0


class CacheFolder:
    """Never raises for the disk's sake: what cannot be kept is only fetched again."""

    def __init__(self, path: Path, budget: int, own_names: frozenset[str]) -> None:
        """`own_names` are the files of the dataset that is being read."""
        self.path = path
        self._budget = budget
        self.own_names = own_names
        self._ledger: LockFile | None = None
        self._admitting = True
        self._resting_until = self._full_until = 0.0
        self._warned = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_ledger": None, "_resting_until": 0.0, "_full_until": 0.0}

    def tidy(self) -> None:
        """Count the files afresh, and shrink to the budget if an earlier job had a larger one."""
        with self._excused():
            ledger = self._open_ledger()
            with ledger.hold(_LEDGER_LOCK, _LEDGER_WAIT_SECONDS):
                _book(ledger, self._make_room(0, self._disk()))

    @contextmanager
    def claim(self, file: CacheFile, entries: Iterable[int]) -> Iterator[None]:
        """Wait until nobody else is fetching these entries, which must be in ascending order."""
        with ExitStack() as stack:
            # Waiting is of no use if the other will not be able to keep what it fetched.
            if self._admitting and time.monotonic() >= self._resting_until:
                with suppress(OSError):
                    locks = self._open_ledger()
                    for number in map(file.lock_number, entries):
                        stack.enter_context(locks.hold(number, _FETCH_WAIT_SECONDS))
            yield

    def keep(self, file: CacheFile, entry: int, data: memoryview) -> None:
        if time.monotonic() < self._resting_until:
            return
        with self._excused(), ExitStack() as stack:
            ledger, disk = self._open_ledger(), self._disk()
            with ledger.hold(_LEDGER_LOCK, _LEDGER_WAIT_SECONDS):
                used = self._admit(disk.charge(file.table_bytes + len(data)), ledger, disk)
                self._admitting = used is not None
                if used is None:
                    return
                descriptor = file.open_to_add()
                stack.callback(os.close, descriptor)
                size = os.fstat(descriptor).st_size
                offset = max(size, file.table_bytes)
                # Booked first, so that a kill leaves the ledger too high and never too low.
                _book(ledger, used + disk.charge(offset + len(data)) - disk.charge(size))
                os.ftruncate(descriptor, offset + len(data))
            write_entry(descriptor, entry, offset, data)

    def _admit(self, wanted: int, ledger: LockFile, disk: _Disk) -> int | None:
        """Return the bytes in use once `wanted` more would fit, or None if they cannot."""
        used = _booked(ledger)
        if used is not None and wanted <= min(self._budget - used, disk.spare_bytes):
            return used
        if wanted > self._budget or time.monotonic() < self._full_until:
            return None
        used, disk = self._make_room(wanted, disk), self._disk()
        _book(ledger, used)
        if wanted <= min(self._budget - used, disk.spare_bytes):
            return used
        self._full_until = time.monotonic() + _RECOUNT_SECONDS
        if wanted <= self._budget - used:
            self._warn_once("Its disk is nearly full")
        return None

    def _make_room(self, wanted: int, disk: _Disk) -> int:
        """Delete the files that were used longest ago, and return the bytes that stay in use."""
        files = sorted(self._files(disk), key=lambda file: (self._is_needed(file), file))
        fixed = self.path.stat().st_blocks * 512 + 2 * disk.unit_bytes
        used = fixed + sum(file.charge for file in files)
        # A little extra, or each small shard would cost a listing of the folder.
        room = min(self._budget, used + disk.spare_bytes)
        target = room - wanted - room // 64 if wanted and used + wanted > room else self._budget
        for file in files:
            if used <= (self._budget if self._is_needed(file) else target):
                break
            with suppress(PermissionError):  # It is another user's.
                (self.path / file.name).unlink(missing_ok=True)
                used -= file.charge
        return used

    def _is_needed(self, file: _Found) -> bool:
        return file.name in self.own_names and time.time() - file.last_used < _STALE_SECONDS

    def _files(self, disk: _Disk) -> Iterator[_Found]:
        with os.scandir(self.path) as listing:
            for found in listing:
                if FILE_NAME.fullmatch(found.name) and found.is_file(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        status = found.stat()
                        charge = max(disk.charge(status.st_size), status.st_blocks * 512)
                        yield _Found(status.st_mtime, found.name, charge)

    def _disk(self) -> _Disk:
        disk = os.statvfs(self.path)
        margin = min(GB, disk.f_blocks * disk.f_frsize // 20)
        spare = disk.f_bavail * disk.f_frsize - margin if disk.f_blocks else self._budget
        return _Disk(disk.f_frsize, spare)

    def _open_ledger(self) -> LockFile:
        self._ledger = lock_file(self.path / "ledger")
        return self._ledger

    @contextmanager
    def _excused(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass  # The folder was deleted just now, and the next block makes it again.
        except OSError as error:
            self._resting_until = time.monotonic() + _REST_SECONDS
            self._warn_once(error.strerror or str(error))

    def _warn_once(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            warn(
                f"Cannot add to the cache in {self.path.parent}: {reason}. "
                "Reading goes on, and fetches what the cache lacks."
            )


def _booked(ledger: LockFile) -> int | None:
    """Return the bytes in use, or None if the ledger is new or damaged."""
    data = os.pread(ledger.descriptor, _LEDGER.size, 0).ljust(_LEDGER.size)
    used, checksum = _LEDGER.unpack(data)
    return used if checksum == xxh3_64_intdigest(b"%d" % used) else None


def _book(ledger: LockFile, used: int) -> None:
    os.pwrite(ledger.descriptor, _LEDGER.pack(used, xxh3_64_intdigest(b"%d" % used)), 0)
