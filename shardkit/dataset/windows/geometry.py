"""Rectangles of pixels or tiles, many at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Boxes(NamedTuple):
    """Bottom and right lie just outside. The four broadcast against one another."""

    top: Numbers
    left: Numbers
    bottom: Numbers
    right: Numbers

    def take(self, chosen: Numbers | Mask) -> "Boxes":
        return Boxes(*(side[chosen] for side in self))

    def bounds(self) -> tuple[int, int, int, int]:
        top, left, bottom, right = self
        return int(top.min()), int(left.min()), int(bottom.max()), int(right.max())

    def within(self, top: int, left: int, bottom: int, right: int) -> "Boxes":
        """Return what each has of a rectangle, counted from that rectangle's corner."""
        rows = (side.clip(top, bottom) - top for side in (self.top, self.bottom))
        columns = (side.clip(left, right) - left for side in (self.left, self.right))
        return Boxes(next(rows), next(columns), next(rows), next(columns))

    def in_tiles(self, side: int) -> "Boxes":
        """Return the tiles that each touches."""
        top, left, bottom, right = self
        return Boxes(top // side, left // side, -(-bottom // side), -(-right // side))


class MaskSums:
    """A summed-area table: whether a box holds any of a mask, whatever the size of the box."""

    def __init__(self, mask: Mask) -> None:
        self._sums = np.pad(mask.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
        self.is_empty = not self._sums[-1, -1]

    def touched_by(self, boxes: Boxes) -> Mask:
        (top, left, bottom, right), sums = boxes, self._sums
        held: Numbers = (
            sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        )
        return held > 0


def covered_by(boxes: Boxes, height: int, width: int) -> Mask:
    top, left, bottom, right = boxes
    steps = np.zeros((height + 1, width + 1), np.int64)
    for row, column, step in (
        (top, left, 1),
        (top, right, -1),
        (bottom, left, -1),
        (bottom, right, 1),
    ):
        np.add.at(steps, (row, column), step)
    return steps.cumsum(0).cumsum(1)[:height, :width].astype(bool)


def pixels_read(starts: Numbers, size: int, length: int, reflects: bool) -> tuple[Numbers, Numbers]:
    """Return where the pixels that windows show start and stop, along one axis of a scene."""
    first, last = starts, starts + size - 1
    if reflects:
        first, last = np.minimum(first, 2 * (length - 1) - last), np.maximum(last, -first)
    return np.maximum(first, 0), np.minimum(last + 1, length)


def groups(*keys: Numbers) -> list[Numbers]:
    """Return the indices that have each combination of keys, in the order of the keys."""
    order = np.lexsort(keys[::-1])
    changes = np.any([np.diff(key[order]) for key in keys], axis=0)
    return np.split(order, np.flatnonzero(changes) + 1) if len(order) else []
