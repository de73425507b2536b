"""Compress blocks in parallel and write them to shards in order.

The bytes depend on the drafts and their order alone.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from zstandard import frame_content_size

from shardkit.errors import InputError
from shardkit.format.block import StoredBlock, store_block
from shardkit.format.frames import MAX_FRAME_BYTES
from shardkit.format.index import Keys
from shardkit.format.lengths import list_lengths
from shardkit.format.limits import MAX_SECTION_BYTES
from shardkit.format.manifest import ROWS_LAYOUT, ShardEntry
from shardkit.format.rows_schema import Schema
from shardkit.format.shard import ShardEncoder
from shardkit.memory import keep_freed_memory
from shardkit.packing.folder import PartialShard, ShardFolder
from shardkit.packing.keys import ShardKeys
from shardkit.packing.zstd_level import level_for
from shardkit.sources.drafts import Draft
from shardkit.sources.options import PackOptions
from shardkit.threads import ThreadPool
from shardkit.units import MiB

_MOST_PENDING_BYTES = 48 * MiB
# Besides the one being written. On a remote store, this bounds the scratch disk.
_MOST_UNSETTLED_SHARDS = 2


@dataclass(frozen=True, slots=True)
class PackedShard:
    """A finished shard, and its share of what the manifest and the summary say."""

    entry: ShardEntry
    fields: Mapping[str, int]
    tags: Sequence[str]
    renamed: int
    """How many keys got `~2` or the like."""
    first_renamed: str | None


class _EncodedBlock(NamedTuple):
    stored: StoredBlock
    keys: Keys
    tags: Sequence[str]
    index_bytes: int
    """Its share of the index, uncompressed."""


class _OpenShard:
    def __init__(self, file: PartialShard, compressed: bool, schema: Mapping[str, Any]) -> None:
        self.file = file
        self.encoder = ShardEncoder(file.write, compressed, schema)
        self.keys = ShardKeys()
        self.mark: Any = None
        self._index_bytes = 0
        self._fields: Counter[str] = Counter()
        self._tags: set[str] = set()
        self._renamed = 0
        self._first_renamed: str | None = None

    def has_room(self, block: _EncodedBlock, shard_size: int) -> bool:
        # An index that compresses well can outgrow what readers take before the shard is full.
        index_fits = self._index_bytes + block.index_bytes <= MAX_SECTION_BYTES
        return index_fits and self.encoder.size_with(block.stored) <= shard_size

    def add(self, draft: Draft, block: _EncodedBlock, original_keys: Keys) -> None:
        self.encoder.add(block.stored)
        self._index_bytes += block.index_bytes
        self._fields.update(draft.field_counts())
        self._tags.update(block.tags)
        if not isinstance(block.keys, np.ndarray):
            self.keys.add(block.keys)
        if block.keys is not original_keys:
            renamed = [
                old for old, new in zip(original_keys, block.keys, strict=True) if old != new
            ]
            self._renamed += len(renamed)
            self._first_renamed = self._first_renamed or renamed[0]

    def finish(self) -> PackedShard:
        entry = self.encoder.finish(self.file.name)
        return PackedShard(
            entry, dict(self._fields), sorted(self._tags), self._renamed, self._first_renamed
        )


class ShardWriter:
    """Compresses blocks on threads, and puts each finished shard in place behind the next."""

    def __init__(
        self,
        folder: ShardFolder,
        options: PackOptions,
        schema: Mapping[str, Any],
        on_shard: Callable[[PackedShard, Any], None],
    ) -> None:
        """`on_shard` gets, in order, each shard that is safe and the mark of its last draft."""
        keep_freed_memory(8 * options.block_bytes)
        self._folder = folder
        self._options = options
        self._schema = schema
        self._table = Schema.from_json(schema) if schema["layout"] == ROWS_LAYOUT else None
        self._on_shard = on_shard
        threads = options.threads
        self._compressors, self._most_pending = ThreadPool(threads), 2 * threads
        self._settler = ThreadPool(1)
        self._pending: deque[tuple[Draft, Any, Future[_EncodedBlock]]] = deque()
        self._pending_bytes = 0
        self._unsettled: deque[Future[None]] = deque()
        self._broken = False
        self._shard: _OpenShard | None = None

    def add(self, draft: Draft, mark: Any = None) -> None:
        self._pending.append((draft, mark, self._compressors.submit(self._store, draft)))
        self._pending_bytes += draft.size
        while len(self._pending) > self._most_pending or self._pending_bytes > _MOST_PENDING_BYTES:
            self._place_next()

    def finish(self) -> None:
        while self._pending:
            self._place_next()
        self._end_shard()
        self._await_shards(most=0)

    def close(self, *, wait: bool) -> None:
        """Drop what is unfinished. With `wait`, finished shards are first put in place."""
        self._compressors.shutdown()
        try:
            if wait and self._unsettled:
                self._unsettled[-1].exception()
        finally:
            self._broken = True
            self._settler.shutdown()
            if self._shard:
                self._shard.file.discard()

    def _store(self, draft: Draft, keys: Sequence[str] | None = None) -> _EncodedBlock:
        raw = draft.encode(keys)
        if self._table:
            raw = replace(raw, lengths=list_lengths(raw.tar, self._table))
        stored = store_block(raw, level_for(raw.tar, self._options.zstd_level))
        return _EncodedBlock(stored, raw.keys, list(raw.tags), _index_bytes(stored, raw.keys))

    def _place_next(self) -> None:
        draft, mark, future = self._pending.popleft()
        self._pending_bytes -= draft.size
        original = future.result()
        shard = self._shard
        if shard:
            block = self._fit_keys(shard, draft, original)
            if not shard.has_room(block, self._options.shard_size):
                self._end_shard()
                shard = None
        if not shard:
            compressed = self._options.zstd_level is not None
            shard = self._shard = _OpenShard(self._folder.begin(), compressed, self._schema)
            block = self._fit_keys(shard, draft, original)
        shard.add(draft, block, original.keys)
        shard.mark = mark
        self._await_shards(most=_MOST_UNSETTLED_SHARDS)

    def _fit_keys(self, shard: _OpenShard, draft: Draft, block: _EncodedBlock) -> _EncodedBlock:
        """Encode a block again in the rare case that a key repeats within its shard."""
        keys = None if isinstance(block.keys, np.ndarray) else shard.keys.distinct(block.keys)
        return block if keys is None else self._store(draft, keys)

    def _end_shard(self) -> None:
        if shard := self._shard:
            packed = shard.finish()
            self._unsettled.append(
                self._settler.submit(self._settle, shard.file, packed, shard.mark)
            )
            self._shard = None
            self._await_shards(most=_MOST_UNSETTLED_SHARDS)

    def _settle(self, file: PartialShard, shard: PackedShard, mark: Any) -> None:
        try:
            # After a failure, a later shard would hide the gap that it left.
            if not self._broken:
                self._folder.settle(file, shard.entry)
                self._on_shard(shard, mark)
        except BaseException:
            self._broken = True
            raise
        finally:
            file.discard()

    def _await_shards(self, most: int) -> None:
        while self._unsettled and (len(self._unsettled) > most or self._unsettled[0].done()):
            self._unsettled[0].result()
            self._unsettled.popleft()


def _index_bytes(block: StoredBlock, keys: Keys) -> int:
    sizes = [frame_content_size(piece) for piece in block.index.values()]
    if max(sizes) >= MAX_FRAME_BYTES:
        raise InputError(
            f"The keys or tags of the block that starts with {str(keys[0])!r} pass the limit of "
            f"{MAX_FRAME_BYTES:,} bytes. Store large values as fields, or lower --block-size."
        )
    return sum(sizes)
