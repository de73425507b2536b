"""Cutting a line of samples into lanes and batches.

Batch m comes from lane m % lanes and goes to rank m % world size:

    lane 0   | 0 | 4 | 8 |        rank 0, worker 0
    lane 1   | 1 | 5 | 9 |        rank 1, worker 0
    lane 2   | 2 | 6 |            rank 0, worker 1
    lane 3   | 3 | 7 |            rank 1, worker 1
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class BatchLayout:
    """All that decides which samples share a batch."""

    world_size: int
    """The batches of one step. With pinned lanes it is their number, whatever the ranks."""
    lanes: int
    batch_size: int
    drop_last: bool
    bucket_by: str = ""
    budget: float = 0

    def bucketing(self) -> str:
        if not self.bucket_by:
            return "no buckets"
        return f"bucket_by={self.bucket_by!r} and {'a budget' if self.budget else 'a batch size'}"


class Batches:
    """The batches that a layout makes of so many samples. Its last two steps share what is left."""

    def __init__(self, samples: int, layout: BatchLayout) -> None:
        self.samples = samples
        self.layout = layout
        step = layout.world_size * layout.batch_size
        steps = samples // step if layout.drop_last else -(-samples // step)
        self.count = steps * layout.world_size
        sharing = min(self.count, 2 * layout.world_size)
        self._full = self.count - sharing
        rest = min(samples, steps * step) - self._full * layout.batch_size
        self._short_size, larger = divmod(rest, sharing or 1)
        self._larger = self._full + larger
        self.filled = self.count if self._short_size else self._larger
        """The batches from this one on have no sample of their own."""

    def size(self, batch: int) -> int:
        if batch < self._full:
            return self.layout.batch_size
        return self._short_size + (batch < self._larger)

    def taken(self, done: int) -> NDArray[np.int64]:
        """Return how many of each lane's samples lie in the first `done` batches."""
        lanes = self.layout.lanes
        full, larger, all_ = (
            (min(done, end) + lanes - 1 - np.arange(lanes)) // lanes
            for end in (self._full, self._larger, self.count)
        )
        return full * self.layout.batch_size + (all_ - full) * self._short_size + larger - full

    def lane_starts(self) -> list[int]:
        """Return where each lane starts, then where the dropped samples do, then their end."""
        return [0, *self.taken(self.count).cumsum().tolist(), self.samples]
