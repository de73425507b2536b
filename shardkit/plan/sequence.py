"""The samples of an epoch in one line: shards in groups, blocks in windows.

    | group                                       | group                    |
    | blocks of up to 64 shards, permuted         |                          |
    | lane                        | lane                       | lane        |
    |w| w | window  | window      |w| w | window  | window     |w| w |window |

A window's samples are permuted among themselves, and no window crosses a group or a lane.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.shuffling import permutation

Numbers = NDArray[np.int64]

LEAST_SAMPLE_BYTES = 128
"""What shuffling costs a sample. Counting it keeps a narrow table's windows in bounds."""

FAR_EPOCHS = 2**32
"""The stride of the orders of an endless pass, so that none is that of a real epoch."""

_FIRST_WINDOW_SHARES = (8, 4, 2)


@dataclass(frozen=True, slots=True)
class ShuffleConfig:
    shuffle: bool
    seed: int
    shuffle_bytes: int
    shuffle_shards: int


class BlockSizes(NamedTuple):
    samples: Numbers
    raw_bytes: Numbers


@dataclass(frozen=True, slots=True, eq=False)
class Population:
    """The samples to put in order. A *position* counts all samples, an *index* selected ones."""

    shard_starts: Numbers
    """The position of each shard's first sample, and then the number of samples."""
    shard_raw_bytes: Numbers
    selection: Numbers | None = None
    """Positions in ascending order, or None for all."""
    least_sample_bytes: int = LEAST_SAMPLE_BYTES
    keeps_neighbours: bool = False
    """Whether lanes that share a block take neighbours, rather than a random part."""
    interleaved: bool = False
    """Whether it is read beside others, a part at a time. It is then never permuted whole, and
    the selection has no bearing on the order of the blocks, so that buckets can share them."""
    lone_bytes: int = 0
    """Unless 0, a block's samples share its memory, and the selected ones take it all, or this
    much each."""
    skipped: Numbers | None = None
    """In place of a selection of nearly all: the positions that it lacks, in ascending order."""

    def indices(self, positions: Numbers) -> Numbers:
        """Return how many selected samples lie before each position."""
        if self.skipped is not None:
            return positions - np.searchsorted(self.skipped, positions)
        return positions if self.selection is None else np.searchsorted(self.selection, positions)

    def positions(self, indices: Numbers) -> Numbers:
        if self.skipped is not None:
            kept_before = self.skipped - np.arange(len(self.skipped))
            return indices + np.searchsorted(kept_before, indices, side="right")
        return indices if self.selection is None else self.selection[indices]

    def shard_samples(self) -> Numbers:
        return np.diff(self.indices(self.shard_starts))

    def raw_bytes(self) -> float:
        """An estimate for a selection, which takes samples to be of their shard's mean size."""
        shares = self.shard_samples() / np.diff(self.shard_starts).clip(1)
        return float(shares @ self.shard_raw_bytes)

    def is_permuted_whole(self, config: ShuffleConfig) -> bool:
        if self.interleaved:
            return False
        samples = self.shard_samples()
        # Every lane then reads every block, so whole shards count, however little is selected.
        size = max(self.shard_raw_bytes[samples > 0].sum(), samples.sum() * self.least_sample_bytes)
        return bool(config.shuffle and config.shuffle_shards > 1 and size <= config.shuffle_bytes)


class _Blocks(NamedTuple):
    """A group's blocks, in the order of the sequence."""

    starts: Numbers
    """Where each starts in the sequence, and where the last ends."""
    first_indices: Numbers
    sample_bytes: Numbers


class EpochSequence:
    """Asks `block_sizes` only about the shards of the groups that are read."""

    def __init__(
        self,
        population: Population,
        config: ShuffleConfig,
        epoch: int,
        lane_starts: Sequence[int],
        block_sizes: Callable[[list[int]], Sequence[BlockSizes]],
    ) -> None:
        self._population = population
        self._config = config
        self._epoch = epoch
        self._lane_starts = lane_starts
        self._block_sizes = block_sizes
        self._whole = population.is_permuted_whole(config)
        samples = population.shard_samples()
        dealt = np.diff(population.shard_starts) if population.interleaved else samples
        self._shards, self._group_firsts = self._deal(dealt)
        self._group_starts = np.cumsum([0, *samples[self._shards]])[self._group_firsts].tolist()
        self._borders = sorted({*lane_starts, *self._group_starts})

    def windows(self, part: range) -> Iterator[Numbers]:
        """Yield the positions of the samples in a part of the sequence, a window at a time."""
        if self._whole:
            order = self._permutation(self._group_starts[-1], "whole")
            yield self._population.positions(order[part.start : part.stop])
            return
        group, blocks = -1, None
        first = bisect_right(self._borders, part.start) - 1
        for start, stop in pairwise(self._borders[first:]):
            if start >= part.stop:
                return
            if blocks is None or start >= blocks.starts[-1]:
                group = bisect_right(self._group_starts, start) - 1
                blocks = self._blocks(group)
            for window in self._cut_windows(blocks, range(start, stop)):
                if window.start < part.stop and part.start < window.stop:
                    wanted = slice(max(0, part.start - window.start), part.stop - window.start)
                    yield self._population.positions(self._indices(blocks, window)[wanted])

    def _permutation(self, count: int, *purpose: int | str) -> Numbers:
        if not self._config.shuffle:
            return np.arange(count)
        return permutation(count, self._config.seed, self._epoch, *purpose)

    def _deal(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        """Return the shards group after group, and where each group starts among them."""
        shards, size = np.flatnonzero(samples), self._config.shuffle_shards
        if not self._config.shuffle:
            return shards, np.array([*range(0, len(shards), size), len(shards)])
        # Like cards from a sorted deck, so that each group gets shards of every kind.
        shards = shards[self._permutation(len(shards), "ties")]
        shards = shards[np.argsort(samples[shards], kind="stable")]
        groups = -(-len(shards) // size)
        rounds = range(-(-len(shards) // groups))
        dealt = np.concatenate([self._permutation(groups, "round", n) for n in rounds])
        dealt = dealt[: len(shards)]
        sizes = np.bincount(dealt, minlength=groups)
        return shards[np.argsort(dealt, kind="stable")], np.concatenate([[0], np.cumsum(sizes)])

    def _blocks(self, group: int) -> _Blocks:
        shards = self._shards[self._group_firsts[group] : self._group_firsts[group + 1]].tolist()
        firsts, counts, sample_bytes = [], [], []
        for shard, sizes in zip(shards, self._block_sizes(shards), strict=True):
            starts = self._population.shard_starts[shard] + np.cumsum([0, *sizes.samples])
            indices = self._population.indices(starts)
            firsts.append(indices[:-1])
            counts.append(np.diff(indices))
            if lone := self._population.lone_bytes:
                sample_bytes.append(np.minimum(sizes.raw_bytes // counts[-1].clip(1), lone))
            else:
                sample_bytes.append(sizes.raw_bytes // sizes.samples)
        count = np.concatenate(counts)
        order = np.flatnonzero(count + self._population.interleaved)
        order = order[self._permutation(len(order), "blocks", group)]
        order = order[count[order] > 0]
        return _Blocks(
            starts=self._group_starts[group] + np.concatenate([[0], np.cumsum(count[order])]),
            first_indices=np.concatenate(firsts)[order],
            sample_bytes=np.concatenate(sample_bytes)[order].clip(
                self._population.least_sample_bytes
            ),
        )

    def _cut_windows(self, blocks: _Blocks, segment: range) -> list[range]:
        """Cut what one lane has of one group into windows, at the ends of blocks."""
        held, starts = _overlap(blocks, segment)
        ends = np.cumsum(np.diff(starts) * blocks.sample_bytes[held])
        total, window_bytes = int(ends[-1]), self._config.shuffle_bytes
        targets = [0]
        opens_lane = self._lane_starts[bisect_right(self._lane_starts, segment.start) - 1]
        if opens_lane == segment.start and total >= 2 * window_bytes:
            for share in _FIRST_WINDOW_SHARES:
                targets.append(targets[-1] + window_bytes // share)
        # The rest in equal windows: a small last one would mix poorly.
        rest = total - targets[-1]
        count = min(-(-rest // window_bytes), 2 * len(ends))
        targets += [targets[-1] + rest * n // count for n in range(1, count)]
        cuts = {*starts[np.searchsorted(ends, targets, side="right")].tolist(), segment.stop}
        return [range(start, stop) for start, stop in pairwise(sorted(cuts))]

    def _indices(self, blocks: _Blocks, window: range) -> Numbers:
        held, starts = _overlap(blocks, window)
        shifts = blocks.first_indices[held] - blocks.starts[held]
        indices = np.arange(window.start, window.stop) + np.repeat(shifts, np.diff(starts))
        # Lanes that share a block share it differently in each epoch.
        for block in () if self._population.keeps_neighbours else {held.start, held.stop - 1}:
            first, (start, stop) = blocks.first_indices[block], blocks.starts[block : block + 2]
            if start < window.start or stop > window.stop:
                shared = indices[max(0, start - window.start) : stop - window.start]
                shared[:] = first + self._permutation(stop - start, "block", first)[shared - first]
        return indices[self._permutation(len(window), "window", window.start)]


def _overlap(blocks: _Blocks, part: range) -> tuple[slice, Numbers]:
    """Return the blocks that `part` touches, and the borders of what it has of them."""
    first = int(np.searchsorted(blocks.starts, part.start, side="right")) - 1
    stop = int(np.searchsorted(blocks.starts, part.stop, side="left"))
    return slice(first, stop), np.clip(blocks.starts[first : stop + 1], part.start, part.stop)
