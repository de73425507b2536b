"""Fetching the samples at given positions, each block once and in parallel."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.view import Positions
from shardkit.errors import CorruptDataError, StorageError
from shardkit.format.layout import Columns
from shardkit.shards.catalog import Catalog
from shardkit.shards.counters import Counters
from shardkit.shards.reader import ShardReader
from shardkit.units import MiB

Handler = Callable[[Exception], bool]
"""Says whether to carry on without the samples that an error has cost."""

# Neighbouring blocks share a request up to this size, while that leaves work for every thread.
_MERGED_BYTES = 4 * MiB
_LEAST_REQUESTS = 16


@dataclass(frozen=True, slots=True)
class Parcel:
    """Samples in the order in which they were asked for."""

    columns: Columns
    present: NDArray[np.bool_]
    """False where a sample was lost to an error that the handler let pass."""
    raw_bytes: float

    def __len__(self) -> int:
        return len(self.present)

    def take_out(self, start: int, stop: int) -> Self:
        """Move samples to a parcel of their own, so that their memory goes when that one does."""
        columns = [column[start:stop].copy() for column in self.columns]
        for column in self.columns:
            if column.dtype == object:
                column[start:stop] = None
        share = self.raw_bytes * (stop - start) / len(self)
        return type(self)(columns, self.present[start:stop], share)

    def kept(self) -> Columns:
        return self.columns if self.present.all() else [c[self.present] for c in self.columns]


def join(parcels: Sequence[Parcel]) -> Parcel:
    if len(parcels) == 1:
        return parcels[0]
    return Parcel(
        [np.concatenate(parts) for parts in zip(*(p.columns for p in parcels), strict=True)],
        np.concatenate([parcel.present for parcel in parcels]),
        sum(parcel.raw_bytes for parcel in parcels),
    )


class _Fetch(NamedTuple):
    first_slot: int
    done: Future[object]


class Arrival:
    """A parcel that threads are still filling. Its first samples come first."""

    def __init__(self, parcel: Parcel, fetches: Sequence[_Fetch], handler: Handler | None) -> None:
        self._parcel = parcel
        self._fetches = deque(fetches)
        self._handler = handler

    def __len__(self) -> int:
        return len(self._parcel)

    def up_to(self, stop: int) -> Parcel:
        """Return the parcel once the samples before `stop` are in it, or known to be lost."""
        while self._fetches and self._fetches[0].first_slot < stop:
            with _excusing(self._handler):
                self._fetches.popleft().done.result()
        return self._parcel

    def whole(self) -> Parcel:
        return self.up_to(len(self))


class _Picks(NamedTuple):
    """Which samples of one block go to which slots of the parcel."""

    samples: Positions
    slots: Positions


class _Request(NamedTuple):
    """Neighbouring blocks of a shard, by number."""

    shard: ShardReader
    blocks: dict[int, _Picks]
    first_slot: int


@dataclass(frozen=True, slots=True)
class Gatherer:
    shards: Catalog
    pool: Executor
    counters: Counters
    handler: Handler | None = None

    def gather(self, positions: Positions) -> Arrival:
        columns = self.shards.layout.empty(len(positions))
        present = np.zeros(len(positions), bool)

        def fetch(request: _Request) -> object:
            shard, wanted, _ = request

            def scatter(number: int, raw: memoryview) -> None:
                picks = wanted[number]
                with self.counters.timing("parse_seconds"):
                    decoded = self.shards.layout.decode(raw, int(shard.blocks.samples[number]))
                    for column, values in zip(columns, decoded, strict=True):
                        column[picks.slots] = values[picks.samples]
                present[picks.slots] = True

            numbers = range(min(wanted), max(wanted) + 1)
            return shard.read_blocks(numbers, scatter, self.counters)

        requests = sorted(self._requests(positions), key=attrgetter("first_slot"))
        fetches = [_Fetch(each.first_slot, self.pool.submit(fetch, each)) for each in requests]
        raw_bytes = sum(map(_raw_bytes, requests))
        return Arrival(Parcel(columns, present, raw_bytes), fetches, self.handler)

    def _requests(self, positions: Positions) -> Iterator[_Request]:
        slots = np.argsort(positions)
        ordered = positions[slots]
        by_shard = list(_parts(ordered, self.shards.starts))
        opening = [self.pool.submit(self.shards.open, number) for number, _ in by_shard]
        wanted: list[tuple[ShardReader, dict[int, _Picks]]] = []
        for (number, part), opened in zip(by_shard, opening, strict=True):
            with _excusing(self.handler):
                shard = opened.result()
                inside, starts = ordered[part] - self.shards.starts[number], shard.blocks.starts
                picks = {
                    block: _Picks(inside[piece] - starts[block], slots[part][piece])
                    for block, piece in _parts(inside, starts)
                }
                wanted.append((shard, picks))
        # A damaged block must not take its neighbours with it when the epoch is to go on.
        merge = self.shards.store.remote and self.handler is None
        most = sum(len(picks) for _, picks in wanted) // _LEAST_REQUESTS if merge else 1
        for shard, picks in wanted:
            for run in _neighbours(shard, picks, most):
                yield _Request(shard, run, min(int(each.slots.min()) for each in run.values()))


@contextmanager
def _excusing(handler: Handler | None) -> Iterator[None]:
    try:
        yield
    except (CorruptDataError, StorageError) as error:
        if handler is None or not handler(error):
            raise


def _raw_bytes(request: _Request) -> float:
    """Return the wanted samples' share of their blocks."""
    table = request.shard.blocks
    return sum(
        int(table.raw_bytes[number]) * len(picks.slots) / int(table.samples[number])
        for number, picks in request.blocks.items()
    )


def _parts(ordered: Positions, starts: Positions) -> Iterator[tuple[int, slice]]:
    """Yield the number of each interval that holds any of `ordered`, and which those are."""
    cuts = np.searchsorted(ordered, starts)
    for number in np.flatnonzero(np.diff(cuts)).tolist():
        yield number, slice(cuts[number], cuts[number + 1])


def _neighbours(
    shard: ShardReader, picks: dict[int, _Picks], most: int
) -> Iterator[dict[int, _Picks]]:
    run: dict[int, _Picks] = {}
    first = 0
    for previous, block in pairwise([-1, *picks]):
        size = shard.blocks[block].stored.end - shard.blocks[first].stored.offset
        if run and (block != previous + 1 or len(run) >= most or size > _MERGED_BYTES):
            yield run
            run = {}
        first = first if run else block
        run[block] = picks[block]
    yield run
