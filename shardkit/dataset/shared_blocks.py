"""Blocks that several views of one dataset want at about the same time, fetched once for all."""

from collections.abc import Callable
from concurrent.futures import Future

from shardkit.errors import warn
from shardkit.format.layout import Columns
from shardkit.shards.catalog import Catalog
from shardkit.shards.lru import LruCache
from shardkit.shards.reader import ShardReader

# A few come twice in any case, where the views' lanes begin and end.
_FEWEST_REPEATS_WARNED_OF = 32


class SharedBlocks:
    def __init__(self, catalog: Catalog, most_bytes: int) -> None:
        self._catalog = catalog
        self._kept = LruCache[Future[Columns]](most_bytes)
        self._seen: set[int] = set()
        self._repeats = 0

    def get(
        self, shard: ShardReader, number: int, start: Callable[[], Future[Columns]]
    ) -> Future[Columns]:
        """Return a block's samples, which `start` fetches unless that was done a moment ago."""
        key = shard.name, number

        def load() -> tuple[Future[Columns], int]:
            self._count(hash(key))
            return start(), int(shard.blocks.raw_bytes[number])

        return self._kept.get(key, load)

    def _count(self, block: int) -> None:
        if self._catalog.wrappers or self._repeats < 0:
            return
        self._repeats += block in self._seen
        self._seen.add(block)
        if self._repeats > max(_FEWEST_REPEATS_WARNED_OF, len(self._seen)):
            self._repeats = -1
            warn(
                f"The buckets of {self._catalog.store.url} fetch its blocks several times each, "
                "since they want them at different times. Open it with cache_dir, or raise "
                "shuffle_bytes."
            )
