"""The read path with the cache in it: look, wait for whoever is fetching, look again, fetch."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from xxhash import xxh3_64_intdigest

from shardkit.errors import CorruptDataError, InputError, warn
from shardkit.format.index import BlockTable
from shardkit.format.manifest import ShardEntry
from shardkit.format.span import consecutive_runs
from shardkit.memory import ThreadBuffer
from shardkit.shards.cache.files import FIRST_BLOCK, FOLDER_NAME, CacheFile, file_name, shard_file
from shardkit.shards.cache.folder import LEAST_BUDGET_BYTES, CacheFolder
from shardkit.shards.cache.manifests import CachedManifest
from shardkit.shards.catalog import Catalog
from shardkit.shards.counters import Counters
from shardkit.shards.open_files import open_shared
from shardkit.shards.ranges import BlockUser, IndexPart, LocalBlock, Ranges, Value
from shardkit.units import format_size

_buffer = ThreadBuffer()


def with_cache(catalog: Catalog, cache_dir: Path, budget: int, kept: CachedManifest) -> Catalog:
    """Return the same shards, read through the cache in `cache_dir`."""
    if os.path.isfile(cache_dir):
        raise InputError(f"cache_dir is the file {cache_dir}, expected a folder.")
    if budget < LEAST_BUDGET_BYTES:
        warn(f"cache_size is {format_size(budget)}, which holds nothing. Give a size like '50GB'.")
        return catalog
    names = frozenset(file_name(entry.footer_checksum) for entry in catalog.manifest.all_shards)
    folder = CacheFolder(cache_dir.resolve() / FOLDER_NAME, budget, names | {kept.name})
    folder.tidy()
    kept.keep(catalog.manifest, folder)
    return catalog.wrapped(partial(_cached, folder))


def share_caches(catalogs: Sequence[Catalog]) -> None:
    """Make datasets that are read together count as one, so that none evicts another."""
    wrappers = (wrapper for catalog in catalogs for wrapper in catalog.wrappers)
    folders: list[CacheFolder] = [each.args[0] for each in wrappers if isinstance(each, partial)]
    names = frozenset().union(*(folder.own_names for folder in folders))
    for folder in folders:
        folder.own_names = names


def _cached(folder: CacheFolder, ranges: Ranges, entry: ShardEntry) -> Ranges:
    return _CachedRanges(ranges, folder, shard_file(folder.path, entry))


@dataclass(frozen=True, slots=True)
class _CachedRanges:
    inner: Ranges
    folder: CacheFolder
    file: CacheFile

    def read_index(self, part: IndexPart, decode: Callable[[memoryview], Value]) -> Value:
        def from_cache() -> Value:
            data = _buffer.get(part.span.size)
            if not self.file.read_into(part.number, data):
                raise CorruptDataError("it is not in the cache")
            return decode(data)

        def decode_and_keep(data: memoryview) -> Value:
            value = decode(data)
            self.folder.keep(self.file, part.number, data)
            return value

        with suppress(CorruptDataError):
            return from_cache()
        with self.folder.claim(self.file, [part.number]):
            with suppress(CorruptDataError):
                return from_cache()
            return self.inner.read_index(part, decode_and_keep)

    def read_blocks(
        self, blocks: BlockTable, numbers: range, use: BlockUser[Value], counters: Counters
    ) -> Sequence[Value]:
        results: dict[int, Value] = {}

        def missed(number: int) -> bool:
            entry = blocks[number]
            raw = _buffer.get(entry.raw_bytes)
            with counters.timing("fetch_seconds"):
                found = self.file.read_into(FIRST_BLOCK + number, raw)
            if not found or xxh3_64_intdigest(raw) != entry.raw_checksum:
                return True
            counters.add("cache_hits")
            results[number] = use(number, raw)
            return False

        def keep_and_use(number: int, raw: memoryview) -> None:
            if number not in results:  # A request that is repeated brings its first blocks again.
                self.folder.keep(self.file, FIRST_BLOCK + number, raw)
                results[number] = use(number, raw)
                counters.add("cache_misses")

        if missing := list(filter(missed, numbers)):
            with self.folder.claim(self.file, (FIRST_BLOCK + number for number in missing)):
                for run in consecutive_runs(list(filter(missed, missing))):
                    self.inner.read_blocks(blocks, run, keep_and_use, counters)
        return [results[number] for number in numbers]

    def locate(self, blocks: BlockTable, number: int) -> LocalBlock | None:
        file = open_shared(self.file.path)
        if file and (offset := self.file.offset_of(FIRST_BLOCK + number, file.descriptor)):
            return LocalBlock(file, offset, framed=False, counts_as="cache_hits")
        return None
