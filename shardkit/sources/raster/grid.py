"""Where patches lie. Rows and columns follow the same rule, so this speaks of one axis."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import UsageError
from shardkit.sources.options import PackOptions

_USUAL_TILE = 256
# Patches overlap only inside a tile, so there it must hold several.
_OVERLAPPING_PATCHES_A_TILE = 4


@dataclass(frozen=True, slots=True)
class Grid:
    patch: int
    stride: int
    tile: int
    keeps_edges: bool = False
    """Whether each patch is a whole tile, and those at a scene's edge are smaller."""

    @classmethod
    def of(cls, options: PackOptions) -> Self | None:
        patch = options.patch
        if patch is None:
            if options.stride:
                raise UsageError("--stride says where patches lie. Pass --patch too.")
            return cls(tile, tile, tile, keeps_edges=True) if (tile := options.tile) else None
        stride = options.stride or patch
        tile = options.tile or _fitting_tile(patch, stride)
        if tile < patch:
            raise UsageError(f"--tile is {tile}, expected at least --patch, which is {patch}.")
        return cls(patch, stride, tile)

    @property
    def smallest(self) -> int:
        """The fewest pixels that a patch has along an axis."""
        return 1 if self.keeps_edges else self.patch

    def starts(self, within: range, length: int) -> list[int]:
        """Return the patches' first pixels in a range, on an axis of `length` pixels."""
        pixels = np.arange(within.start, min(within.stop, length - self.smallest + 1))
        inside = pixels % self.tile
        fits = (inside % self.stride == 0) & (inside + self.patch <= self.tile)
        starts: list[int] = pixels[fits].tolist()
        return starts

    def covered(self, length: int) -> int:
        """Return how many pixels lie in some patch."""
        starts: NDArray[np.int64] = np.array(self.starts(range(length), length), np.int64)
        return int(np.minimum(np.diff(starts, append=length), self.patch).sum())

    def tiles(self, length: int) -> int:
        """Return how many tiles hold a patch."""
        return (length - self.smallest) // self.tile + 1

    def is_cut_at(self, step: int, length: int) -> bool:
        """Whether a patch lies across a multiple of `step`."""
        return any(start % step + self.patch > step for start in self.starts(range(length), length))


def _fitting_tile(patch: int, stride: int) -> int:
    """Return the largest size up to the usual one that patches fill with no pixel left over."""
    if stride >= patch:
        return max(1, _USUAL_TILE // stride) * stride
    most = max(_USUAL_TILE, _OVERLAPPING_PATCHES_A_TILE * patch)
    return most - (most - patch) % stride
