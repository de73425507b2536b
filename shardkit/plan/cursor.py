"""How far an epoch has been read, and what is left of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from shardkit.plan.batches import Batches, BatchLayout
from shardkit.plan.sequence import FAR_EPOCHS, Numbers

EarlierViews = tuple[tuple[str, int, tuple[int, ...]], ...]
"""For each view that has lost samples since they were counted, its name and how to restore it."""


@dataclass(frozen=True, slots=True)
class Stretch:
    """A part of an epoch that was read with one layout."""

    layout: BatchLayout
    done: int
    """Batches, over all ranks."""


@dataclass(frozen=True, slots=True)
class Cursor:
    epoch: int = 0
    stretches: tuple[Stretch, ...] = ()
    earlier_views: EarlierViews = field(default=(), kw_only=True)

    @property
    def is_inside_epoch(self) -> bool:
        return any(stretch.done for stretch in self.stretches)

    def at(self, done: int) -> Self:
        """Return the cursor after `done` batches of its last stretch."""
        *earlier, last = self.stretches
        return replace(self, stretches=(*earlier, replace(last, done=done)))

    def start_of(self, epoch: int) -> Self:
        return type(self)(epoch)

    def next_epoch(self) -> Self:
        return self.start_of(self.epoch + 1)

    def far_epoch(self, repetition: int) -> int:
        """Return the epoch whose order a later repetition of an endless pass takes."""
        return self.epoch + repetition * FAR_EPOCHS

    def continued(self, layout: BatchLayout, ranks: int) -> Self:
        """Return the cursor to read on from: in the same stretch if possible, else in a new one."""
        read = tuple(stretch for stretch in self.stretches if stretch.done)
        # With pinned lanes, fewer ranks may have stopped inside what is now one step.
        if read and read[-1].layout == layout and read[-1].done % ranks == 0:
            return replace(self, stretches=read)
        return replace(self, stretches=(*read, Stretch(layout, 0)))


class Line:
    """Ranges of the epoch's sequence, joined end to end."""

    def __init__(self, firsts: Numbers, lengths: Numbers) -> None:
        self._firsts = firsts
        self._offsets = np.concatenate([[0], np.cumsum(lengths)])

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def between(self, start: int, stop: int) -> Iterator[range]:
        number = self._offsets.searchsorted(start, side="right") - 1
        while start < stop:
            first = int(self._firsts[number] + start - self._offsets[number])
            length = min(stop, int(self._offsets[number + 1])) - start
            yield range(first, first + length)
            start, number = start + length, number + 1

    def unread(self, stretch: Stretch) -> "Line":
        """Join what each lane has left, and after it what `drop_last` would have dropped."""
        batches = Batches(len(self), stretch.layout)
        borders = np.array(batches.lane_starts())
        starts, stops = borders[:-1] + np.append(batches.taken(stretch.done), 0), borders[1:]
        places, lengths, ranges, _ = intersect(self._offsets, starts, stops)
        return Line(self._firsts[ranges] + places - self._offsets[ranges], lengths)


def intersect(offsets: Numbers, starts: Numbers, stops: Numbers) -> tuple[Numbers, ...]:
    """Cut a line of ranges, which begin at `offsets`, to the spans from `starts` to `stops`.

    Return each piece's place in the line, its length, and the numbers of its range and its span.
    """
    cuts = np.unique(np.concatenate([offsets, starts, stops]))
    places, lengths = cuts[:-1], np.diff(cuts)
    spans = starts.searchsorted(places, side="right") - 1
    kept = places < np.append(stops, 0)[spans]
    places = places[kept]
    return places, lengths[kept], offsets.searchsorted(places, side="right") - 1, spans[kept]


class Plan:
    """From a cursor to the units of each batch, in terms of the epoch's sequence."""

    def __init__(self, samples: int, cursor: Cursor) -> None:
        self.cursor = cursor
        self.done = cursor.stretches[-1].done
        self.first_lane_starts = Batches(samples, cursor.stretches[0].layout).lane_starts()
        """The lanes that the epoch began with. They fix its windows, whatever layouts follow."""
        self._line = Line(np.array([0]), np.array([samples]))
        self.is_possible = True
        """False if a stretch has done more batches than it had, as no true checkpoint says."""
        for number, stretch in enumerate(cursor.stretches, 1):
            self.batches = Batches(len(self._line), stretch.layout)
            self.is_possible &= stretch.done <= self.batches.count
            if number < len(cursor.stretches):
                self._line = self._line.unread(stretch)
        self._lane_starts = self.batches.lane_starts()

    def ranges(self, batches: range) -> list[range]:
        """Return the samples of consecutive batches of one lane, with an empty one's padding."""
        if not batches:
            return []
        lane = batches[0] % self.batches.layout.lanes
        start, stop = (
            self._lane_starts[lane] + int(self.batches.taken(done)[lane])
            for done in (batches[0], batches[-1] + 1)
        )
        ranges = list(self._line.between(start, stop))
        if batches[-1] >= self.batches.filled:
            last = (stop - 1) % len(self._line)
            ranges += self._line.between(last, last + 1)
        return ranges
