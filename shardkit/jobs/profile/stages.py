"""What each stage costs alone. In a real run they overlap, and their clocks inflate each other."""

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple, cast

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from shardkit.format.layout import BlockLayout, Columns, layout_of
from shardkit.format.manifest import ROWS_LAYOUT
from shardkit.format.samples import Sample
from shardkit.jobs.profile.figures import Stage
from shardkit.reading.torch.tensors import TensorCollator, for_hand_over
from shardkit.reading.torch.workers import unchanged
from shardkit.shards.catalog import Catalog
from shardkit.shards.counters import Counters
from shardkit.shards.ranges import StoredRanges
from shardkit.shards.reader import ShardReader
from shardkit.shuffling import permutation

_SHARDS, _FETCHED_BLOCKS, _PARSED_BLOCKS = 8, 32, 6
_MOST_REPEATS, _STAGE_SECONDS = 9, 0.5


class _SampledBlock(NamedTuple):
    shard: ShardReader
    number: int

    @property
    def samples(self) -> int:
        return int(self.shard.blocks.samples[self.number])


def time_stages(
    shards: Catalog, decode: Callable[[Sample], Sample], batch_size: int
) -> dict[Stage, float]:
    """Return the seconds that a batch takes in each stage."""
    blocks, layout = _some_blocks(shards), layout_of(shards.base().manifest)
    collator = TensorCollator()
    a_sample, columns = _time_reading(shards, layout, blocks[:_PARSED_BLOCKS])
    if shards.remote and not shards.wrappers:
        a_sample["fetch"] = _time_link(shards, blocks)
    seconds = {stage: each * batch_size for stage, each in a_sample.items()}
    columns = [column[np.arange(batch_size) % len(column)] for column in columns]
    if shards.manifest.layout != ROWS_LAYOUT:
        seconds["decode"], samples = _timed(lambda: list(map(decode, layout.samples(columns))))
        seconds["collate"], batch = _timed(lambda: collator.collate(samples))
    else:
        seconds["decode"] = 0
        seconds["collate"], batch = _timed(
            lambda: collator.convert_all(layout.batch(columns) or {})
        )
    return {**seconds, "hand-over": _time_hand_over(batch)}


def _some_blocks(shards: Catalog) -> list[_SampledBlock]:
    numbers = permutation(len(shards), "profile")[:_SHARDS].tolist()
    with shards.pool() as pool:
        opened = list(pool.map(shards.open, numbers))
    blocks = [
        _SampledBlock(shard, number) for shard in opened for number in range(len(shard.blocks))
    ]
    return [blocks[at] for at in permutation(len(blocks), "profile")[:_FETCHED_BLOCKS].tolist()]


def _time_reading(
    shards: Catalog, layout: BlockLayout, blocks: Sequence[_SampledBlock]
) -> tuple[dict[Stage, float], Columns]:
    """Return a sample's seconds in the first three stages, and the samples that were read."""

    def read(block: _SampledBlock, counters: Counters) -> Columns:
        def parse(_: int, raw: memoryview) -> Columns:
            with counters.timing("parse_seconds"):
                columns = block.shard.layout(layout).decode(raw, block.samples)
                return [column.copy() for column in columns]

        numbers = range(block.number, block.number + 1)
        return block.shard.read_blocks(numbers, parse, counters)[0]

    # A cache is timed as later epochs will find it. Otherwise, only the buffers are warmed.
    for block in blocks if shards.wrappers else blocks[:1]:
        read(block, Counters())
    all_counters = [Counters() for _ in blocks]
    parts = list(map(read, blocks, all_counters))
    totals = [
        (counters.take(), block.samples)
        for counters, block in zip(all_counters, blocks, strict=True)
    ]
    seconds: dict[Stage, float] = {
        "fetch": median(total.get("fetch_seconds", 0) / count for total, count in totals),
        "decompress": median(total.get("decompress_seconds", 0) / count for total, count in totals),
        "parse": median(total["parse_seconds"] / count for total, count in totals),
    }
    return seconds, [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def _time_link(shards: Catalog, blocks: Sequence[_SampledBlock]) -> float:
    """Return a sample's seconds on the link, with as many requests at once as a reader makes."""

    def fetch(block: _SampledBlock) -> int:
        span = block.shard.blocks[block.number].stored
        ranges = cast(StoredRanges, block.shard.ranges)
        return ranges.store.read_into(ranges.name, span.offset, memoryview(bytearray(span.size)))

    with shards.pool() as pool:
        began = time.perf_counter()
        list(pool.map(fetch, blocks))
    return (time.perf_counter() - began) / sum(block.samples for block in blocks)


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the least of a few tries, which other work on the machine has disturbed least."""
    tries: list[float] = []
    while len(tries) < 2 or (len(tries) < _MOST_REPEATS and sum(tries) < _STAGE_SECONDS):
        began = time.perf_counter()
        result = work()
        tries.append(time.perf_counter() - began)
    return min(tries), result


class _Copies(IterableDataset[Any]):
    def __init__(self, batch: Any) -> None:
        # A worker that is not forked would get a descriptor for each tensor, and takes only 256.
        self._pickled = pickle.dumps(batch)

    def __iter__(self) -> Iterator[Any]:
        # Copied beforehand: a tensor that has been sent once is in shared memory already.
        copies = [pickle.loads(self._pickled) for _ in range(5)]
        return map(for_hand_over, copies)


def _time_hand_over(batch: Any) -> float:
    """Return the seconds from asking a worker for a batch that it has ready, to having it."""
    worker = DataLoader(_Copies(batch), None, num_workers=1, collate_fn=unchanged)
    arrivals = [time.perf_counter() for _ in worker]
    return float(np.median(np.diff(arrivals)))
