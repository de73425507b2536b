"""An epoch in buckets: whole steps of one bucket each, evenly spread, and then the leftovers.

    | a a a a | b b b b | a a a a | c c c c | a a a a | a a b c | c d d d |      4 ranks

The leftovers share the last steps, where batches are split until every rank has one.
"""

import heapq
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.plan.batches import BatchLayout
from shardkit.plan.cursor import Cursor
from shardkit.plan.interleave import PHASES, counts_before, kind_at
from shardkit.plan.passes import Deal, Piece, UnreadSamples
from shardkit.plan.sequence import Numbers, ShuffleConfig
from shardkit.shuffling import permutation, random_bits

_BUCKETS, _CANDIDATES = 32, 256


def longest_by_bucket(lengths: NDArray[Any]) -> NDArray[Any]:
    """Return the upper ends of the buckets that pad these lengths least."""
    ordered = np.sort(lengths)
    evenly = np.arange(1, _CANDIDATES + 1) / _CANDIDATES
    by_rank = np.ceil(evenly * len(ordered)).astype(np.int64)
    by_length = ordered.searchsorted(evenly * float(ordered[-1]), side="right")
    ends = np.unique(ordered[np.concatenate([by_rank, by_length]).clip(1) - 1])
    before = np.concatenate([[0], ordered.searchsorted(ends, side="right")])
    # The cost of one bucket from each candidate to each later one, and then the cheapest path.
    counts = before[None, 1:] - before[:-1, None]
    costs = np.where(counts > 0, counts * ends.astype(float), np.inf)
    best, choices = costs[0], []
    for _ in range(min(_BUCKETS, len(ends)) - 1):
        paths = np.concatenate([[np.inf], best[:-1]])[:, None] + costs
        best = paths.min(axis=0)
        choices.append(paths.argmin(axis=0))
    chosen = [len(ends) - 1]
    for starts in reversed(choices):
        chosen.append(starts[chosen[-1]] - 1)
    return ends[chosen[::-1]]


class BucketBatches:
    """The batches that a layout makes of so many samples in each bucket."""

    def __init__(self, samples: Numbers, sizes: Numbers, layout: BatchLayout, seed: int) -> None:
        self.layout, self._sizes = layout, sizes
        ranks, workers = layout.world_size, layout.lanes // layout.world_size
        steps, rest = np.divmod(samples, ranks * sizes)
        self._full = int(steps.sum()) * ranks
        self._phases = [(seed + n * PHASES // workers) % PHASES for n in range(workers)]
        turns = [len(range(worker, int(steps.sum()), workers)) for worker in range(workers)]
        self._steps = np.diff(counts_before(steps, np.cumsum([0, *turns]), seed % PHASES), axis=0)
        """By worker, and then by bucket."""
        self._ends = [list(accumulate(row, initial=0)) for row in self._steps.tolist()]
        self._leftovers = _leftovers(rest, sizes, layout, seed)
        self.filled = self._full + len(self._leftovers)
        self.count = self.filled + -self.filled % ranks

    def bucket_and_size(self, batch: int) -> tuple[int, int]:
        """A batch that has no sample of its own has size 0."""
        if batch >= self._full:
            return self._leftovers[batch - self._full] if batch < self.filled else (0, 0)
        turn, lane = divmod(batch, self.layout.lanes)
        worker = lane // self.layout.world_size
        bucket, _ = kind_at(self._ends[worker], turn, self._phases[worker])
        return bucket, int(self._sizes[bucket])

    def size(self, batch: int) -> int:
        return self.bucket_and_size(batch)[1]

    def taken(self, done: int) -> Numbers:
        """Return the samples of the first `done` batches, by lane and then by bucket."""
        lanes = np.arange(self.layout.lanes)
        turns = (min(done, self._full) + len(lanes) - 1 - lanes) // len(lanes)
        workers = lanes // self.layout.world_size
        taken = counts_before(self._steps[workers], turns, np.array(self._phases)[workers])
        taken *= self._sizes
        for batch in range(self._full, min(done, self.filled)):
            bucket, size = self.bucket_and_size(batch)
            taken[batch % len(lanes), bucket] += size
        return taken


class BucketPlan:
    def __init__(
        self, samples: Numbers, longest: NDArray[Any], shuffle: ShuffleConfig, cursor: Cursor
    ) -> None:
        """`longest` has a length for each bucket, where batches have a budget."""
        self.cursor, self.done = cursor, cursor.stretches[-1].done
        self._samples, self._shuffle = samples, shuffle
        self._stretches: list[BucketBatches] = []
        self.is_possible = True
        seed = random_bits(shuffle.seed, cursor.epoch, "buckets") if shuffle.shuffle else 0
        for stretch in cursor.stretches:
            layout = stretch.layout
            sizes = np.full(len(samples), layout.batch_size)
            if layout.budget:
                sizes = _sizes_within(layout.budget, longest, self._samples)
            self.batches = BucketBatches(samples, sizes, layout, seed)
            self.is_possible &= stretch.done <= self.batches.count
            self._stretches.append(self.batches)
            samples = samples - self.batches.taken(stretch.done).sum(axis=0)

    def pieces(self, batch: int) -> list[Iterator[Piece]]:
        """Return each bucket's samples in a lane, from one of its batches on."""
        lane = batch % self.batches.layout.lanes
        skipped = self.batches.taken(batch)[lane].tolist()
        return [deal.pieces(lane, count) for deal, count in zip(self._deals, skipped, strict=True)]

    @cached_property
    def _deals(self) -> list[Deal]:
        epoch, sizes = self.cursor.epoch, self._samples.tolist()
        unread = [UnreadSamples(size, epoch * size) for size in sizes]
        # Half the usual windows, since a lane also keeps the blocks that its buckets share.
        windows = [max(1, self._shuffle.shuffle_bytes * size // (2 * sum(sizes))) for size in sizes]
        for batches, stretch in zip(self._stretches, self.cursor.stretches, strict=True):
            deals = list(map(Deal, unread, batches.taken(batches.count).T, windows))
            if batches is not self.batches:
                unread = list(map(Deal.rest, deals, batches.taken(stretch.done).T))
        return deals


def _sizes_within(budget: float, longest: NDArray[Any], samples: Numbers) -> Numbers:
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.minimum(np.floor(budget / longest), samples)
    sizes -= sizes * longest > budget  # The division may have rounded up.
    return np.asarray(sizes.clip(1), np.int64)


def _leftovers(
    rest: Numbers, sizes: Numbers, layout: BatchLayout, seed: int
) -> list[tuple[int, int]]:
    """Return the bucket and size of each batch after the whole steps."""
    left, ranks = rest.tolist(), layout.world_size
    if layout.drop_last:
        buckets = np.repeat(np.arange(len(rest)), rest // sizes)
        kept = np.sort(buckets[permutation(len(buckets), seed)][len(buckets) % ranks :])
        return [(bucket, int(sizes[bucket])) for bucket in kept.tolist()]
    counts = (-(-rest // sizes)).tolist()
    largest = [(-left[n] / count, n) for n, count in enumerate(counts) if count < left[n]]
    heapq.heapify(largest)
    for _ in range(-sum(counts) % ranks):
        if largest:
            _, n = heapq.heappop(largest)
            counts[n] += 1
            if counts[n] < left[n]:
                heapq.heappush(largest, (-left[n] / counts[n], n))
    return [(n, (left[n] + k) // count) for n, count in enumerate(counts) for k in range(count)]
