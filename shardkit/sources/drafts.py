"""Blocks before they are encoded, when their keys can still change."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Protocol

from shardkit.format.block import RawBlock
from shardkit.format.samples import Record, encode_samples
from shardkit.format.tiles import TILE_BLOCK_BYTES, is_tile


class Draft(Protocol):
    """The samples of one block."""

    @property
    def size(self) -> int:
        """Roughly the bytes that it holds in memory."""

    def encode(self, keys: Sequence[str] | None) -> RawBlock:
        """Lay out the block, under `keys` if given, which is how a repeated key gets its `~2`.

        This runs on any thread, perhaps more than once. Keys that are numbers must not repeat.
        """

    def field_counts(self) -> Mapping[str, int]:
        """Return how many samples have each field; nothing in the `rows` layout."""
        return {}


@dataclass(frozen=True, slots=True)
class SampleDraft:
    records: Sequence[Record]
    size: int

    def encode(self, keys: Sequence[str] | None) -> RawBlock:
        if keys is None:
            return encode_samples(self.records)
        pairs = zip(self.records, keys, strict=True)
        return encode_samples([record._replace(key=key) for record, key in pairs])

    def field_counts(self) -> Mapping[str, int]:
        return Counter(chain.from_iterable(map(attrgetter("fields"), self.records)))


class BlockCutter:
    """Gathers records into drafts of at most `block_bytes`, or of one larger record."""

    def __init__(self, block_bytes: int) -> None:
        self._limit = block_bytes
        self._records: list[Record] = []
        self._size = 0

    def add(self, record: Record, size: int) -> SampleDraft | None:
        """Take a record, and return the draft before it if the record opens a new one."""
        is_own = record.tags and is_tile(record.tags)
        limit = min(self._limit, TILE_BLOCK_BYTES) if is_own else self._limit
        full = self.flush() if self._size + size > limit else None
        self._records.append(record)
        self._size += size
        return full

    def flush(self) -> SampleDraft | None:
        draft = SampleDraft(self._records, self._size) if self._records else None
        self._records, self._size = [], 0
        return draft
