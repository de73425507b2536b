"""What keeps a writer that has lost its lease from changing anything."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass

from shardkit.errors import StorageError
from shardkit.storage.conditions import Condition
from shardkit.storage.store import ObjectInfo, Store
from shardkit.threads import pause
from shardkit.transfer.publish.state_file import read_state


@dataclass(frozen=True, slots=True)
class LeaseTimes:
    """All in seconds. Every version of shardkit must agree on `lasts`."""

    lasts: float = 15
    """How long after its last renewal a lease may be taken over."""
    renew_every: float = 3
    margin: float = 3
    """How long before that the holder's requests expire. It allows for clocks that differ."""
    shortest_request: float = 3
    """The least time that a request is given to arrive."""

    @property
    def usable(self) -> float:
        return self.lasts - self.margin


class LeaseLostError(StorageError):
    """Another writer has taken over."""


def lease_lost(url: str) -> LeaseLostError:
    return LeaseLostError(
        f"Another writer took over {url} while this one was silent, so this one published "
        "nothing. Check what is there now, and run it again."
    )


@dataclass(frozen=True, slots=True)
class Fence:
    seconds_left: Callable[[], float]
    """Returns for how long the lease is certain to last, or raises `LeaseLostError`."""
    conditional: bool
    """Whether the store honours conditional writes."""
    before_replacing: Callable[[], None] | None = None

    def creating(self) -> Condition:
        return Condition(absent=self.conditional, seconds_left=self.seconds_left)

    def replacing(self, version: str | None = None) -> Condition:
        """Return the condition for a request that overwrites or deletes."""
        if self.before_replacing:
            self.before_replacing()
        return Condition(False, version if self.conditional else None, self.seconds_left)

    def writing_over(self, found: ObjectInfo | None) -> Condition:
        return self.replacing(found.version) if found else self.creating()


class RemoteLease:
    """A lease as another process sees it, by reading the state. It can be pickled."""

    def __init__(self, store: Store, prefix: str, holder: str, times: LeaseTimes) -> None:
        # It is asked in the middle of a request, so it must not wait for that request's slot.
        self._store = copy.deepcopy(store)
        self._prefix = prefix
        self._holder = holder
        self._times = times

    def seconds_left(self) -> float:
        give_up_at = time.monotonic() + self._times.lasts
        while (asked_at := time.monotonic()) < give_up_at:
            found = read_state(self._store, self._prefix)
            if found is None or found.state.holder != self._holder:
                break
            age = found.stored.age_seconds + time.monotonic() - asked_at
            if (left := self._times.usable - age) >= self._times.shortest_request:
                return left
            pause(self._times.renew_every / 3)
        raise lease_lost(self._store.url)
