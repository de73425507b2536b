"""Reading a small layer in large ranges.

Its blocks are as many as the base's, so a request for each would double the requests of an epoch.
"""

import threading
from collections import defaultdict
from dataclasses import dataclass, field

from shardkit.format.span import Span
from shardkit.shards.lru import LruCache
from shardkit.shards.ranges import StoredRanges
from shardkit.storage.per_process import PerProcess
from shardkit.storage.store import Store
from shardkit.units import MiB

LARGEST_PAGED_BYTES = 4 * MiB

_PAGE_BYTES = MiB
# A lane reads from 64 shards at a time, unless it is told otherwise.
_KEPT_BYTES = 64 * LARGEST_PAGED_BYTES


def _locks_by_page() -> defaultdict[int, threading.Lock]:
    return defaultdict(threading.Lock)


class Pages:
    """The stored bytes that were fetched last, which are still to be checked."""

    def __init__(self) -> None:
        self._kept = LruCache[bytearray](_KEPT_BYTES)
        self._locks = PerProcess(_locks_by_page)

    def get(self, store: Store, name: str, start: int, size: int) -> bytearray:
        def fetch() -> tuple[bytearray, int]:
            page = bytearray(size)
            count = store.read_into(name, start, memoryview(page))
            return page if count == size else page[:count], count

        with self._locks.get()[hash((name, start)) % 256]:
            return self._kept.get((name, start), fetch)


@dataclass(frozen=True, slots=True)
class PagedRanges(StoredRanges):
    pages: Pages = field(kw_only=True)
    size: int = field(kw_only=True)

    def _read(self, span: Span, buffer: memoryview, again: bool) -> int:
        if again:
            return self.store.read_into(self.name, span.offset, buffer)
        filled, end = 0, min(span.end, self.size)
        for start in range(span.offset - span.offset % _PAGE_BYTES, end, _PAGE_BYTES):
            page = self.pages.get(self.store, self.name, start, min(_PAGE_BYTES, self.size - start))
            piece = memoryview(page)[max(0, span.offset - start) : span.end - start]
            buffer[filled : filled + len(piece)] = piece
            filled += len(piece)
        return filled
