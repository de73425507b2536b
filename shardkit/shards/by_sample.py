"""Reading one sample of a block that has places: a `pread` and a checksum for each field."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from xxhash import xxh3_64_intdigest

from shardkit.errors import CorruptDataError
from shardkit.format.foreign_tar import decode_foreign
from shardkit.format.frames import MAX_FRAME_BYTES, RAW_BLOCK_BYTES, RAW_BLOCK_HEADER_BYTES
from shardkit.format.index import MALFORMED
from shardkit.format.places import SamplePlaces
from shardkit.format.rows_schema import KEY
from shardkit.format.samples import Sample
from shardkit.format.samples_layout import Fields, SampleTuple, as_dict, decode_tuples
from shardkit.format.span import Span
from shardkit.shards.catalog import Catalog
from shardkit.shards.counters import Counters
from shardkit.shards.ranges import LocalBlock, StoredRanges, checked
from shardkit.shards.reader import ShardReader

_UNREADABLE = (CorruptDataError, OSError, OverflowError, *MALFORMED)
_STRIDE = RAW_BLOCK_BYTES + RAW_BLOCK_HEADER_BYTES
_discarded = bytearray(RAW_BLOCK_HEADER_BYTES)


@dataclass(slots=True)
class PlacedBlock:
    shard: ShardReader
    number: int
    places: tuple[SamplePlaces, ...]
    fields: Fields
    counters: Counters | None = None
    """Those of the reader that asked for it, in case the whole block must be read after all."""

    def prefetch(self, local: LocalBlock, samples: list[int], counters: Counters) -> None:
        """Have the kernel read these samples now, so that they are in memory at their turn."""
        blocks, spans, self.counters = self.shard.blocks, [], counters
        if self.fields is None and 2 * len(samples) > len(self.places):
            size = int(blocks.raw_bytes[self.number])
            spans, total = [(0, size)], size * len(samples) // len(self.places)
        else:
            with suppress(*MALFORMED):
                every = (place for at in samples for place in self._wanted(at)[1].values())
                spans = [(int(p[local.framed]), int(p[2])) for p in every if type(p) is tuple]
            total = sum(size for _, size in spans)
        with suppress(OSError, OverflowError, AttributeError):  # It is advice, which macOS lacks.
            for offset, size in spans:
                at = local.offset + offset
                os.posix_fadvise(local.file.descriptor, at, size, os.POSIX_FADV_WILLNEED)
        if local.counts_as:
            counters.add(local.counts_as, total if local.counts_as == "fetched_bytes" else 1)

    def sample(self, local: LocalBlock | None, at: int) -> Sample:
        local = local or self.shard.ranges.locate(self.shard.blocks, self.number)
        return as_dict(self.read(local, at) if local else self._read_with_its_block(at))

    def read(self, local: LocalBlock, at: int) -> SampleTuple:
        """Read a sample from a file of this machine."""
        # The plain way says what is wrong, or fetches again what a cache has lost.
        try:
            return self._read_fields(local, at)
        except _UNREADABLE:
            return self._read_with_its_block(at)

    def _read_fields(self, local: LocalBlock, at: int) -> SampleTuple:
        (file, start, framed, _), (key, places) = local, self._wanted(at)
        values: list[str | bytes] = [key]
        for place in places.values():
            if isinstance(place, bytes):
                values.append(place)
                continue
            offset, size = start + place[framed], min(place[2], MAX_FRAME_BYTES)
            if framed and size > RAW_BLOCK_BYTES:
                data = _read_between_headers(file.descriptor, size, offset)
            else:
                data = os.pread(file.descriptor, size, offset)
            if xxh3_64_intdigest(data) != place[3]:
                raise CorruptDataError
            values.append(data)
        return (*values, (KEY, *places))

    def fetch(self, at: int, counters: Counters) -> SampleTuple:
        """Read a sample from a store with no cache, in one request for its wanted fields."""
        try:
            return self._fetch_fields(at, counters)
        except MALFORMED:
            return self._read_with_its_block(at)

    def _fetch_fields(self, at: int, counters: Counters) -> SampleTuple:
        key, places = self._wanted(at)
        block = self.shard.blocks[self.number].stored
        gap = RAW_BLOCK_HEADER_BYTES * self.shard.blocks.compressed
        apart = [place for place in places.values() if not isinstance(place, bytes)]
        first = min((place[1] for place in apart), default=0)
        end = max((p[1] + p[2] + (p[2] - 1) // RAW_BLOCK_BYTES * gap for p in apart), default=0)
        if not 0 <= first <= end <= block.size:
            raise ValueError("a field lies outside its block")

        def decode(data: memoryview) -> SampleTuple:
            values = (
                p if isinstance(p, bytes) else _cut(data[p[1] - first :], p[2], gap, p[3])
                for p in places.values()
            )
            return key, *values, (KEY, *places)

        if not apart:
            return decode(memoryview(b""))
        span = Span(block.offset + first, end - first)
        ranges = cast(StoredRanges, self.shard.ranges)
        return ranges.fetch(f"block {self.number}", span, decode, counters)

    def _wanted(self, at: int) -> SamplePlaces:
        if self.fields is None:
            return self.places[at]
        key, places = self.places[at]
        return key, {name: place for name, place in places.items() if name in self.fields}

    def _read_with_its_block(self, at: int) -> SampleTuple:
        decode = decode_foreign if self.shard.is_indexed else decode_tuples
        count, numbers = len(self.places), range(self.number, self.number + 1)
        return self.shard.read_blocks(
            numbers, lambda _, raw: decode(raw, count, self.fields)[at], self.counters
        )[0]


def placed_block(
    catalog: Catalog, shard: ShardReader, number: int, fields: Fields
) -> PlacedBlock | None:
    table = catalog.places(shard)
    places = table and table.of_block(number)
    return PlacedBlock(shard, number, places, fields) if places else None


def _read_between_headers(descriptor: int, size: int, offset: int) -> bytes:
    # BytesIO is the one way to fill a `bytes` in place.
    content = io.BytesIO(bytes(size))
    with content.getbuffer() as view:
        for start in range(0, size, 256 * RAW_BLOCK_BYTES):
            starts = range(start, size, RAW_BLOCK_BYTES)[:256]  # A call takes 1,024 buffers.
            buffers = [b for n in starts for b in (view[n : n + RAW_BLOCK_BYTES], _discarded)]
            os.preadv(descriptor, buffers, offset + start // RAW_BLOCK_BYTES * _STRIDE)
            del buffers
    return content.getvalue()


def _cut(stored: memoryview, size: int, gap: int, checksum: int) -> bytes:
    pieces = (
        stored[at + at // RAW_BLOCK_BYTES * gap :][: min(RAW_BLOCK_BYTES, size - at)]
        for at in range(0, size, RAW_BLOCK_BYTES)
    )
    data = b"".join(pieces)
    checked(memoryview(data), checksum)
    return data
