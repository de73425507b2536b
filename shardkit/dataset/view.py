"""Which units of a dataset, in which order: what a `Dataset` is made of."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.dataset.positions import Positions
from shardkit.dataset.units import StoredSamples, Units
from shardkit.errors import InputError
from shardkit.format.revisions import removed_by
from shardkit.shards.catalog import Catalog


class OutOfRangeError(InputError, IndexError):
    """An IndexError too, as Python expects of a sequence."""


@dataclass(frozen=True, eq=False)
class View:
    units: Units
    chosen: Positions | None = None
    """The positions of the view's units, in its order. None chooses all that are not removed."""
    removals: int | None = None
    """With None chosen, how many of the dataset's removals count, if not all of them."""
    former: Positions | None = None
    """What would have been chosen without any removal, where that is known."""

    @classmethod
    def without_removed(cls, units: Units, positions: Positions) -> Self:
        """Return the view of those of `positions` that are still there."""
        if not (isinstance(units, StoredSamples) and len(units.catalog.removed)):
            return cls(units, positions)
        return cls(units, positions[~units.catalog.is_removed(positions)], former=positions)

    def before_removals(self) -> Self | None:
        """Return the view with its removed samples, or None if there is no telling which are."""
        if self.chosen is None:
            return type(self)(self.units, removals=0)
        if self.former is not None:
            return type(self)(self.units, self.former)
        return None if self.is_stored and len(self.catalog.removed) else self

    def __len__(self) -> int:
        if self.chosen is None:
            return int(self.units.starts[-1]) - len(self.skipped)
        return len(self.chosen)

    @cached_property
    def skipped(self) -> Positions:
        """The positions that a view of the whole dataset passes over, ascending."""
        if self.chosen is not None or not self.is_stored:
            return np.empty(0, np.int64)
        if self.removals is None:
            return self.catalog.removed
        return np.array(removed_by(self.catalog.manifest.removals[: self.removals]), np.int64)

    @cached_property
    def selection(self) -> Positions | None:
        """The positions of the view's units, or None if those are all that are stored."""
        if not len(self.skipped):
            return self.chosen
        return np.delete(np.arange(self.units.starts[-1]), self.skipped)

    @cached_property
    def _kept_before_skipped(self) -> Positions:
        return self.skipped - np.arange(len(self.skipped))

    @property
    def catalog(self) -> Catalog:
        return self.units.catalog

    @property
    def is_stored(self) -> bool:
        """Whether its units are the stored samples, rather than something made of them."""
        return isinstance(self.units, StoredSamples)

    @property
    def url(self) -> str:
        return self.catalog.store.url

    @property
    def shard_count(self) -> int:
        return len(self.catalog)

    def fingerprint(self, shards: int | None = None) -> str:
        """Name the content, or what it was when the dataset had only its first `shards`."""
        return self._whole_fingerprint if shards is None else self._fingerprint(shards)

    def content_fingerprint(self) -> str:
        """Name what the samples hold, where `fingerprint` names only what decides their order."""
        return self.fingerprint() + self.units.variant

    @cached_property
    def _whole_fingerprint(self) -> str:
        return self._fingerprint(None)

    def _fingerprint(self, shards: int | None) -> str:
        if len(self.skipped):
            return self.catalog.manifest.fingerprint(shards, self.removals)
        selection = b"" if self.chosen is None else self.chosen.astype("<i8").tobytes()
        return self.units.fingerprint(selection, shards)

    def positions(self, indices: ArrayLike) -> Positions:
        """Return where samples lie in the shards, given their indices or a mask over the view."""
        chosen = np.asarray(indices)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
            raise InputError(
                f"Got {chosen.dtype} of shape {chosen.shape}, expected a flat sequence of whole "
                "numbers or a boolean mask."
            )
        if chosen.dtype.kind == "b":
            if len(chosen) != len(self):
                raise InputError(f"The mask has {len(chosen):,} entries, expected {len(self):,}.")
            chosen = np.flatnonzero(chosen)
        if chosen.size:
            self.position(int(chosen.min()))
            self.position(int(chosen.max()))
        chosen = chosen.astype(np.int64)
        chosen[chosen < 0] += len(self)
        positions: Positions = (
            chosen + self._kept_before_skipped.searchsorted(chosen, side="right")
            if self.chosen is None
            else self.chosen[chosen]
        )
        return positions

    def position(self, index: int) -> int:
        if not -(count := len(self)) <= index < count:
            raise OutOfRangeError(f"There is no sample {index:,} in a dataset of {count:,}.")
        if self.chosen is not None:
            return int(self.chosen[index])
        index %= count
        return index + bisect_right(self._kept_before_skipped, index)

    def subset(self, indices: ArrayLike) -> Self:
        return type(self)(self.units, self.positions(indices))

    def collect(self, read: Callable[[int], NDArray[Any]]) -> NDArray[Any]:
        """Return a value for each unit, given `read(shard)`, which has one for each of a shard.

        Only the shards that hold any of the view's units are read, in parallel.
        """
        starts = self.units.starts
        numbers = np.flatnonzero(np.diff(starts))
        if self.selection is not None:
            holders = starts.searchsorted(self.selection, side="right") - 1
            numbers = np.unique(holders)
        with self.catalog.pool() as pool:
            parts = list(pool.map(read, numbers.tolist())) or [np.empty(0, object)]
        # NumPy would turn the numbers of one shard into the text of another.
        alike = len({part.dtype.kind for part in parts}) == 1
        joined: NDArray[Any] = np.concatenate(parts, dtype=None if alike else object)
        if self.selection is None:
            return joined
        offsets = np.cumsum([0, *map(len, parts)])[numbers.searchsorted(holders)]
        picked: NDArray[Any] = joined[self.selection - starts[holders] + offsets]
        return picked
