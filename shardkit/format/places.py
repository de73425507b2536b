"""Where each field of a block lies, so that a sample is read and checked without its block.

Only blocks of large samples that do not shrink have places. In a zstd shard, such a block is a
frame of zstd's raw blocks, each behind 3 bytes. One starts with each field, and after 128 KiB:

    | frame header | tar header | 3 | 128 KiB of a field | 3 | its rest | padding, tar header | ...
"""

from collections.abc import Mapping

import msgpack
import numpy as np
from xxhash import xxh3_64_intdigest

from shardkit.format import frames, tar
from shardkit.format.index import MALFORMED, BlockTable, well_formed
from shardkit.format.limits import MAX_SECTION_BYTES
from shardkit.format.names import split_name, unescape_key
from shardkit.units import KiB

FieldPlace = tuple[int, int, int, int] | bytes
"""Its offset in the block's tar and in the stored block, its size and its checksum.

A field that is shorter than these numbers stands there itself.
"""
SamplePlaces = tuple[str, dict[str, FieldPlace]]

# For smaller samples, a system call each costs more than a window of whole blocks.
LEAST_MEAN_BYTES = 16 * KiB
_LONGEST_INLINE = 16


def find_places(raw: bytes, frame: frames.RawFrame | None) -> list[SamplePlaces]:
    """Return the places of a block's samples, and fill the `frame` that it will be stored as."""
    view, done = memoryview(raw), 0
    samples: dict[str, dict[str, FieldPlace]] = {}
    for name, start, stop in zip(*tar.members_one_by_one(view), strict=True):
        stem, field = split_name(name)
        fields, stored_at = samples.setdefault(stem, {}), start
        if stop - start <= _LONGEST_INLINE:
            fields[field] = raw[start:stop]
            continue
        if frame:
            frame.add_sparse(view[done:start])
            stored_at, done = frame.size + frames.RAW_BLOCK_HEADER_BYTES, stop
            frame.add(view[start:stop])
        fields[field] = start, stored_at, stop - start, xxh3_64_intdigest(view[start:stop])
    if frame:
        frame.add_sparse(view[done:])
    return [(unescape_key(stem), fields) for stem, fields in samples.items()]


def plain_places(raw: memoryview, spans: Mapping[str, tuple[int, int]]) -> dict[str, FieldPlace]:
    """Return the places of one sample's fields in a plain tar, given their starts and stops."""
    return {
        field: (start, start, stop - start, xxh3_64_intdigest(raw[start:stop]))
        if stop - start > _LONGEST_INLINE
        else raw[start:stop].tobytes()
        for field, (start, stop) in spans.items()
    }


class PlaceTable:
    """A shard's section, unpacked a block at a time, since its values take six times the memory."""

    def __init__(self, section: memoryview, blocks: BlockTable) -> None:
        self._data = bytes(frames.decompress(section, MAX_SECTION_BYTES))
        self._blocks = blocks
        unpacker = msgpack.Unpacker(max_buffer_size=len(self._data) + 1)
        unpacker.feed(self._data)
        ends = [0]
        with well_formed():
            while ends[-1] < len(self._data) and len(ends) <= len(blocks):
                unpacker.skip()
                ends.append(unpacker.tell())
        self._ends = np.array(ends)
        self.nbytes = len(self._data) + self._ends.nbytes

    def of_block(self, number: int) -> tuple[SamplePlaces, ...] | None:
        if number + 1 >= len(self._ends):
            return None
        start, stop = self._ends[number : number + 2].tolist()
        try:
            places: tuple[SamplePlaces, ...] = msgpack.unpackb(
                self._data[start:stop], use_list=False, unicode_errors="surrogateescape"
            )
            return places if len(places) == self._blocks.samples[number] else None
        except MALFORMED:  # Nil too.
            return None
