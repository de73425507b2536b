"""A stored shard's blocks as drafts again, for a writer that puts them in another shard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardkit.format.block import RawBlock
from shardkit.format.index import Keys
from shardkit.format.samples import Record
from shardkit.format.samples_layout import decode_samples
from shardkit.shards.reader import ShardReader
from shardkit.sources.drafts import Draft, SampleDraft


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
