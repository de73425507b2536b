"""Fetching the samples at given positions.

Threads fetch each block once, and put its samples in their slots. Samples that have places in a
local or cached file need neither: each is read when its turn comes.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, starmap
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from shardkit.dataset.buffers import (
    DirectRead,
    FetchContext,
    PendingFetch,
    PendingWindow,
    SampleBuffer,
)
from shardkit.dataset.positions import Positions, split_sorted
from shardkit.format.layout import BlockLayout, Columns
from shardkit.format.samples_layout import SamplesLayout
from shardkit.shards.by_sample import PlacedBlock, placed_block
from shardkit.shards.catalog import Catalog
from shardkit.shards.counters import Counters
from shardkit.shards.ranges import LocalBlock
from shardkit.shards.reader import ShardReader
from shardkit.units import MiB

# Neighbouring blocks share a request up to this size, while that leaves work for every thread.
_MERGED_BYTES = 4 * MiB
_LEAST_REQUESTS = 16


class Picks(NamedTuple):
    """Which samples of one block go to which slots of the buffer."""

    samples: Positions
    slots: Positions


Wanted = list[tuple[ShardReader, dict[int, Picks]]]


class BlockRequest(NamedTuple):
    """Neighbouring blocks of a shard, by number."""

    shard: ShardReader
    blocks: dict[int, Picks]
    first_slot: int


def fetch_samples(
    catalog: Catalog, layout: BlockLayout, positions: Positions, context: FetchContext
) -> PendingWindow:
    wanted = wanted_blocks(catalog, positions, context)
    columns, present = layout.empty(len(positions)), np.zeros(len(positions), bool)
    buffer = SampleBuffer(layout, columns, present, positions, sum(starmap(_raw_bytes, wanted)))
    filler = _BufferFiller(buffer, layout, context.counters, context.frees_early)
    direct_reads: dict[int, DirectRead] = {}
    tasks: list[tuple[int, Callable[[], None]]] = []
    for block, local, picks in _take_placed(catalog, layout, wanted, context):
        for at, slot in zip(picks.samples.tolist(), picks.slots.tolist(), strict=True):
            if local:
                direct_reads[slot] = block, local, at
            else:
                tasks.append((slot, partial(filler.fetch_alone, block, at, slot)))
    if context.shared_blocks:
        for shard, blocks in wanted:
            for number, picks in blocks.items():
                start = partial(context.pool.submit, filler.fetch_block, shard, number)
                shared = context.shared_blocks.get(shard, number, start)
                tasks.append((int(picks.slots.min()), partial(filler.take_from, shared, picks)))
    else:
        requests = block_requests(catalog, wanted, context)
        tasks += [(each.first_slot, partial(filler.fetch_blocks, each)) for each in requests]
    last = len(positions) - 1
    tasks += [
        (last, partial(catalog.cache_places, s)) for s, left in wanted if left and s.has_places
    ]
    tasks.sort(key=itemgetter(0))
    fetches = [PendingFetch(slot, context.pool.submit(task)) for slot, task in tasks]
    return PendingWindow(buffer, fetches, context, direct_reads)


@dataclass(frozen=True, slots=True)
class _BufferFiller:
    """The tasks that fill one buffer, on any thread."""

    buffer: SampleBuffer
    layout: BlockLayout
    counters: Counters
    frees_early: bool
    parsing: threading.Lock = field(default_factory=threading.Lock)
    """Two threads that parse at once hand the interpreter back and forth in each NumPy call."""

    def fetch_blocks(self, request: BlockRequest) -> None:
        shard, wanted, _ = request

        def use(number: int, raw: memoryview) -> None:
            chosen, slots = wanted[number]
            is_whole = np.array_equal(chosen, np.arange(shard.blocks.samples[number]))
            with self.parsing:
                if self.frees_early:
                    decoded = self.layout.pick(self._decode(shard, number, raw), chosen)
                else:
                    decoded = self._decode(shard, number, raw, None if is_whole else chosen)
                self._scatter(decoded, slots)

        shard.read_blocks(range(min(wanted), max(wanted) + 1), use, self.counters)

    def fetch_block(self, shard: ShardReader, number: int) -> Columns:
        numbers = range(number, number + 1)
        return shard.read_blocks(numbers, partial(self._decode, shard), self.counters)[0]

    def take_from(self, block: Future[Columns], picks: Picks) -> None:
        self._scatter(self.layout.pick(block.result(), picks.samples), picks.slots)

    def fetch_alone(self, block: PlacedBlock, at: int, slot: int) -> None:
        self.buffer.columns[0][slot] = block.fetch(at, self.counters)
        self.buffer.present[slot] = True

    def _decode(
        self, shard: ShardReader, number: int, raw: memoryview, chosen: Positions | None = None
    ) -> Columns:
        with self.counters.timing("parse_seconds"):
            return shard.layout(self.layout).decode(raw, int(shard.blocks.samples[number]), chosen)

    def _scatter(self, decoded: Columns, slots: Positions) -> None:
        for column, values in zip(self.buffer.columns, decoded, strict=True):
            column[slots] = values
        self.buffer.present[slots] = True


def wanted_blocks(catalog: Catalog, positions: Positions, context: FetchContext) -> Wanted:
    """Open the shards that hold the positions, and say what is wanted of each block."""
    slots = np.argsort(positions)
    ordered = positions[slots]
    by_shard = list(split_sorted(ordered, catalog.starts))
    opening = [context.pool.submit(catalog.open, number) for number, _ in by_shard]
    wanted: Wanted = []
    for (number, part), opened in zip(by_shard, opening, strict=True):
        with context.excusing():
            shard = opened.result()
            inside, starts = ordered[part] - catalog.starts[number], shard.blocks.starts
            picks = {
                block: Picks(inside[piece] - starts[block], slots[part][piece])
                for block, piece in split_sorted(inside, starts)
            }
            wanted.append((shard, picks))
    return wanted


def block_requests(catalog: Catalog, wanted: Wanted, context: FetchContext) -> list[BlockRequest]:
    # A damaged block must not take its neighbours with it when the epoch is to go on.
    merge = catalog.remote and context.handler is None
    most = sum(len(picks) for _, picks in wanted) // _LEAST_REQUESTS if merge else 1
    return [
        BlockRequest(shard, run, min(int(each.slots.min()) for each in run.values()))
        for shard, picks in wanted
        if picks
        for run in _neighbours(shard, picks, most)
    ]


def _take_placed(
    catalog: Catalog, layout: BlockLayout, wanted: Wanted, context: FetchContext
) -> Iterator[tuple[PlacedBlock, LocalBlock | None, Picks]]:
    """Take out of `wanted` the blocks that are at hand, or of which too little is wanted."""
    if not isinstance(layout, SamplesLayout):
        return
    for shard, blocks in wanted:
        for number, picks in list(blocks.items() if shard.has_places else ()):
            local = shard.ranges.locate(shard.blocks, number)
            # A cache fetches whole blocks, so that it has the rest for later.
            few = context.shared_blocks or 2 * len(picks.slots) <= shard.blocks.samples[number]
            alone = local or (few and not catalog.wrappers)
            if alone and (block := placed_block(catalog, shard, number, layout.fields)):
                if local:
                    block.prefetch(local, picks.samples.tolist(), context.counters)
                yield block, local, blocks.pop(number)


def _raw_bytes(shard: ShardReader, blocks: dict[int, Picks]) -> float:
    """Return the wanted samples' share of their blocks."""
    numbers, counts = list(blocks), [len(picks.slots) for picks in blocks.values()]
    return float(shard.blocks.raw_bytes[numbers] / shard.blocks.samples[numbers] @ counts)


def _neighbours(
    shard: ShardReader, picks: dict[int, Picks], most: int
) -> Iterator[dict[int, Picks]]:
    run: dict[int, Picks] = {}
    first = 0
    for previous, block in pairwise([-1, *picks]):
        size = shard.blocks[block].stored.end - shard.blocks[first].stored.offset
        if run and (block != previous + 1 or len(run) >= most or size > _MERGED_BYTES):
            yield run
            run = {}
        first = first if run else block
        run[block] = picks[block]
    yield run
