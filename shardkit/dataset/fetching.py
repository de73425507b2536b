"""Fetching the samples at given positions, each block once and in parallel."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import CorruptDataError, StorageError
from shardkit.format.layout import BlockLayout, Columns, Layout
from shardkit.format.samples import Sample
from shardkit.shards.catalog import Catalog
from shardkit.shards.counters import Counters
from shardkit.shards.reader import ShardReader
from shardkit.units import MiB

Positions = NDArray[np.int64]
Handler = Callable[[Exception], bool]
"""Says whether to carry on without the samples that an error has cost."""

# Neighbouring blocks share a request up to this size, while that leaves work for every thread.
_MERGED_BYTES = 4 * MiB
_LEAST_REQUESTS = 16


@dataclass(frozen=True, slots=True)
class FetchContext:
    """What the fetches of one reader share."""

    pool: Executor
    counters: Counters = field(default_factory=Counters)
    handler: Handler | None = None

    @contextmanager
    def excusing(self) -> Iterator[None]:
        """Swallow a failure to read, if the handler says to go on."""
        try:
            yield
        except (CorruptDataError, StorageError) as error:
            if self.handler is None or not self.handler(error):
                raise


@dataclass(slots=True)
class SampleBuffer:
    """Samples in the order in which they were asked for."""

    layout: Layout
    columns: Columns
    present: NDArray[np.bool_]
    """False where a sample was lost to an error that the handler let pass."""
    ids: Positions
    """The samples' positions, until a reader makes them the seeds of its random stages."""
    raw_bytes: float

    def __len__(self) -> int:
        return len(self.present)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            parts[0].layout,
            [np.concatenate(each) for each in zip(*(part.columns for part in parts), strict=True)],
            np.concatenate([part.present for part in parts]),
            np.concatenate([part.ids for part in parts]),
            sum(part.raw_bytes for part in parts),
        )

    def take_out(self, start: int, stop: int) -> Self:
        """Move samples to a buffer of their own, so that their memory goes when that one does."""
        columns = [column[start:stop].copy() for column in self.columns]
        for column in self.columns:
            if column.dtype == object:
                column[start:stop] = None
        present, ids = self.present[start:stop], self.ids[start:stop]
        share = self.raw_bytes * (stop - start) / len(self)
        return type(self)(self.layout, columns, present, ids, share)

    def without_lost(self) -> Self:
        if self.present.all():
            return self
        *columns, present, ids = (a[self.present] for a in (*self.columns, self.present, self.ids))
        return type(self)(self.layout, columns, present, ids, self.raw_bytes)

    def samples(self) -> list[Sample]:
        return self.layout.samples(self.columns)

    def batch(self) -> dict[str, Any] | None:
        return self.layout.batch(self.columns)


class PendingFetch(NamedTuple):
    first_slot: int
    done: Future[Any]


class PendingWindow:
    """A buffer that threads are still filling. Its first samples come first."""

    def __init__(
        self, buffer: SampleBuffer, fetches: Sequence[PendingFetch], context: FetchContext
    ) -> None:
        self.buffer = buffer
        self._fetches = deque(fetches)
        self._context = context

    def __len__(self) -> int:
        return len(self.buffer)

    def take_out(self, start: int, stop: int) -> SampleBuffer:
        return self.up_to(stop).take_out(start, stop)

    def up_to(self, stop: int) -> SampleBuffer:
        """Return the buffer once the samples before `stop` are in it, or known to be lost."""
        while self._fetches and self._fetches[0].first_slot < stop:
            with self._context.excusing():
                self._fetches.popleft().done.result()
        return self.buffer

    def whole(self) -> SampleBuffer:
        return self.up_to(len(self))


class _Picks(NamedTuple):
    """Which samples of one block go to which slots of the buffer."""

    samples: Positions
    slots: Positions


class BlockRequest(NamedTuple):
    """Neighbouring blocks of a shard, by number."""

    shard: ShardReader
    blocks: dict[int, _Picks]
    first_slot: int


def fetch_samples(
    catalog: Catalog, layout: BlockLayout, positions: Positions, context: FetchContext
) -> PendingWindow:
    columns, present = layout.empty(len(positions)), np.zeros(len(positions), bool)

    def fetch(request: BlockRequest) -> object:
        shard, wanted, _ = request

        def scatter(number: int, raw: memoryview) -> None:
            picks = wanted[number]
            with context.counters.timing("parse_seconds"):
                decoded = layout.decode(raw, int(shard.blocks.samples[number]))
                for column, values in zip(columns, decoded, strict=True):
                    column[picks.slots] = values[picks.samples]
            present[picks.slots] = True

        return shard.read_blocks(range(min(wanted), max(wanted) + 1), scatter, context.counters)

    requests = sorted(block_requests(catalog, positions, context), key=attrgetter("first_slot"))
    fetches = [PendingFetch(each.first_slot, context.pool.submit(fetch, each)) for each in requests]
    buffer = SampleBuffer(layout, columns, present, positions, sum(map(_raw_bytes, requests)))
    return PendingWindow(buffer, fetches, context)


def block_requests(
    catalog: Catalog, positions: Positions, context: FetchContext
) -> Iterator[BlockRequest]:
    """Yield the requests for the blocks that hold `positions`, which a slot is an index into."""
    slots = np.argsort(positions)
    ordered = positions[slots]
    by_shard = list(split_sorted(ordered, catalog.starts))
    opening = [context.pool.submit(catalog.open, number) for number, _ in by_shard]
    wanted: list[tuple[ShardReader, dict[int, _Picks]]] = []
    for (number, part), opened in zip(by_shard, opening, strict=True):
        with context.excusing():
            shard = opened.result()
            inside, starts = ordered[part] - catalog.starts[number], shard.blocks.starts
            picks = {
                block: _Picks(inside[piece] - starts[block], slots[part][piece])
                for block, piece in split_sorted(inside, starts)
            }
            wanted.append((shard, picks))
    # A damaged block must not take its neighbours with it when the epoch is to go on.
    merge = catalog.store.remote and context.handler is None
    most = sum(len(picks) for _, picks in wanted) // _LEAST_REQUESTS if merge else 1
    for shard, picks in wanted:
        for run in _neighbours(shard, picks, most):
            yield BlockRequest(shard, run, min(int(each.slots.min()) for each in run.values()))


def _raw_bytes(request: BlockRequest) -> float:
    """Return the wanted samples' share of their blocks."""
    table = request.shard.blocks
    return sum(
        int(table.raw_bytes[number]) * len(picks.slots) / int(table.samples[number])
        for number, picks in request.blocks.items()
    )


def split_sorted(ordered: Positions, starts: Positions) -> Iterator[tuple[int, slice]]:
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
