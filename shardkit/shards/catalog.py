"""The shards of one dataset: their counts, their fingerprint, and a reader for each."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import CorruptDataError, StorageError
from shardkit.format.manifest import Manifest, ShardEntry, fingerprint
from shardkit.format.places import PlaceTable
from shardkit.format.revisions import Contents, removed_by
from shardkit.format.shard import LAYER_PREFIX
from shardkit.shards.lru import LruCache
from shardkit.shards.paging import LARGEST_PAGED_BYTES, PagedRanges, Pages
from shardkit.shards.ranges import IndexedRanges, Ranges, StoredRanges
from shardkit.shards.reader import ShardReader
from shardkit.shards.tars import TarStores, open_tar_stores
from shardkit.storage.opening import StorageOptions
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
        self,
        store: Store,
        manifest: Manifest,
        wrappers: tuple[Wrapper, ...] = (),
        tar_stores: TarStores | None = None,
        whole: Manifest | None = None,
    ) -> None:
        """`whole` is the dataset's manifest, if `manifest` describes only its base or a layer."""
        self.whole = whole or manifest
        self.tar_stores = tar_stores = tar_stores or {}
        self.stores = {store, *tar_stores.values()}
        self.remote = any(each.remote for each in self.stores)
        self.removed = np.array(removed_by(manifest.removals), np.int64)
        """The positions that readers pass over, ascending."""
        self.store, self.manifest = store, manifest
        self.wrappers = wrappers
        self.starts = np.cumsum([0, *(shard.samples for shard in manifest.shards)])
        """The position of each shard's first sample, and then the number of samples."""
        self.raw_bytes = np.array([shard.raw_bytes for shard in manifest.shards], np.int64)
        self.block_counts = np.array([shard.blocks for shard in manifest.shards], np.int64)
        pages = Pages()

        @lru_cache(_OPEN_SHARDS)
        def open_shard(number: int) -> ShardReader:
            entry = manifest.shards[number]
            ranges: Ranges = _stored_ranges(store, entry, tar_stores, pages)
            for wrap in wrappers:
                ranges = wrap(ranges, entry)
            return ShardReader.open(store, entry, ranges)

        self.open = open_shard
        self._places = LruCache[PlaceTable | None](_PLACES_BYTES)

    @classmethod
    def of(cls, store: Store, manifest: Manifest, options: StorageOptions) -> Self:
        return cls(store, manifest, (), open_tar_stores(store, manifest, options))

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.store, self.manifest, self.wrappers, self.tar_stores, self.whole)

    def __len__(self) -> int:
        return len(self.raw_bytes)

    def wrapped(self, wrapper: Wrapper) -> Self:
        return type(self)(self.store, self.manifest, (*self.wrappers, wrapper), self.tar_stores)

    def base(self) -> Self:
        """Return the shards without the layers and removals."""
        return self.part(self.manifest.shards, self.manifest.base_contents, self.manifest.tags)

    def layer(self, number: int) -> Self:
        """Return a layer as a dataset of its own."""
        layer = self.manifest.layers[number]
        return self.part([shard.entry for shard in layer.shards], layer.contents, layer.tags)

    def part(self, shards: Sequence[ShardEntry], contents: Contents, tags: Sequence[str]) -> Self:
        """Return some shards, of the base or of layers, as a dataset of their own."""
        fields, whole = dict.fromkeys(contents.fields, 0), self.manifest
        part = Manifest(shards, whole.layout, fields, contents.schema, tags, whole.classes)
        part = replace(part, source=whole.source, shuffled=whole.shuffled)
        return type(self)(self.store, part, self.wrappers, self.tar_stores, whole)

    def is_removed(self, positions: NDArray[np.int64]) -> NDArray[np.bool_]:
        if not len(self.removed):
            return np.zeros(len(positions), bool)
        nearest = self.removed.take(self.removed.searchsorted(positions), mode="clip")
        return np.equal(nearest, positions)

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
        return ThreadPool(_REMOTE_THREADS if self.remote else _LOCAL_THREADS)

    def shard_of(self, position: int) -> int:
        return int(self.starts.searchsorted(position, side="right")) - 1


def _stored_ranges(
    store: Store, entry: ShardEntry, tar_stores: TarStores, pages: Pages
) -> StoredRanges:
    if store.remote and entry.name.startswith(LAYER_PREFIX) and entry.bytes <= LARGEST_PAGED_BYTES:
        return PagedRanges(store, entry.name, entry, pages=pages, size=entry.bytes)
    own = StoredRanges(store, entry.name, entry)
    tar = entry.tar
    return IndexedRanges(tar_stores[tar.folder], tar.name, index=own) if tar else own
