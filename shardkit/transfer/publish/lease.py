"""The right to write at one location, kept in `.publish.json` and renewed in the background."""

import copy
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from shardkit.errors import InputError, StorageError, warn
from shardkit.format.publish_state import STATE_NAME, PublishState
from shardkit.progress import Progress
from shardkit.storage.conditions import Condition, ConditionFailedError
from shardkit.storage.retry import GaveUpError
from shardkit.storage.store import Store
from shardkit.threads import ThreadPool, pause
from shardkit.transfer.publish.fence import (
    Fence,
    LeaseLostError,
    LeaseTimes,
    RemoteLease,
    lease_lost,
)
from shardkit.transfer.publish.location import Location
from shardkit.transfer.publish.state_file import (
    StoredState,
    honours_conditions,
    is_same,
    read_state,
    replace_state,
)
from shardkit.units import format_duration

TIMES = LeaseTimes()

_MOST_TRIES = 5


class BusyError(InputError):
    """Another writer is at work."""


def busy(url: str, holder: str | None) -> BusyError:
    command = (holder or "pack").partition("-")[0]
    return BusyError(
        f"Another {command} is writing to {url}. Wait for it to end, or write elsewhere."
    )


class Lease:
    """Where a lock keeps other writers out already, it only stores the state."""

    def __init__(
        self, location: Location, command: str, is_locked: bool, is_intact: Callable[[Store], bool]
    ) -> None:
        """`is_intact` says whether the dataset is as the holder left it, after a lapse."""
        self.holder = f"{command}-{secrets.token_hex(8)}"
        self.state = PublishState()
        self.inherited = PublishState()
        """What the last writer left."""
        self._location, self._prefix = location, location.prefix
        self._is_locked, self._is_intact = is_locked, is_intact
        self._conditional = location.store.conditional_writes
        self._times = TIMES
        self._stored: StoredState | None = None
        self._renewed_at = 0.0
        self.is_held = False
        self.needs_clearing = False
        """Whether a late renewal has brought back a state that a rival had removed."""
        self._writing = threading.RLock()
        self._renewer = ThreadPool(1)
        # With retries of its own: renewals must not count as the progress of a failing upload.
        self._spare_store = copy.deepcopy(location.store)

    def acquire(self, dead_holder: str | None, progress: Progress) -> None:
        """Wait out a silent holder, unless it is known to be dead, and refuse a live one."""
        store = self._location.store
        for _ in range(_MOST_TRIES):
            found = read_state(store, self._prefix)
            if not self._is_locked and found and found.state.holder != dead_holder:
                found = self._outwait(found, progress)
            self.inherited = found.state if found else PublishState()
            self._stored, self._renewed_at = found, time.monotonic()
            self.state = replace(self.inherited, holder=self.holder)
            with suppress(ConditionFailedError):
                if not self._is_locked:
                    self._store_state(store, self.state)
                break
            self._notice_false_refusal(found, read_state(store, self._prefix))
        else:
            raise StorageError(
                f"{self._location.url}/{STATE_NAME}: the store accepted it, and does not hold it. "
                "Check the store, any proxy in front of it, and that nothing else writes there."
            )
        self.is_held = True
        if not self._is_locked:
            if self._conditional and self._stored:
                self._set_conditional(honours_conditions(store, self._prefix, self._stored))
            self._renewer.submit(self._keep_renewing)

    def fence(self, before_replacing: Callable[[], None] | None = None) -> Fence:
        return Fence(self.seconds_left, self._conditional, before_replacing)

    def remote_fence(self) -> Fence:
        """Return a fence that other processes can use."""
        lease = RemoteLease(self._location.store, self._prefix, self.holder, self._times)
        return Fence(lease.seconds_left, self._conditional)

    def seconds_left(self) -> float:
        if self._is_locked:
            return self._times.usable
        if not self._conditional:  # A rival may have taken the lease at the same moment.
            with self._writing:
                self._reread(self._spare_store)
        while not self.is_held or self._time_left() < self._times.shortest_request:
            with self._writing:
                if not self.is_held or self._time_left() < self._times.shortest_request:
                    self._renew(self._spare_store, self.state)
        return self._time_left()

    def update(self, **changes: Any) -> None:
        """Change the state, or raise `LeaseLostError`."""
        with self._writing:
            self._renew(self._location.store, replace(self.state, **changes))

    def release(self, state: PublishState) -> None:
        """Leave `state` for the next writer, or no file if it says nothing."""
        self._renewer.shutdown()
        with self._writing, suppress(LeaseLostError):
            store, state = self._location.store, replace(state, holder=None)
            if state != PublishState() or (self._stored and not self._remove(store)):
                self._renew(store, state)
            self.is_held = False

    def abandon(self) -> None:
        """Let the lease run out, with no further request."""
        self._renewer.shutdown()
        self.is_held = False

    def _outwait(self, found: StoredState, progress: Progress) -> StoredState | None:
        """Return the state once its holder has ended or fallen silent, and refuse a live one."""
        for renewals in range(2):  # One renewal may have been on its way when its writer died.
            if not found.state.holder:
                return found
            wait = self._times.lasts - found.stored.age_seconds
            if wait > 0 and not renewals:
                progress.note(
                    f"Waiting up to {format_duration(wait)} to see whether the last writer of "
                    f"{self._location.url} is still at work."
                )
            ends_at, latest = time.monotonic() + wait, found
            while latest.stored.data == found.stored.data:
                if (left := ends_at - time.monotonic()) <= 0:
                    return latest
                pause(min(left, self._times.renew_every / 6))
                if not (seen := read_state(self._location.store, self._prefix)):
                    return None
                latest = seen
            found = latest
        if found.state.holder:
            raise busy(self._location.url, found.state.holder)
        return found

    def _time_left(self) -> float:
        return self._renewed_at + self._times.usable - time.monotonic()

    def _keep_renewing(self) -> None:
        while self.is_held:
            pause(self._times.renew_every)
            # The next request that needs the lease meets the same failure, and reports it.
            with suppress(StorageError), self._writing:
                self._renew(self._spare_store, self.state)

    def _renew(self, store: Store, state: PublishState) -> None:
        if not self.is_held:
            raise lease_lost(self._location.url)
        if self._is_locked:
            self._store_state(store, state)
            return
        if self._time_left() <= 0:
            self._reread(store)
        sent_at = time.monotonic()
        self._store_ours(store, state)
        # MinIO ignores If-Match on a name that is free, so a rival may have come and gone.
        if self._time_left() <= 0 and state.holder and not self._is_intact(store):
            self.is_held = False
            self.needs_clearing = True
            raise lease_lost(self._location.url)
        self._renewed_at = sent_at

    def _store_ours(self, store: Store, state: PublishState) -> None:
        for _ in range(_MOST_TRIES):
            before = self._stored
            with suppress(ConditionFailedError):
                self._store_state(store, state)
                return
            self._reread(store)
            self._notice_false_refusal(before, self._stored)
        raise StorageError(f"{self._location.url}/{STATE_NAME} cannot be written.")

    def _store_state(self, store: Store, state: PublishState) -> None:
        old, conditional = self._stored, self._conditional
        self._stored = replace_state(store, self._prefix, old, state, conditional=conditional)
        self.state = state

    def _reread(self, store: Store) -> None:
        """Raise unless the state is ours. A write that seemed to fail may have changed it."""
        found = read_state(store, self._prefix) if self.is_held else None
        if found is None or found.state.holder != self.holder:
            self.is_held = False
            raise lease_lost(self._location.url)
        self._stored = found

    def _remove(self, store: Store) -> bool:
        """Return False where that is not allowed."""
        tries = count()

        def seconds_left() -> float:
            if next(tries):  # The first may have worked, and a rival have come since.
                self._reread(self._spare_store)
            return self.seconds_left()

        self.seconds_left()
        version = self._stored.stored.version if self._stored and self._conditional else None
        try:
            store.delete_if(self._prefix + STATE_NAME, Condition(False, version, seconds_left))
        except (GaveUpError, LeaseLostError):
            raise
        except StorageError:
            return False
        return True

    def _notice_false_refusal(self, before: StoredState | None, after: StoredState | None) -> None:
        """Some stores refuse every If-Match, since the ETag that they compare is another."""
        if before and is_same(before, after):
            self._set_conditional(False)

    def _set_conditional(self, conditional: bool) -> None:
        if self._conditional and not conditional:
            warn(
                f"The store of {self._location.url} does not honour conditional writes. Make sure "
                "that no two commands start to write there at the same moment."
            )
        self._conditional = conditional
