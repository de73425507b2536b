"""A source's unread samples, pass after pass, and how the next of them are dealt to lanes.

    | left by earlier layouts | rest of pass 3      | pass 4             | pass 5 ...
    | lane 0 | lane 1         | lane 0   | lane 1   | lane 0  | lane 1   |

Each pass is cut across the lanes, so that they go through it together. What a lane gets of one is a
*segment*, and is shuffled in windows of its own: no block is fetched for samples not yet dealt.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from shardkit.plan.cursor import intersect
from shardkit.plan.interleave import counts_before
from shardkit.plan.sequence import Numbers

# The columns of a table of pieces. One that no lane has begun has no segment and no window yet.
_PASS, _START, _STOP, _SEGMENT_START, _SEGMENT_STOP, _WINDOW_BYTES = range(6)
_CELLS_AT_ONCE = 2**14


class Piece(NamedTuple):
    """Samples `start` to `stop` of a pass's sequence, once their segment has been shuffled."""

    pass_number: int
    start: int
    stop: int
    segment_start: int
    segment_stop: int
    window_bytes: int


@dataclass(frozen=True, slots=True, eq=False)
class UnreadSamples:
    samples: int
    """Of one pass."""
    untouched: int = 0
    """Where the samples that were never dealt begin, counted through all the passes."""
    pieces: Numbers = field(default_factory=lambda: np.empty((0, 6), np.int64))
    """Those that are left before them, oldest first."""

    @property
    def offsets(self) -> Numbers:
        return _offsets(self.pieces)

    def after(self, count: int) -> Self:
        offsets = self.offsets
        pieces, _ = _cut(self.pieces, np.array([min(count, offsets[-1])]), offsets[-1:])
        return replace(
            self, untouched=self.untouched + max(0, count - int(offsets[-1])), pieces=pieces
        )

    def table(self, count: int) -> Numbers:
        """Return pieces that hold the first `count` samples at least."""
        first, stop = self.untouched, self.untouched + max(0, count - int(self.offsets[-1]))
        passes = np.arange(first // self.samples, -(-stop // self.samples) if first < stop else 0)
        fresh = np.zeros((len(passes), 6), np.int64)
        fresh[:, _PASS] = passes
        fresh[:, _START] = (first - passes * self.samples).clip(0)
        fresh[:, _STOP] = (stop - passes * self.samples).clip(max=self.samples)
        return np.concatenate([self.pieces, fresh])


class Deal:
    """A source's next samples, so many for each lane. A *part* is what that takes of one pass."""

    def __init__(self, unread: UnreadSamples, counts: Numbers, window_bytes: int) -> None:
        self._unread, self._counts, self._window_bytes = unread, counts, window_bytes
        offsets, passes = unread.offsets, unread.pieces[:, _PASS]
        self._old_borders = offsets[np.flatnonzero(np.diff(passes, prepend=-1, append=-2))]
        self._next_pass = int(offsets[-1]) + unread.samples - unread.untouched % unread.samples
        self._total = int(counts.sum())
        whole_passes = max(0, -(-(self._total - self._next_pass) // unread.samples))
        self._parts = range(len(self._old_borders) + whole_passes)

    def pieces(self, lane: int, skipped: int) -> Iterator[Piece]:
        """Yield a lane's samples from the `skipped`-th on."""
        first = bisect_left(self._parts, True, key=lambda n: self._dealt(n + 1)[lane] > skipped)
        step = -(-_CELLS_AT_ONCE // len(self._counts))
        for start in self._parts[first::step]:
            table, _ = self._left(self._parts[start : start + step], np.array([lane]), skipped)
            table[:, _WINDOW_BYTES] = np.abs(table[:, _WINDOW_BYTES])
            yield from map(Piece._make, table.tolist())

    def rest(self, taken: Numbers) -> UnreadSamples:
        """Return what is unread once each lane has taken so many."""
        first = bisect_left(self._parts, True, key=lambda n: any(self._dealt(n + 1) > taken))
        stop = bisect_left(self._parts, True, key=lambda n: all(self._dealt(n) >= taken))
        table, end = self._left(self._parts[min(first, stop) : stop], np.arange(len(taken)), taken)
        table[table[:, _WINDOW_BYTES] < 0, _SEGMENT_START:] = 0
        beyond = self._unread.after(end)
        return replace(beyond, pieces=np.concatenate([table, beyond.pieces]))

    def _borders(self, parts: Numbers) -> Numbers:
        """Return where each of these parts starts among the unread samples."""
        old = self._old_borders
        fresh = self._next_pass + (parts - len(old)) * self._unread.samples
        borders = np.where(parts < len(old), old[parts.clip(max=len(old) - 1)], fresh)
        return borders.clip(max=self._total)

    def _dealt(self, part: int) -> Numbers:
        """Return how many samples each lane has before a part."""
        dealt: Numbers = counts_before(self._counts, self._borders(np.array([part])), 0)[0]
        return dealt

    def _left(self, parts: range, lanes: Numbers, taken: Numbers | int) -> tuple[Numbers, int]:
        """Return what `lanes` have not taken of `parts`, and where those end.

        A piece that is dealt here and still whole has its window negated.
        """
        borders = self._borders(np.arange(parts.start, parts.stop + 1))
        dealt = counts_before(self._counts, borders, 0)
        sizes = np.diff(dealt, axis=0)
        stops = (borders[:-1, None] - borders[0] + sizes.cumsum(axis=1))[:, lanes].ravel()
        starts = stops - sizes[:, lanes].ravel()
        read = (taken - dealt[:-1, lanes]).ravel()
        line = self._unread.after(int(borders[0])).table(int(borders[-1] - borders[0]))
        table, (owners, places) = _cut(line, starts, stops)
        lengths = table[:, _STOP] - table[:, _START]
        skipped = (read[owners] - (places - starts[owners])).clip(0, lengths)
        new = table[:, _WINDOW_BYTES] == 0
        table[new, _SEGMENT_START:_WINDOW_BYTES] = table[new, _START:_SEGMENT_START]
        table[new, _WINDOW_BYTES] = np.where(skipped[new], self._window_bytes, -self._window_bytes)
        table[:, _START] += skipped
        return table[skipped < lengths], int(borders[-1])


def _offsets(table: Numbers) -> Numbers:
    return np.concatenate([[0], np.cumsum(table[:, _STOP] - table[:, _START])])


def _cut(
    table: Numbers, starts: Numbers, stops: Numbers
) -> tuple[Numbers, tuple[Numbers, Numbers]]:
    """Return the pieces within ranges of their line, with the range and the place of each."""
    offsets = _offsets(table)
    places, lengths, rows, owners = intersect(offsets, starts, stops)
    cut = table[rows]
    cut[:, _START] += places - offsets[rows]
    cut[:, _STOP] = cut[:, _START] + lengths
    return cut, (owners, places)
