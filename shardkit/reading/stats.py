"""What a loader has delivered, and how long the training loop waited for it."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from shardkit.shards.counters import Count, Measure, Seconds

_REMEMBERED_WAITS = 100_000


class Stats:
    """Time counts only while a pass is open, so a pause between epochs flatters nothing."""

    def __init__(self) -> None:
        self.totals: dict[Measure, float] = defaultdict(int)
        self.waits: deque[float] = deque(maxlen=_REMEMBERED_WAITS)
        self._batches = self._samples = 0
        self._waiting = self._working = 0.0

    def add_totals(self, totals: Mapping[Measure, float]) -> None:
        for measure, amount in totals.items():
            self.totals[measure] += amount

    def add_batch(self, samples: int, wait_seconds: float) -> None:
        self._batches += 1
        self._samples += samples
        self._waiting += wait_seconds
        self.waits.append(wait_seconds)

    def add_step(self, seconds: float) -> None:
        self._working += seconds

    def report(self) -> dict[str, Any]:
        seconds = self._waiting + self._working
        p50, p95, p99 = np.percentile(self.waits or [0.0], [50, 95, 99]).tolist()
        return {
            "batches": self._batches,
            "samples": self._samples,
            "seconds": seconds,
            "samples_per_second": self._samples / seconds if seconds else 0.0,
            "bytes_per_second": self.totals["bytes"] / seconds if seconds else 0.0,
            "wait_p50": p50,
            "wait_p95": p95,
            "wait_p99": p99,
            "supply_efficiency": self._working / seconds if seconds else 0.0,
            **{measure: int(self.totals[measure]) for measure in get_args(Count)},
            **{measure: float(self.totals[measure]) for measure in get_args(Seconds)},
        }
