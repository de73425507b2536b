"""Joining the short shards that a cluster's tasks end with into full ones, block by block."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardkit.format import index
from shardkit.format.block import RawBlock
from shardkit.format.index import Keys
from shardkit.format.manifest import ROWS_LAYOUT, ShardEntry
from shardkit.format.samples import Record
from shardkit.format.samples_layout import decode_samples
from shardkit.shards.reader import ShardReader
from shardkit.sources.drafts import Draft, SampleDraft
from shardkit.storage.store import Store

FULL = 0.9
"""From this share of --shard-size on, a shard is left as it is."""

# The index's size is only estimated. Less a block, this still makes a full shard.
_PLANNED = 0.98
_FRAMING_BYTES = 2600
_BYTES_A_BLOCK = index.most_blocks_bytes(1) - index.most_blocks_bytes(0) + 8  # 8 in the seek table.


class ShardStretch(NamedTuple):
    entry: ShardEntry
    blocks: range


def plan_joins(
    tails: Sequence[tuple[ShardEntry, ShardReader]], shard_size: int
) -> list[list[ShardStretch]]:
    """Cut the blocks of `tails`, in order, into runs that each make one shard."""
    joins: list[list[ShardStretch]] = []
    room = 0.0
    for entry, shard in tails:
        sections = {name: place.stored.size for name, place in shard.footer.sections.items()}
        listed = sum(sections.values()) - sections[index.SCHEMA] - sections[index.BLOCKS]
        for number in range(entry.blocks):
            size = shard.blocks[number].stored.size + listed / entry.blocks + _BYTES_A_BLOCK
            if size > room:
                joins.append([])
                room = shard_size * _PLANNED - _FRAMING_BYTES - sections[index.SCHEMA]
            room -= size
            pieces = joins[-1]
            start = pieces.pop().blocks.start if pieces and pieces[-1].entry is entry else number
            pieces.append(ShardStretch(entry, range(start, number + 1)))
    return joins


def drafts_of(store: Store, piece: ShardStretch, layout: str) -> Iterator[Draft]:
    is_table = layout == ROWS_LAYOUT
    blocks = stored_blocks(ShardReader.open(store, piece.entry), piece.blocks, is_table=is_table)
    return map(EncodedRows if is_table else samples_draft, blocks)


def stored_blocks(shard: ShardReader, numbers: range, *, is_table: bool) -> Iterator[RawBlock]:
    """Yield blocks as they were before they were stored."""
    keys, tags, file_names = shard.keys(), shard.tags(), shard.file_names()
    for number in numbers:
        own = slice(*shard.blocks.starts[number : number + 2].tolist())
        yield RawBlock(
            tar=shard.read_block(number, bytes),
            keys=_compact(keys[own]) if is_table else keys[own],
            tags={name: values[own] for name, values in tags.items()},
            file_names=file_names[own],
        )


def samples_draft(block: RawBlock) -> SampleDraft:
    records = []
    for at, sample in enumerate(decode_samples(memoryview(block.tar), len(block.keys))):
        tags = {name: values[at] for name, values in block.tags.items()}
        records.append(Record(sample.pop("__key__"), sample, tags, block.file_names[at] or None))
    return SampleDraft(records, len(block.tar))


def _compact(keys: list[str]) -> Keys:
    if all(key.isdecimal() and len(key) < 19 and key == str(int(key)) for key in keys):
        return np.array(list(map(int, keys)), np.int64)
    return keys


@dataclass(frozen=True, slots=True)
class EncodedRows(Draft):
    """Rows keep their keys, as they would in two shards: no reader groups them by key."""

    block: RawBlock

    @property
    def size(self) -> int:
        return len(self.block.tar)

    def encode(self, keys: Sequence[str] | None) -> RawBlock:
        return self.block
