"""Running totals of what reading costs."""

import threading
import time
from collections import defaultdict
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

    def timing(self, measure: Measure) -> "_Timing":
        return _Timing(self, measure)

    def take(self) -> dict[Measure, float]:
        """Return the totals since the last call."""
        with self._lock:
            totals = dict(self._totals)
            self._totals.clear()
        return totals


class _Timing:
    """A class, which takes a third of a generator's time in every batch."""

    __slots__ = ("_counters", "_measure", "_start")

    def __init__(self, counters: Counters, measure: Measure) -> None:
        self._counters, self._measure = counters, measure

    def __enter__(self) -> None:
        self._start = time.perf_counter()

    def __exit__(self, *exc_info: object) -> None:
        self._counters.add(self._measure, time.perf_counter() - self._start)
