"""Reading a lane: one window is handed out while threads fetch the next."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Self, TypeVar

import numpy as np

from shardkit.dataset.fetching import Arrival, Gatherer, Parcel, join
from shardkit.dataset.view import Positions
from shardkit.errors import CorruptDataError, InputError
from shardkit.plan.cursor import Plan
from shardkit.plan.sequence import BlockSizes, EpochSequence
from shardkit.reading.advice import judging_first_window, warn_of_memory
from shardkit.reading.supply import Supply
from shardkit.shards.counters import Counters
from shardkit.threads import ThreadPool

Kept = TypeVar("Kept")


class Feed:
    """The samples of successive windows, in pieces of any size."""

    def __init__(self, windows: Iterator[Arrival]) -> None:
        self._windows = windows
        self._thread = ThreadPool(1)
        self._coming = self._thread.submit(next, windows, None)
        self._window: Arrival | None = None
        self._at = 0

    def take(self, count: int) -> Parcel:
        parts = [self.take_up_to(count)]
        while count := count - len(parts[-1]):
            parts.append(self.take_up_to(count))
        return join(parts)

    def take_up_to(self, count: int) -> Parcel:
        """Return one sample at least, but none from beyond the window in hand."""
        if self._window is None:
            self._window, self._at = self._coming.result(), 0
            assert self._window is not None, "the plan asked for more than the lane holds"
        window, start = self._window, self._at
        self._at = min(start + count, len(window))
        parcel = window.up_to(self._at)
        if not start:  # Only now, so that the samples in want have had the link to themselves.
            self._coming = self._thread.submit(next, self._windows, None)
        if self._at == len(window):
            self._window = None
        return parcel.take_out(start, self._at)

    def close(self) -> None:
        self._thread.shutdown()


class LaneReader:
    """Reads lanes of one plan. Leaving its `with` block ends every thread that it started."""

    def __init__(self, supply: Supply, plan: Plan, counters: Counters) -> None:
        self._supply = supply
        self._plan = plan
        self._shards = supply.view.shards
        self._gatherer = Gatherer(self._shards, self._shards.pool(), counters, supply.handler)
        self._feeds: list[Feed] = []
        self._sequence = EpochSequence(
            supply.population,
            supply.mixing,
            plan.cursor.epoch,
            plan.first_lane_starts,
            lambda numbers: list(self._gatherer.pool.map(self._block_sizes, numbers)),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for feed in self._feeds:
            feed.close()
        self._gatherer.pool.shutdown()

    def feeds(self, batches: range) -> list[Feed]:
        """Start the lanes of a worker's batches. Its n-th batch comes from feed n, in a circle."""
        turn = self._plan.batches.cut.lanes // batches.step
        warn_of_memory(self._supply, turn)
        self._feeds += [self._feed(batches[n::turn], self._gatherer) for n in range(turn)]
        return self._feeds[-turn:]

    def neighbour(self, batch: int, process: Callable[[Parcel], Kept | None]) -> Kept:
        """Return the nearest earlier batch of the lane that `process` keeps, else a later one."""
        batches = self._plan.batches
        lane = range(batch % batches.cut.lanes, batches.count, batches.cut.lanes)
        stop, span = lane.index(batch), 1
        while stop:
            start, found = max(0, stop - span), None
            for kept in self._scan(lane[start:stop], process):
                found = kept
            if found:
                return found
            stop, span = start, span * 8
        for kept in self._scan(lane[lane.index(batch) + 1 :], process):
            return kept
        raise InputError(
            f"Lane {lane[0]} has no sample left, after filters and errors, to keep its rank in "
            "step with the others. Choose the samples beforehand with `ds.subset`."
        )

    def _scan(self, batches: range, process: Callable[[Parcel], Kept | None]) -> Iterator[Kept]:
        # The lane's own feed reports each loss, so a search need not.
        quiet = replace(self._gatherer, handler=self._supply.handler and (lambda _: True))
        with closing(self._feed(batches, quiet)) as feed:
            parcels = (feed.take(self._plan.batches.size(batch) or 1) for batch in batches)
            yield from filter(None, map(process, parcels))

    def _feed(self, batches: range, gatherer: Gatherer) -> Feed:
        windows = chain.from_iterable(map(self._windows, self._plan.ranges(batches)))
        if 0 in batches and self._plan.cursor.epoch == 0:
            return Feed(judging_first_window(self._supply, gatherer.gather, windows))
        return Feed(map(gatherer.gather, windows))

    def _windows(self, part: range) -> Iterator[Positions]:
        supply = self._supply
        if supply.own_order is None:
            return self._sequence.windows(part)
        size = max(1, int(len(supply.view) * supply.mixing.shuffle_bytes / supply.raw_bytes))
        positions = supply.own_order[part.start : part.stop]
        return (positions[start : start + size] for start in range(0, len(part), size))

    def _block_sizes(self, number: int) -> BlockSizes:
        try:
            blocks = self._shards.open(number).blocks
        except CorruptDataError:
            if self._supply.handler is None:
                raise
            # Every rank finds the same damage, so all plan with the same stand-in and lose its
            # samples in `gather`. A StorageError may strike one rank alone, and is never excused.
            entry = self._shards.manifest.shards[number]
            samples = np.diff(np.arange(entry.blocks + 1) * entry.samples // entry.blocks)
            return BlockSizes(samples, np.full(entry.blocks, entry.raw_bytes // entry.blocks))
        return BlockSizes(blocks.samples, blocks.raw_bytes)
