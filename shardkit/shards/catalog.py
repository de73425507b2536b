"""The shards of one dataset: their counts, their fingerprint, and a reader for each."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import lru_cache
from typing import Any, Self

import numpy as np

from shardkit.errors import CorruptDataError, StorageError
from shardkit.format.manifest import Manifest, ShardEntry, fingerprint
from shardkit.format.places import PlaceTable
from shardkit.shards.lru import LruCache
from shardkit.shards.ranges import Ranges, StoredRanges
from shardkit.shards.reader import ShardReader
from shardkit.storage.store import Store
from shardkit.threads import ThreadPool
from shardkit.units import KiB, MiB

Wrapper = Callable[[Ranges, ShardEntry], Ranges]
"""Puts something between a shard's reader and its store: a cache, or memory."""

_OPEN_SHARDS = 2048
_PLACES_BYTES = 96 * MiB
_REMOTE_THREADS, _LOCAL_THREADS = 16, 2


class Catalog:
    """Shards are known by number. Positions count samples through all of them, in that order."""

    def __init__(
        self, store: Store, manifest: Manifest, wrappers: tuple[Wrapper, ...] = ()
    ) -> None:
        self.store = store
        self.manifest = manifest
        self.wrappers = wrappers
        self.starts = np.cumsum([0, *(shard.samples for shard in manifest.shards)])
        """The position of each shard's first sample, and then the number of samples."""
        self.raw_bytes = np.array([shard.raw_bytes for shard in manifest.shards], np.int64)
        self.block_counts = np.array([shard.blocks for shard in manifest.shards], np.int64)

        @lru_cache(_OPEN_SHARDS)
        def open_shard(number: int) -> ShardReader:
            entry = manifest.shards[number]
            ranges: Ranges = StoredRanges(store, entry.name, entry)
            for wrap in wrappers:
                ranges = wrap(ranges, entry)
            return ShardReader.open(store, entry, ranges)

        self.open = open_shard
        self._places = LruCache[PlaceTable | None](_PLACES_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.store, self.manifest, self.wrappers)

    def __len__(self) -> int:
        return len(self.raw_bytes)

    def wrapped(self, wrapper: Wrapper) -> Self:
        return type(self)(self.store, self.manifest, (*self.wrappers, wrapper))

    def places(self, shard: ShardReader) -> PlaceTable | None:
        """Return None too if they cannot be had, since the blocks can be read without them."""

        def load() -> tuple[PlaceTable | None, int]:
            try:
                table = shard.places()
            except (CorruptDataError, StorageError):
                table = None
            return table, table.nbytes if table else KiB

        return self._places.get(shard.name, load)

    def cache_places(self, shard: ShardReader) -> None:
        """Call it when blocks are fetched: their next reading needs the places, and no store."""
        if self.wrappers and shard.has_places:
            self.places(shard)

    def fingerprint(self, selection: bytes = b"", shards: int | None = None) -> str:
        """Name the content, or what it was when the dataset had only its first `shards`."""
        return fingerprint(self.manifest.shards[:shards], selection)

    def pool(self) -> Executor:
        """Return as many fetching threads as suit the store."""
        return ThreadPool(_REMOTE_THREADS if self.store.remote else _LOCAL_THREADS)

    def shard_of(self, position: int) -> int:
        return int(self.starts.searchsorted(position, side="right")) - 1
