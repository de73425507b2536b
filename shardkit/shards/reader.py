"""The blocks and index sections of one shard. Nothing leaves here unchecked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import CorruptDataError, InputError
from shardkit.format import frames, index
from shardkit.format.footer import FOOTER_BYTES, Footer, decode_footer, footer_offset
from shardkit.format.foreign_tar import ForeignLayout
from shardkit.format.index import BlockTable, FileNames, Tag
from shardkit.format.layout import BlockLayout
from shardkit.format.lengths import Lengths, decode_lengths, decode_totals
from shardkit.format.manifest import ShardEntry
from shardkit.format.places import PlaceTable
from shardkit.format.samples_layout import SamplesLayout
from shardkit.format.span import Span
from shardkit.format.tiles import decode_labels
from shardkit.shards.counters import Counters
from shardkit.shards.ranges import (
    BlockUser,
    IndexPart,
    Ranges,
    StoredRanges,
    Value,
    checked,
    damage,
)
from shardkit.storage.store import Store


@dataclass(frozen=True, slots=True, eq=False)
class ShardReader:
    """A shard whose footer and block table have been fetched."""

    store: Store
    name: str
    footer: Footer
    blocks: BlockTable
    ranges: Ranges
    is_indexed: bool = False
    """Whether its blocks are those of a tar that another program wrote."""

    @classmethod
    def open(cls, store: Store, entry: ShardEntry, ranges: Ranges | None = None) -> "ShardReader":
        """Open the shard that a manifest lists, in one request."""
        ranges = ranges or StoredRanges(store, entry.name)
        start = max(0, entry.footer_offset - index.most_blocks_bytes(entry.blocks))

        def decode(data: memoryview) -> "ShardReader":
            footer = decode_footer(data[-FOOTER_BYTES:].tobytes())
            if f"{footer.checksum:016x}" != entry.footer_checksum:
                raise CorruptDataError("the footer is not the one that the manifest lists")
            if (place := footer.sections.get(index.BLOCKS)) is None:
                raise CorruptDataError("the footer lists no block table")
            section = data[place.stored.offset - start :][: place.stored.size]
            blocks = index.decode_blocks(checked(section, place.checksum))
            if (len(blocks), blocks.starts[-1]) != (entry.blocks, entry.samples):
                raise CorruptDataError("its counts are not the ones that the manifest lists")
            return cls(store, entry.name, footer, blocks, ranges, entry.tar is not None)

        tail = Span(start, entry.footer_offset + FOOTER_BYTES - start)
        return ranges.read_index(IndexPart(0, tail), decode)

    @classmethod
    def open_alone(cls, store: Store, name: str) -> "ShardReader":
        """Open a shard with no manifest to vouch for it."""
        found, ranges = store.stat(name), StoredRanges(store, name)
        if found is None:
            raise InputError(f"{store.url}/{name} does not exist.")
        trailer = frames.SEEK_TRAILER.size
        end = IndexPart(0, Span(max(0, found.size - trailer), trailer))
        at = ranges.read_index(end, lambda data: footer_offset(found.size, bytes(data)))
        place = IndexPart(0, Span(at, FOOTER_BYTES))
        footer = ranges.read_index(place, lambda data: decode_footer(bytes(data)))
        blocks = _read_section(store, name, footer, ranges, index.BLOCKS, index.decode_blocks)
        return cls(store, name, footer, blocks, ranges)

    def keys(self) -> list[str]:
        return self.section(index.KEYS, index.decode_keys)

    def tags(self) -> dict[str, list[Tag]]:
        return self.section(index.TAGS, index.decode_tags)

    def file_names(self) -> list[FileNames]:
        return self.section(index.FILES, index.decode_file_names)

    def schema(self) -> dict[str, Any]:
        return self.section(index.SCHEMA, lambda data, _: dict(*index.decode_values(data)))

    def held(self, base_samples: int) -> NDArray[np.int64]:
        """Return which samples of its base a layer's shard holds, if not all."""
        return self.section(index.SCHEMA, partial(index.decode_gaps, base_samples=base_samples))

    def layout(self, usual: BlockLayout) -> BlockLayout:
        """Return what decodes this shard's blocks, given the dataset's layout."""
        is_foreign = self.is_indexed and isinstance(usual, SamplesLayout)
        return ForeignLayout(cast(SamplesLayout, usual).fields) if is_foreign else usual

    @property
    def has_places(self) -> bool:
        return index.PLACES in self.footer.sections

    def lengths(self) -> dict[str, Lengths]:
        """Return each sample's length in the fields that hold 1-D arrays or lists of numbers."""
        kept = index.LENGTHS in self.footer.sections
        return self.section(index.LENGTHS, decode_lengths) if kept else {}

    def totals(self) -> dict[str, Lengths]:
        """Return those lengths summed by block, for the fields in which each sample has one."""
        return self.section(index.SCHEMA, decode_totals)

    def labels(self) -> list[bytes | None]:
        """Return the compressed labels of each sample that is a labelled tile."""
        if index.TILE_LABELS not in self.footer.sections:
            return [None] * int(self.blocks.starts[-1])
        return self.section(index.TILE_LABELS, decode_labels)

    def places(self) -> PlaceTable | None:
        return self.section(index.PLACES, PlaceTable) if self.has_places else None

    def section(self, name: str, decode: Callable[[memoryview, BlockTable], Value]) -> Value:
        """Return `decode(bytes, blocks)` for a section of the index, in one request."""
        return _read_section(
            self.store, self.name, self.footer, self.ranges, name, lambda d: decode(d, self.blocks)
        )

    def read_block(self, number: int, use: Callable[[memoryview], Value]) -> Value:
        """Return `use(tar)` for a block. The memory is used again, so `use` must not keep it."""
        return self.read_blocks(range(number, number + 1), lambda _, raw: use(raw))[0]

    def read_blocks(
        self, numbers: range, use: BlockUser[Value], counters: Counters | None = None
    ) -> Sequence[Value]:
        """Return `use(number, tar)` for neighbouring blocks, which take one request together."""
        return self.ranges.read_blocks(self.blocks, numbers, use, counters or Counters())


def _read_section(
    store: Store,
    name: str,
    footer: Footer,
    ranges: Ranges,
    section: str,
    decode: Callable[[memoryview], Value],
) -> Value:
    if (place := footer.sections.get(section)) is None:
        raise damage(store, name, f"the footer lists no section `{section}`")
    number = 1 + list(footer.sections).index(section)
    part = IndexPart(number, place.stored, f"the index section `{section}`")
    return ranges.read_index(part, lambda data: decode(checked(data, place.checksum)))
