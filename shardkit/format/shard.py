"""Blocks and their index, laid out as one file.

    zstd:   block | ... | end-of-archive frame | skippable frame (index) | seek table
    plain:  block | ... | member `__index__` (index) | end-of-archive
    index:  keys | tags | file names | schema | optional sections | blocks | footer

The blocks section lies beside the footer, so one request fetches all that streaming needs.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from xxhash import xxh3_64_intdigest

from shardkit.format import frames, index, tar
from shardkit.format.block import StoredBlock
from shardkit.format.footer import FOOTER_BYTES, SectionEntry, decode_footer, encode_footer
from shardkit.format.index import BlockEntry
from shardkit.format.lengths import BlockTotals
from shardkit.format.manifest import ShardEntry
from shardkit.format.span import Span

_INDEX_MEMBER = "__index__"
_NIL = index.encode_value(None)
# The index's own header and padding, and the end of the archive, in either kind of shard.
_MOST_FRAMING_BYTES = 2 * tar.RECORD + len(tar.END_OF_ARCHIVE)

LAYER_PREFIX = "layer-"
SHARD_NAME = re.compile(r"(?:shard|layer)-(\d{6,})(-\d+)?(\.r\d+)?\.(tar(\.zst)?|index)")
"""Matches every name that shardkit gives a shard, a layer's shard or a tar's index."""


def shard_name(number: int, compressed: bool) -> str:
    return f"shard-{number:06d}.tar" + (".zst" if compressed else "")


def layer_name(revision: int, base: int, compressed: bool) -> str:
    return f"{LAYER_PREFIX}{revision:06d}-{base:06d}.tar" + (".zst" if compressed else "")


class ShardEncoder:
    """Hands one shard's bytes to `write`, block by block."""

    def __init__(
        self, write: Callable[[bytes], object], compressed: bool, schema: Mapping[str, Any]
    ) -> None:
        """`schema` names the layout and holds what a reader of this shard alone needs for it."""
        self._sink = write
        self._compressed = compressed
        self._size = 0
        self._sha256 = hashlib.sha256()
        self._blocks: list[BlockEntry] = []
        self._frames: list[frames.FrameSize] = []
        self._sections = {name: bytearray() for name in (index.KEYS, index.TAGS, index.FILES)}
        self._sections[index.SCHEMA] = bytearray(index.encode_value(dict(schema)))
        self._schema, self._totals = schema, BlockTotals()
        self._blocks_in: dict[str, int] = {}
        """For each section, the blocks up to the last one that has a value in it."""

    def size_with(self, block: StoredBlock) -> int:
        """Return a close upper bound on the file's size, were `block` its last."""
        return (
            self._size
            + len(block.data)
            + sum(map(len, [*self._sections.values(), *self._pieces(block).values()]))
            + self._totals.most_bytes_with(block.lengths)
            + index.most_blocks_bytes(len(self._blocks) + 1)
            + frames.seek_table_bytes(len(self._frames) + len(block.frames) + 2)
            + FOOTER_BYTES
            + _MOST_FRAMING_BYTES
        )

    def add(self, block: StoredBlock) -> None:
        self.describe(block, Span(self._size, len(block.data)))
        self._write(block.data)

    def describe(self, block: StoredBlock, stored: Span) -> None:
        """Put a block in the index without writing it, as one of an indexed tar is."""
        for name, piece in self._pieces(block).items():
            self._sections.setdefault(name, bytearray()).extend(piece)
            self._blocks_in[name] = len(self._blocks) + 1
        self._blocks.append(
            BlockEntry(stored, block.raw_bytes, block.samples, block.checksum, block.raw_checksum)
        )
        self._frames += block.frames
        self._totals.add(block.lengths)

    def finish(self, name: str) -> ShardEntry:
        """Write the index after at least one block, and return the manifest's entry."""
        schema = {**self._schema, **self._totals.schema_entry()}
        self._sections[index.SCHEMA] = bytearray(index.encode_value(schema))
        blocks = index.encode_blocks(self._blocks, self._compressed)
        self._sections[index.BLOCKS] = bytearray(blocks)
        index_bytes = sum(map(len, self._sections.values())) + FOOTER_BYTES
        before, after = (
            self._zstd_framing(index_bytes) if self._compressed else _tar_framing(index_bytes)
        )
        self._write(before)
        places = {}
        for section, data in self._sections.items():
            places[section] = SectionEntry(Span(self._size, len(data)), xxh3_64_intdigest(data))
            self._write(bytes(data))
        footer, footer_offset = encode_footer(places), self._size
        self._write(footer + after)
        return ShardEntry(
            name=name,
            bytes=self._size,
            raw_bytes=sum(block.raw_bytes for block in self._blocks),
            samples=sum(block.samples for block in self._blocks),
            blocks=len(self._blocks),
            sha256=self._sha256.hexdigest(),
            footer_offset=footer_offset,
            footer_checksum=f"{decode_footer(footer).checksum:016x}",
        )

    def _pieces(self, block: StoredBlock) -> dict[str, bytes]:
        """Return what a block adds to each section, after a nil for each block that added none."""
        return {
            name: _NIL * (len(self._blocks) - self._blocks_in.get(name, 0)) + piece
            for name, piece in block.index.items()
        }

    def _zstd_framing(self, index_bytes: int) -> tuple[bytes, bytes]:
        end, end_frames = frames.compress(tar.END_OF_ARCHIVE, level=1)
        index_frame = frames.FrameSize(frames.SKIPPABLE_HEADER_BYTES + index_bytes, raw=0)
        return (
            end + frames.index_frame_header(index_bytes),
            frames.seek_table([*self._frames, *end_frames, index_frame]),
        )

    def _write(self, data: bytes) -> None:
        self._sink(data)
        self._sha256.update(data)
        self._size += len(data)


def _tar_framing(index_bytes: int) -> tuple[bytes, bytes]:
    # Padding goes in front, which puts the footer at a fixed distance from the end of the file.
    padding = tar.padding(index_bytes)
    return tar.header(_INDEX_MEMBER, len(padding) + index_bytes) + padding, tar.END_OF_ARCHIVE
