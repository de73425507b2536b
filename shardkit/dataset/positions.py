"""A *position* numbers a sample, or another unit, through all the shards of its dataset."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]


def split_sorted(ordered: Positions, starts: Positions) -> Iterator[tuple[int, slice]]:
    """Yield the number of each interval that holds any of `ordered`, and which those are."""
    cuts = np.searchsorted(ordered, starts)
    for number in np.flatnonzero(np.diff(cuts)).tolist():
        yield number, slice(cuts[number], cuts[number + 1])
