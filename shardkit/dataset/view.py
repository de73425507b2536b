"""Which units of a dataset, in which order: what a `Dataset` is made of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.dataset.fetching import Positions
from shardkit.dataset.units import StoredSamples, Units
from shardkit.errors import InputError
from shardkit.shards.catalog import Catalog


class OutOfRangeError(InputError, IndexError):
    """An IndexError too, as Python expects of a sequence."""


@dataclass(frozen=True, eq=False)
class View:
    units: Units
    selection: Positions | None = None
    """The positions of the view's units, in its order. None selects all."""

    def __len__(self) -> int:
        return int(self.units.starts[-1]) if self.selection is None else len(self.selection)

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
        selection = b"" if self.selection is None else self.selection.astype("<i8").tobytes()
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
        return chosen if self.selection is None else self.selection[chosen]

    def position(self, index: int) -> int:
        if not -len(self) <= index < len(self):
            raise OutOfRangeError(f"There is no sample {index:,} in a dataset of {len(self):,}.")
        return index % len(self) if self.selection is None else int(self.selection[index])

    def subset(self, indices: ArrayLike) -> Self:
        return replace(self, selection=self.positions(indices))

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
