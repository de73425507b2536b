"""Spreading so many slots of each kind evenly over a line, with no table of the slots.

One integer division shares the first k slots between the two halves of the kinds, and each half is
shared out in the same way. Any run of slots is then off by one at most for each such level.
A `phase` of 16 bits shifts the rounding, so that lines with the same counts are not in step.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shardkit.plan.sequence import Numbers

PHASES = 2**16
_GOLDEN_STEP = 40503
_MOST_FOR_INT64 = 2**31


def counts_before(counts: ArrayLike, slots: ArrayLike, phase: ArrayLike) -> Numbers:
    """Return, for each of `slots`, a row with how many of each kind come before it.

    `counts` and `phase` hold for all the rows, or there is one for each.
    """
    ends = _ends(np.atleast_2d(counts))
    shares, phases = (np.reshape(each, (-1, 1)).astype(ends.dtype) for each in (slots, phase))
    borders = np.array([0, ends.shape[1] - 1])
    while len(borders) < ends.shape[1]:
        low, high = borders[:-1], borders[1:]
        middle = (low + high) // 2
        total, first = np.maximum(ends[:, high] - ends[:, low], 1), ends[:, middle] - ends[:, low]
        left = (shares * first + _offset(phases, middle, total)) // total
        halves = np.stack([left, shares - left], axis=2).reshape(len(left), -1)
        starts = np.stack([low, middle], axis=1).ravel()
        kept = np.diff(starts, append=high[-1]) > 0
        shares, borders = halves[:, kept], np.append(starts[kept], high[-1])
    return shares.astype(np.int64)


def kinds_of(counts: Numbers, slots: range, phase: int) -> Numbers:
    ends = _ends(counts[None])[0]
    at = np.arange(slots.start, slots.stop).astype(ends.dtype)
    low, high = np.zeros(len(at), np.int64), np.full(len(at), len(counts))
    for _ in range((len(counts) - 1).bit_length()):
        middle = (low + high) >> 1
        total, first = ends[high] - ends[low], ends[middle] - ends[low]
        scaled = at * first + _offset(phase, middle, total)
        left = scaled // total
        is_left = scaled + first >= (left + 1) * total
        at = np.where(is_left, left, at - left)
        low, high = np.where(is_left, low, middle), np.where(is_left, middle, high)
    return low


def kind_at(ends: Sequence[int], slot: int, phase: int) -> tuple[int, int]:
    """Return one slot's kind, and how many of it come before. `ends` are cumulative, from 0."""
    low, high = 0, len(ends) - 1
    while high - low > 1:
        middle = (low + high) // 2
        total, first = ends[high] - ends[low], ends[middle] - ends[low]
        left, rest = divmod(slot * first + _offset(phase, middle, total), total)
        low, high, slot = (
            (low, middle, left) if rest + first >= total else (middle, high, slot - left)
        )
    return low, slot


def _offset(phase: Any, middle: Any, total: Any) -> Any:
    return total * (phase + middle * _GOLDEN_STEP & PHASES - 1) >> 16


def _ends(counts: Numbers) -> Numbers:
    ends = np.pad(counts, ((0, 0), (1, 0))).cumsum(axis=1)
    return ends if ends.max() <= _MOST_FOR_INT64 else ends.astype(object)
