"""Which block each sample of a view lies in, for plans that read every block once."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.positions import Positions
from shardkit.dataset.view import View
from shardkit.shuffling import permutation
from shardkit.units import MiB

SHUFFLE_WINDOW_BYTES = 128 * MiB

# What Python needs to hold a sample, however small it is.
_SAMPLE_OVERHEAD_BYTES = 64


@dataclass(frozen=True, slots=True)
class BlockMap:
    """Blocks are numbered from 0 in stored order, and only those that the view uses count."""

    blocks: Positions
    """The block of each sample."""
    mean_bytes: NDArray[np.int64]
    """The memory that a sample of each block takes."""

    @classmethod
    def of(cls, view: View) -> Self:
        units = view.units
        positions = np.arange(len(view)) if view.selection is None else view.selection
        shards = np.flatnonzero(np.bincount(units.starts.searchsorted(positions, "right") - 1))
        starts, means = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        with units.catalog.pool() as pool:
            tables = pool.map(partial(units.block_sizes, tolerant=False), shards.tolist())
            for shard, (counts, raw_bytes) in zip(shards, tables, strict=True):
                starts.append(units.starts[shard] + counts.cumsum() - counts)
                means.append(raw_bytes // np.maximum(counts, 1))
        holders = np.concatenate(starts).searchsorted(positions, "right") - 1
        used = np.bincount(holders, minlength=sum(map(len, means))) > 0
        sizes = np.maximum(np.concatenate(means)[used], units.layout.least_sample_bytes)
        return cls((used.cumsum() - 1)[holders], sizes + _SAMPLE_OVERHEAD_BYTES)

    def __len__(self) -> int:
        return len(self.mean_bytes)

    def sample_bytes(self) -> NDArray[np.int64]:
        return self.mean_bytes[self.blocks]

    def first_needed(self) -> Positions:
        """Return the blocks in the order in which the view comes to them."""
        return np.unique(self.blocks, return_index=True)[1].argsort()

    def groups(self, order: Positions, group_bytes: int) -> Positions:
        """Cut the blocks, taken in `order`, into even groups, and return each sample's group."""
        sizes = (np.bincount(self.blocks, minlength=len(self)) * self.mean_bytes)[order]
        total = max(1, int(sizes.sum()))
        even_bytes = -(-total // -(-total // group_bytes))
        groups = np.empty(len(self), np.int64)
        groups[order] = (sizes.cumsum() - sizes) // even_bytes
        return groups[self.blocks]

    def windows(self, seed: int | None) -> list[Positions]:
        """Cut the view's indices into windows that each fit in memory.

        With a seed, a window is the shuffled samples of blocks from all over the view. Without
        one, the view keeps its order.
        """
        if seed is None:
            indices = np.arange(len(self.blocks))
            return [
                indices[run] for run in runs(self.sample_bytes().cumsum() // SHUFFLE_WINDOW_BYTES)
            ]
        windows = self.groups(permutation(len(self), seed, "blocks"), SHUFFLE_WINDOW_BYTES)
        indices = permutation(len(self.blocks), seed, "pack")
        indices = indices[windows[indices].argsort(kind="stable")]
        return [indices[run] for run in runs(windows[indices])]


def runs(values: NDArray[Any]) -> list[slice]:
    """Return the stretches of equal values."""
    cuts = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    return [slice(start, stop) for start, stop in pairwise(cuts) if start < stop]
