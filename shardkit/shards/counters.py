"""Running totals of what reading costs."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Count = Literal["fetched_bytes", "cache_hits", "cache_misses", "retries", "skipped", "repeated"]
Seconds = Literal[
    "fetch_seconds", "decompress_seconds", "parse_seconds", "decode_seconds", "collate_seconds"
]
Measure = Literal["bytes", Count, Seconds]


class Counters:
    """Any thread adds to it, and one takes what has come together."""

    def __init__(self) -> None:
        self._totals: dict[Measure, float] = defaultdict(int)
        self._lock = threading.Lock()

    def add(self, measure: Measure, amount: float = 1) -> None:
        with self._lock:
            self._totals[measure] += amount

    @contextmanager
    def timing(self, measure: Measure) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add(measure, time.perf_counter() - start)

    def take(self) -> dict[Measure, float]:
        """Return the totals since the last call."""
        with self._lock:
            totals = dict(self._totals)
            self._totals.clear()
        return totals
