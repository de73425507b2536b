"""Cutting a line of samples into lanes and batches.

Batch m comes from lane m % lanes and goes to rank m % world size:

    lane 0   | 0 | 4 | 8 |        rank 0, worker 0
    lane 1   | 1 | 5 | 9 |        rank 1, worker 0
    lane 2   | 2 | 6 |            rank 0, worker 1
    lane 3   | 3 | 7 |            rank 1, worker 1
"""

from dataclasses import dataclass
from itertools import accumulate


@dataclass(frozen=True, slots=True)
class Cut:
    """All that decides which samples share a batch."""

    world_size: int
    """The batches of one step. With pinned lanes it is their number, whatever the ranks."""
    lanes: int
    batch_size: int
    drop_last: bool


class Batches:
    """The batches that a cut makes of so many samples. Its last two steps share what is left."""

    def __init__(self, samples: int, cut: Cut) -> None:
        self.samples = samples
        self.cut = cut
        step = cut.world_size * cut.batch_size
        steps = samples // step if cut.drop_last else -(-samples // step)
        self.count = steps * cut.world_size
        sharing = min(self.count, 2 * cut.world_size)
        self._full = self.count - sharing
        rest = min(samples, steps * step) - self._full * cut.batch_size
        self._short_size, larger = divmod(rest, sharing or 1)
        self._larger = self._full + larger
        self.filled = self.count if self._short_size else self._larger
        """The batches from this one on have no sample of their own."""

    def size(self, batch: int) -> int:
        if batch < self._full:
            return self.cut.batch_size
        return self._short_size + (batch < self._larger)

    def taken(self, lane: int, done: int) -> int:
        """Return how many of a lane's samples lie in the first `done` batches."""
        full, larger, all_ = (
            len(range(lane, min(done, end), self.cut.lanes))
            for end in (self._full, self._larger, self.count)
        )
        return full * self.cut.batch_size + (all_ - full) * self._short_size + larger - full

    def lane_starts(self) -> list[int]:
        """Return where each lane starts, then where the dropped samples do, then their end."""
        sizes = (self.taken(lane, self.count) for lane in range(self.cut.lanes))
        return [*accumulate(sizes, initial=0), self.samples]
