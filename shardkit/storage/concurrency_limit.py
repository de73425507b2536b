"""How many requests may be in flight while a store throttles."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from shardkit.threads import pause


class ConcurrencyLimit:
    """Unlimited until the store throttles. Then the limit halves, and successes raise it again.

    It returns quickly to the last limit that was not throttled, and probes above that less often
    each time that fails. So a store with a fixed limit is kept full rather than half full.
    """

    def __init__(self) -> None:
        self.limit = sys.maxsize
        self._safe_limit = sys.maxsize
        self._in_flight = 0
        self._generation = 0
        self._failed_probes = 0
        self._successes = 0
        self._successes_per_step = 1
        self._changed = threading.Condition()

    @contextmanager
    def slot(self) -> Iterator[int]:
        """Wait for room, and yield how often the limit has been halved, for `throttled`."""
        with self._changed:
            while self._in_flight >= self.limit:
                self._changed.wait(0.1)
                pause(0)
            self._in_flight += 1
            generation = self._generation
        try:
            yield generation
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify(2)

    def throttled(self, generation: int) -> None:
        with self._changed:
            others = max(1, self._in_flight - 1)
            # Requests that were sent together are refused together, which counts as one refusal.
            if generation == self._generation:
                self._generation += 1
                same_ceiling = self.limit > self._safe_limit == others
                self._failed_probes = min(self._failed_probes + 1, 4) if same_ceiling else 0
                self.limit = max(1, min(self.limit, self._in_flight) // 2)
                self._safe_limit = others
            self._safe_limit = min(self._safe_limit, others)
            self._successes, self._successes_per_step = (
                0,
                (2 * self._safe_limit) << self._failed_probes,
            )

    def succeeded(self) -> None:
        with self._changed:
            if self.limit < self._safe_limit:
                self.limit = self._safe_limit if self._failed_probes else self.limit + 1
                self._changed.notify_all()
                return
            self._successes += 1
            if self._successes >= self._successes_per_step:
                self.limit += 1
                self._successes, self._successes_per_step = 0, self._successes_per_step // 2
