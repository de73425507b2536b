"""Which samples of which shards: what a `Dataset` is made of."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.errors import InputError
from shardkit.format.manifest import fingerprint
from shardkit.shards.catalog import Catalog

Positions = NDArray[np.int64]


class OutOfRangeError(InputError, IndexError):
    """An IndexError too, as Python expects of a sequence."""


@dataclass(frozen=True, slots=True, eq=False)
class View:
    shards: Catalog
    selection: Positions | None = None
    """The positions of the view's samples in the shards, in its order. None selects all."""

    def __len__(self) -> int:
        return int(self.shards.starts[-1]) if self.selection is None else len(self.selection)

    def fingerprint(self, shards: int | None = None) -> str:
        """Name the content, or what it was when the dataset had only its first `shards`."""
        selection = b"" if self.selection is None else self.selection.astype("<i8").tobytes()
        return fingerprint(self.shards.manifest.shards[:shards], selection)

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
        return type(self)(self.shards, self.positions(indices))

    def shard_numbers(self) -> list[int]:
        """Return the shards that hold any of the samples."""
        if self.selection is None:
            return list(range(len(self.shards.manifest.shards)))
        holders = np.searchsorted(self.shards.starts, self.selection, side="right") - 1
        return list(np.unique(holders).tolist())

    def pick(self, by_shard: dict[int, NDArray[Any]]) -> NDArray[Any]:
        """Return the view's entries of a per-sample array, given for each of `shard_numbers`."""
        joined = np.concatenate(list(by_shard.values()))
        if self.selection is None:
            return joined
        starts = self.shards.starts[list(by_shard)]
        offsets = np.cumsum([0, *map(len, by_shard.values())])[:-1]
        holders = np.searchsorted(starts, self.selection, side="right") - 1
        picked: NDArray[Any] = joined[self.selection - starts[holders] + offsets[holders]]
        return picked
