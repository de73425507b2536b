"""Merging the short shards that a cluster's tasks end with into full ones, block by block."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardkit.format import index
from shardkit.format.manifest import ROWS_LAYOUT, ShardEntry
from shardkit.packing.stored_blocks import EncodedRows, samples_draft, stored_blocks
from shardkit.shards.reader import ShardReader
from shardkit.sources.drafts import Draft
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


def plan_merges(
    tails: Sequence[tuple[ShardEntry, ShardReader]], shard_size: int
) -> list[list[ShardStretch]]:
    """Cut the blocks of `tails`, in order, into runs that each make one shard."""
    merges: list[list[ShardStretch]] = []
    room = 0.0
    for entry, shard in tails:
        sections = {name: place.stored.size for name, place in shard.footer.sections.items()}
        listed = sum(sections.values()) - sections[index.SCHEMA] - sections[index.BLOCKS]
        for number in range(entry.blocks):
            size = shard.blocks[number].stored.size + listed / entry.blocks + _BYTES_A_BLOCK
            if size > room:
                merges.append([])
                room = shard_size * _PLANNED - _FRAMING_BYTES - sections[index.SCHEMA]
            room -= size
            pieces = merges[-1]
            start = pieces.pop().blocks.start if pieces and pieces[-1].entry is entry else number
            pieces.append(ShardStretch(entry, range(start, number + 1)))
    return merges


def drafts_of(store: Store, piece: ShardStretch, layout: str) -> Iterator[Draft]:
    is_table = layout == ROWS_LAYOUT
    blocks = stored_blocks(ShardReader.open(store, piece.entry), piece.blocks, is_table=is_table)
    return map(EncodedRows if is_table else samples_draft, blocks)
