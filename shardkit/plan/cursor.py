"""How far an epoch has been read, and what is left of it."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

from shardkit.plan.batches import Batches, Cut


@dataclass(frozen=True, slots=True)
class Stretch:
    """A part of an epoch that was read with one cut."""

    cut: Cut
    done: int
    """Batches, over all ranks."""


@dataclass(frozen=True, slots=True)
class Cursor:
    epoch: int = 0
    stretches: tuple[Stretch, ...] = ()

    def at(self, done: int) -> Self:
        """Return the cursor after `done` batches of its last stretch."""
        *earlier, last = self.stretches
        return replace(self, stretches=(*earlier, replace(last, done=done)))

    def next_epoch(self) -> Self:
        return type(self)(self.epoch + 1)

    def continued(self, cut: Cut, ranks: int) -> Self:
        """Return the cursor to read on from: in the same stretch if possible, else in a new one."""
        read = tuple(stretch for stretch in self.stretches if stretch.done)
        # With pinned lanes, fewer ranks may have stopped inside what is now one step.
        if read and read[-1].cut == cut and read[-1].done % ranks == 0:
            return replace(self, stretches=read)
        return replace(self, stretches=(*read, Stretch(cut, 0)))


class Line:
    """Ranges of the epoch's sequence, joined end to end."""

    def __init__(self, ranges: Sequence[range]) -> None:
        self._ranges = [part for part in ranges if part]
        self._starts = list(accumulate(map(len, self._ranges), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def between(self, start: int, stop: int) -> Iterator[range]:
        number = bisect_right(self._starts, start) - 1
        while start < stop:
            first = self._starts[number]
            part = self._ranges[number][start - first : stop - first]
            yield part
            start += len(part)
            number += 1


class Plan:
    """The lanes of a cursor's last stretch, in terms of the epoch's sequence."""

    def __init__(self, samples: int, cursor: Cursor) -> None:
        self.cursor = cursor
        self.done = cursor.stretches[-1].done
        self.first_lane_starts = Batches(samples, cursor.stretches[0].cut).lane_starts()
        """The lanes that the epoch began with. They fix its windows, whatever cuts follow."""
        self._line = Line([range(samples)])
        for stretch in cursor.stretches[:-1]:
            self._line = _unread(self._line, stretch)
        self.batches = Batches(len(self._line), cursor.stretches[-1].cut)
        self._lane_starts = self.batches.lane_starts()

    def share(self, rank: int, ranks: int, pad: bool) -> range:
        """Return the batches that a rank has yet to take."""
        return range(self.done + rank, self.batches.count if pad else self.batches.filled, ranks)

    def ranges(self, batches: range) -> list[range]:
        """Return the samples of consecutive batches of one lane, with an empty one's padding."""
        if not batches:
            return []
        lane = batches[0] % self.batches.cut.lanes
        start, stop = (
            self._lane_starts[lane] + self.batches.taken(lane, done)
            for done in (batches[0], batches[-1] + 1)
        )
        ranges = list(self._line.between(start, stop))
        if batches[-1] >= self.batches.filled:
            last = (stop - 1) % len(self._line)
            ranges += self._line.between(last, last + 1)
        return ranges


def _unread(line: Line, stretch: Stretch) -> Line:
    """Join what each lane has left, and after it what `drop_last` would have dropped."""
    batches = Batches(len(line), stretch.cut)
    starts, lanes = batches.lane_starts(), stretch.cut.lanes
    taken = [*(batches.taken(lane, stretch.done) for lane in range(lanes)), 0]
    return Line(
        [
            part
            for lane in range(lanes + 1)
            for part in line.between(starts[lane] + taken[lane], starts[lane + 1])
        ]
    )
