"""The shards of one dataset, opened as they are needed."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import numpy as np

from shardkit.format.footer import Footer
from shardkit.format.index import BlockTable
from shardkit.format.layout import layout_of
from shardkit.format.manifest import Manifest
from shardkit.shards.counters import Counters
from shardkit.shards.shard import Shard
from shardkit.storage.store import Store
from shardkit.threads import ThreadPool

Value = TypeVar("Value")

_OPEN_SHARDS = 2048
_REMOTE_THREADS, _LOCAL_THREADS = 16, 2


class BlockSource(Protocol):
    """Something that stands between a reader and the store, such as a cache."""

    def read_blocks(
        self,
        shard: Shard,
        numbers: range,
        use: Callable[[int, memoryview], Value],
        counters: Counters,
    ) -> Sequence[Value]:
        """Do what `Shard.read_blocks` does, with the same checks."""


class Catalog:
    """Positions count samples through all the shards, in the manifest's order."""

    def __init__(
        self,
        store: Store,
        manifest: Manifest,
        source: BlockSource | None = None,
        indexes: Mapping[str, tuple[Footer, BlockTable]] | None = None,
    ) -> None:
        """`indexes` spares the store the shards that are known already, by name."""
        self.store = store
        self.manifest = manifest
        self.source = source
        self.layout = layout_of(manifest)
        self.starts = np.cumsum([0, *(shard.samples for shard in manifest.shards)])
        """The position of each shard's first sample, and then the number of samples."""
        self._indexes = known = indexes or {}

        @lru_cache(_OPEN_SHARDS)
        def open_shard(number: int) -> Shard:
            entry = manifest.shards[number]
            if entry.name in known:
                return Shard(store, entry.name, *known[entry.name])
            return Shard.open(store, entry)

        self.shard = open_shard

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.store, self.manifest, self.source, self._indexes)

    def pool(self) -> Executor:
        """Return as many fetching threads as suit the store."""
        return ThreadPool(_REMOTE_THREADS if self.store.remote else _LOCAL_THREADS)

    def shard_of(self, position: int) -> int:
        return int(np.searchsorted(self.starts, position, side="right")) - 1

    def read_blocks(
        self,
        shard: Shard,
        numbers: range,
        use: Callable[[int, memoryview], Value],
        counters: Counters,
    ) -> Sequence[Value]:
        if self.source is None:
            return shard.read_blocks(numbers, use, counters)
        return self.source.read_blocks(shard, numbers, use, counters)
