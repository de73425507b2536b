"""One block with its share of the index, ready to join any shard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from xxhash import xxh3_64_intdigest

from shardkit.errors import InputError
from shardkit.format import frames, index, lengths, places
from shardkit.format.index import FileNames, Keys, Tag
from shardkit.format.lengths import Lengths
from shardkit.format.limits import MAX_BLOCK_BYTES

# A block that zstd leaves this large may be better stored as it is, and read by sample.
_LEAST_DENSE_SHARE = 0.85
_MOST_GROWTH = 1.02


@dataclass(frozen=True, slots=True)
class RawBlock:
    """Tar members, and what the index says of the samples in them."""

    tar: bytes
    keys: Keys
    tags: Mapping[str, Sequence[Tag]] = field(default_factory=dict)
    file_names: Sequence[FileNames | None] = ()
    """One entry a sample, or none at all."""
    has_samples: bool = False
    """Whether each member is a sample's field, rather than a table's column."""
    lengths: Mapping[str, Lengths] = field(default_factory=dict)
    tile_labels: Sequence[bytes | None] = ()
    """One entry a sample, or none at all."""


@dataclass(frozen=True, slots=True)
class StoredBlock:
    data: bytes
    frames: Sequence[frames.FrameSize]
    raw_bytes: int
    samples: int
    checksum: int
    raw_checksum: int
    index: Mapping[str, bytes]
    """What the block adds to each section."""
    lengths: Mapping[str, Lengths]


def store_block(block: RawBlock, level: int | None) -> StoredBlock:
    """Compress and checksum a block. With no `level` it stays plain tar."""
    if len(block.tar) > MAX_BLOCK_BYTES:
        raise InputError(f"A block has {len(block.tar):,} bytes; the limit is {MAX_BLOCK_BYTES:,}.")
    data, sizes = (block.tar, []) if level is None else frames.compress(block.tar, level)
    optional = {}
    if _may_be_read_by_sample(block, len(data)):
        frame = None if level is None else frames.RawFrame(len(block.tar))
        found = places.find_places(block.tar, frame)
        if frame is None or frame.size <= _MOST_GROWTH * len(data):
            optional[index.PLACES] = index.encode_value(found)
        if frame and optional:
            data = frame.finish(data)
            sizes = [frames.FrameSize(len(data), len(block.tar))]
    if block.lengths:
        optional[index.LENGTHS] = index.encode_value(lengths.to_value(block.lengths))
    if any(block.tile_labels):
        optional[index.TILE_LABELS] = index.encode_value(block.tile_labels)
    raw_checksum = xxh3_64_intdigest(block.tar)
    return StoredBlock(
        data=data,
        frames=sizes,
        raw_bytes=len(block.tar),
        samples=len(block.keys),
        checksum=raw_checksum if level is None else xxh3_64_intdigest(data),
        raw_checksum=raw_checksum,
        index={
            index.KEYS: index.encode_keys(block.keys),
            index.TAGS: index.encode_value(dict(block.tags)),
            index.FILES: index.encode_value(block.file_names if any(block.file_names) else None),
            **optional,
        },
        lengths=block.lengths,
    )


def _may_be_read_by_sample(block: RawBlock, stored_bytes: int) -> bool:
    large = len(block.keys) * places.LEAST_MEAN_BYTES <= len(block.tar) <= frames.MAX_FRAME_BYTES
    return block.has_samples and large and stored_bytes >= _LEAST_DENSE_SHARE * len(block.tar)
