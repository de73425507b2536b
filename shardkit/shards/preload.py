"""A whole dataset in memory, once, however many workers read it."""

import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shardkit.errors import InputError
from shardkit.format.index import BlockTable
from shardkit.format.manifest import ShardEntry
from shardkit.memory import usable_memory
from shardkit.shards.catalog import Catalog
from shardkit.shards.counters import Counters
from shardkit.shards.ranges import BlockUser, IndexPart, LocalBlock, Ranges, Value
from shardkit.shards.reader import ShardReader
from shardkit.shared_file import SharedFile
from shardkit.threads import map_ahead
from shardkit.units import format_size

_BLOCKS_A_REQUEST = 4


def preload(catalog: Catalog) -> Catalog:
    """Return the same shards, whose blocks no longer need the store."""
    needed, room = sum(each.raw_bytes for each in catalog.manifest.all_shards), usable_memory()
    if needed > room * 0.8:
        raise InputError(
            f"{catalog.store.url} has {format_size(needed)} uncompressed, too much to preload into "
            f"{format_size(room)} of memory. Use cache_dir instead."
        )
    memory = _Memory()
    preloaded = catalog.wrapped(memory)
    with catalog.pool() as pool:
        opened, end = list(pool.map(preloaded.open, range(len(catalog)))), 0
        for layer in map(preloaded.layer, range(len(catalog.manifest.layers))):
            opened += (own := list(pool.map(layer.open, range(len(layer)))))
            list(pool.map(ShardReader.schema, own))
        for shard in opened:
            memory.offsets[shard.name] = (end + np.cumsum([0, *shard.blocks.raw_bytes])).tolist()
            end = memory.offsets[shard.name][-1]
        list(pool.map(ShardReader.places, opened))
        runs = (
            (shard, range(len(shard.blocks))[first : first + _BLOCKS_A_REQUEST])
            for shard in opened
            for first in range(0, len(shard.blocks), _BLOCKS_A_REQUEST)
        )
        for _ in map_ahead(
            pool, lambda run: run[0].read_blocks(run[1], lambda *_: 0), runs, ahead=64
        ):
            pass
    memory.is_full = True
    return preloaded


class _Memory:
    """Every block, checked and uncompressed, and what it takes of each index to read them."""

    def __init__(self) -> None:
        self.file = SharedFile()
        self.offsets: dict[str, list[int]] = {}
        self.index_parts: dict[tuple[str, int], bytes] = {}
        self.is_full = False
        """Until then, blocks that are read come from the store and are written here."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "mapped"}

    def __call__(self, ranges: Ranges, entry: ShardEntry) -> Ranges:
        return _PreloadedRanges(ranges, self, entry.name)

    @cached_property
    def mapped(self) -> memoryview:
        return memoryview(mmap.mmap(self.file.descriptor, 0, access=mmap.ACCESS_READ))


@dataclass(frozen=True, slots=True)
class _PreloadedRanges:
    inner: Ranges
    memory: _Memory
    name: str

    def read_index(self, part: IndexPart, decode: Callable[[memoryview], Value]) -> Value:
        if kept := self.memory.index_parts.get((self.name, part.number)):
            return decode(memoryview(kept))
        value, data = self.inner.read_index(part, lambda data: (decode(data), bytes(data)))
        if not self.memory.is_full:
            self.memory.index_parts[self.name, part.number] = data
        return value

    def locate(self, blocks: BlockTable, number: int) -> LocalBlock:
        return LocalBlock(self.memory.file, self.memory.offsets[self.name][number], framed=False)

    def read_blocks(
        self, blocks: BlockTable, numbers: range, use: BlockUser[Value], counters: Counters
    ) -> Sequence[Value]:
        offsets = self.memory.offsets[self.name]

        def keep_and_use(number: int, raw: memoryview) -> Value:
            self.memory.file.write(raw, offsets[number])
            return use(number, raw)

        if not self.memory.is_full:
            return self.inner.read_blocks(blocks, numbers, keep_and_use, counters)
        return [use(n, self.memory.mapped[offsets[n] : offsets[n + 1]]) for n in numbers]
