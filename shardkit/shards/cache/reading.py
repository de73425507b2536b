"""The read path with the cache in it: look, wait for whoever is fetching, look again, fetch."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from xxhash import xxh3_64_intdigest

from shardkit.errors import CorruptDataError, InputError, warn
from shardkit.format.index import Tag
from shardkit.format.manifest import Manifest
from shardkit.memory import ThreadBuffer
from shardkit.shards.cache.files import ShardFile, file_name
from shardkit.shards.cache.folder import LEAST_BUDGET_BYTES, CacheFolder
from shardkit.shards.cache.taps import Recorder, Replayer
from shardkit.shards.catalog import Catalog
from shardkit.shards.counters import Counters
from shardkit.shards.shard import Shard
from shardkit.storage.store import Store
from shardkit.units import format_size

Value = TypeVar("Value")

_FOLDER_NAME = "shardkit-cache"
# A file's entries: the footer with the block table, two more sections, and then the blocks.
_OPENING, _KEYS, _TAGS, _FIRST_BLOCK = range(4)
_OPEN_SHARDS = 2048

_buffer = ThreadBuffer()


def with_cache(shards: Catalog, cache_dir: Path, budget: int) -> Catalog:
    """Return the same shards, read through the cache in `cache_dir`."""
    if os.path.isfile(cache_dir):
        raise InputError(f"cache_dir is the file {cache_dir}, expected a folder.")
    if budget < LEAST_BUDGET_BYTES:
        warn(f"cache_size is {format_size(budget)}, which holds nothing. Give a size like '50GB'.")
        return shards
    names = frozenset(file_name(entry.footer_checksum) for entry in shards.manifest.shards)
    folder = CacheFolder(cache_dir.resolve() / _FOLDER_NAME, budget, names)
    folder.tidy()
    return _CachedShards(shards.store, shards.manifest, _Cache(folder))


class _Cache:
    def __init__(self, folder: CacheFolder) -> None:
        self._folder = folder

    def file(self, footer_checksum: str, blocks: int) -> ShardFile:
        return ShardFile(self._folder.path / file_name(footer_checksum), _FIRST_BLOCK + blocks)

    def read_blocks(
        self,
        shard: Shard,
        numbers: range,
        use: Callable[[int, memoryview], Value],
        counters: Counters,
    ) -> Sequence[Value]:
        file = self.file(f"{shard.footer.checksum:016x}", len(shard.blocks))
        results: dict[int, Value] = {}

        def missed(number: int) -> bool:
            entry = shard.blocks[number]
            raw = _buffer.get(entry.raw_bytes)
            with counters.timing("fetch_seconds"):
                found = file.read_into(_FIRST_BLOCK + number, raw)
            if not found or xxh3_64_intdigest(raw) != entry.raw_checksum:
                return True
            counters.add("cache_hits")
            results[number] = use(number, raw)
            return False

        def keep_and_use(number: int, raw: memoryview) -> None:
            if number not in results:  # A request that is repeated brings its first blocks again.
                self._folder.keep(file, _FIRST_BLOCK + number, raw)
                results[number] = use(number, raw)
                counters.add("cache_misses")

        if missing := list(filter(missed, numbers)):
            with self._folder.claim(file, (_FIRST_BLOCK + number for number in missing)):
                for run in _runs(list(filter(missed, missing))):
                    shard.read_blocks(run, keep_and_use, counters)
        return [results[number] for number in numbers]

    def read_index(
        self, store: Store, file: ShardFile, entry: int, read: Callable[[Store], Value]
    ) -> Value:
        """Return `read(store)`, which fetches one range and checks it."""
        with suppress(CorruptDataError):
            return read(Replayer(store, file, entry))
        with self._folder.claim(file, [entry]):
            with suppress(CorruptDataError):
                return read(Replayer(store, file, entry))
            value = read(recorder := Recorder(store))
            self._folder.keep(file, entry, memoryview(recorder.last))
            return value


class _CachedShard(Shard):
    """Its keys and tags come through the cache too."""

    def __init__(self, store: Store, opened: Shard, cache: _Cache, file: ShardFile) -> None:
        super().__init__(store, opened.name, opened.footer, opened.blocks)
        self._cache, self._file = cache, file

    def keys(self) -> list[str]:
        return self._cached(_KEYS, Shard.keys)

    def tags(self) -> dict[str, list[Tag]]:
        return self._cached(_TAGS, Shard.tags)

    def _cached(self, entry: int, section: Callable[[Shard], Value]) -> Value:
        def read(store: Store) -> Value:
            return section(Shard(store, self.name, self.footer, self.blocks))

        return self._cache.read_index(self.store, self._file, entry, read)


class _CachedShards(Catalog):
    def __init__(self, store: Store, manifest: Manifest, cache: _Cache) -> None:
        super().__init__(store, manifest, cache)

        @lru_cache(_OPEN_SHARDS)
        def open_shard(number: int) -> Shard:
            entry = manifest.shards[number]
            file = cache.file(entry.footer_checksum, entry.blocks)
            opened = cache.read_index(store, file, _OPENING, lambda tap: Shard.open(tap, entry))
            return _CachedShard(store, opened, cache, file)

        self.shard = open_shard

    def __reduce__(self) -> tuple[Any, ...]:
        return _CachedShards, (self.store, self.manifest, self.source)


def _runs(numbers: Sequence[int]) -> Iterator[range]:
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        yield range(run[0], run[-1] + 1)
