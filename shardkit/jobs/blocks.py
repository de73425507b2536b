"""Reading a shard's blocks in order, while threads fetch and check the next ones."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from shardkit.shards.reader import ShardReader
from shardkit.threads import ThreadPool, map_ahead
from shardkit.units import MiB

Value = TypeVar("Value")

_REQUEST_BYTES = 4 * MiB
_REMOTE_THREADS, _LOCAL_THREADS = 6, 1


def read_in_order(
    shard: ShardReader, numbers: Iterable[int], use: Callable[[int, memoryview], Value]
) -> Iterator[Value]:
    """Yield `use(number, tar)` for each block. `use` runs in a thread and must not keep `tar`."""
    threads = _REMOTE_THREADS if shard.store.remote else _LOCAL_THREADS
    with ThreadPool(threads) as pool:
        runs = _neighbours(shard, numbers)
        for values in map_ahead(pool, lambda run: shard.read_blocks(run, use), runs, threads):
            yield from values


def _neighbours(shard: ShardReader, numbers: Iterable[int]) -> Iterator[range]:
    """Join consecutive blocks into runs that are worth a request."""
    run, size = range(0), 0
    for number in numbers:
        if run and (number != run.stop or size >= _REQUEST_BYTES):
            yield run
            run, size = range(0), 0
        run = range(run.start if run else number, number + 1)
        size += int(shard.blocks.raw_bytes[number])
    if run:
        yield run
