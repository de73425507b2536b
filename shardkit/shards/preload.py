"""A whole dataset in memory, once, however many workers read it."""

import mmap
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from shardkit.errors import InputError
from shardkit.format.footer import Footer
from shardkit.format.index import BlockTable
from shardkit.shards.catalog import Catalog
from shardkit.shards.counters import Counters
from shardkit.shards.shard import Shard
from shardkit.shared_file import SharedFile
from shardkit.threads import map_ahead
from shardkit.units import format_size

Value = TypeVar("Value")

_BLOCKS_A_REQUEST = 4


class Preloaded:
    """Every block, checked and uncompressed."""

    def __init__(self, shards: Catalog) -> None:
        _check_room(shards)
        self._file = SharedFile()
        self._offsets: dict[str, list[int]] = {}
        self.indexes: dict[str, tuple[Footer, BlockTable]] = {}
        with shards.pool() as pool:
            opened = list(pool.map(shards.shard, range(len(shards.manifest.shards))))
            end = 0
            for shard in opened:
                self._offsets[shard.name] = (end + np.cumsum([0, *shard.blocks.raw_bytes])).tolist()
                self.indexes[shard.name] = shard.footer, shard.blocks
                end = self._offsets[shard.name][-1]

            def load(run: tuple[Shard, range]) -> None:
                shard, numbers = run
                offsets = self._offsets[shard.name]
                shards.read_blocks(
                    shard, numbers, lambda n, raw: self._file.write(raw, offsets[n]), Counters()
                )

            runs = (
                (shard, range(len(shard.blocks))[first : first + _BLOCKS_A_REQUEST])
                for shard in opened
                for first in range(0, len(shard.blocks), _BLOCKS_A_REQUEST)
            )
            for _ in map_ahead(pool, load, runs, ahead=64):
                pass

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_memory"}

    @cached_property
    def _memory(self) -> memoryview:
        return memoryview(mmap.mmap(self._file.descriptor, 0, access=mmap.ACCESS_READ))

    def read_blocks(
        self,
        shard: Shard,
        numbers: range,
        use: Callable[[int, memoryview], Value],
        counters: Counters,
    ) -> Sequence[Value]:
        offsets = self._offsets[shard.name]
        return [use(n, self._memory[offsets[n] : offsets[n + 1]]) for n in numbers]


def preload(shards: Catalog) -> Catalog:
    """Return the same shards, whose blocks no longer need the store."""
    memory = Preloaded(shards)
    return Catalog(shards.store, shards.manifest, memory, memory.indexes)


def _check_room(shards: Catalog) -> None:
    needed = sum(shard.raw_bytes for shard in shards.manifest.shards)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory * 0.8:
        raise InputError(
            f"{shards.store.url} has {format_size(needed)} uncompressed, too much to preload into "
            f"{format_size(memory)} of memory. Use cache_dir instead."
        )
