"""The sections of a shard's index: msgpack values inside zstd frames.

Keys, tags and file names are one frame and one value for each block. A block's share of the index
is thus made beside the block, in parallel, and a shard's size is known before it is closed.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from shardkit.errors import CorruptDataError
from shardkit.format import frames
from shardkit.format.limits import MAX_BLOCK_BYTES, MAX_SECTION_BYTES
from shardkit.format.span import Span

BLOCKS, KEYS, TAGS, FILES, SCHEMA = "blks", "keys", "tags", "file", "schm"
PLACES, LENGTHS, TILE_LABELS = "plcs", "lens", "labs"

Tag = str | int | float | bool | None
Keys = Sequence[str] | NDArray[np.int64]
"""Numbers stand for their decimal digits, which keeps a table's index small."""
FileNames = dict[str, str | None]
"""The file that a field came from where that is not `key.field`; None if it came from no file."""

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, msgpack.UnpackException)
"""What a section with the right checksum and the wrong shape makes its reader raise."""

_BLOCK_COLUMNS = ("offset", "size", "raw_bytes", "samples", "checksum", "raw_checksum")
_GAPS = "gaps"
_LEVEL = 3


@dataclass(frozen=True, slots=True)
class BlockEntry:
    """Whole samples that decompress without the rest of their shard."""

    stored: Span
    raw_bytes: int
    samples: int
    checksum: int
    raw_checksum: int


class BlockTable(Sequence[BlockEntry]):
    """A shard's blocks, held as columns since a reader keeps many tables at once."""

    def __init__(self, compressed: bool, columns: NDArray[np.uint64]) -> None:
        self.compressed = compressed
        self._columns = columns
        self.raw_bytes = columns[2].view(np.int64)
        self.samples = columns[3].view(np.int64)
        self.starts = np.concatenate([[0], np.cumsum(self.samples)])
        """Where each block's samples start in the shard, and where the last block's end."""

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, number: int) -> BlockEntry:  # type: ignore[override]
        offset, size, *rest = self._columns[:, number].tolist()
        return BlockEntry(Span(offset, size), *rest)

    def block_of(self, position: int) -> int:
        return int(self.starts.searchsorted(position, side="right")) - 1


def encode_value(value: object) -> bytes:
    return frames.compress(msgpack.packb(value, unicode_errors="surrogateescape"), _LEVEL)[0]


def encode_values(values: Iterable[object]) -> bytes:
    pack = msgpack.Packer(unicode_errors="surrogateescape").pack
    return frames.compress(b"".join(map(pack, values)), _LEVEL)[0]


def encode_keys(keys: Keys) -> bytes:
    return encode_value(keys.astype("<i8").tobytes() if isinstance(keys, np.ndarray) else keys)


def encode_blocks(blocks: Sequence[BlockEntry], compressed: bool) -> bytes:
    rows = [
        (b.stored.offset, b.stored.size, b.raw_bytes, b.samples, b.checksum, b.raw_checksum)
        for b in blocks
    ]
    columns = (column.tobytes() for column in np.array(rows, "<u8").T)
    named = dict(zip(_BLOCK_COLUMNS, columns, strict=True))
    return encode_value({"compression": "zstd" if compressed else "none", **named})


def most_blocks_bytes(blocks: int) -> int:
    """Return a size that the blocks section cannot pass."""
    return 49 * blocks + 256


def decode_values(section: memoryview) -> list[Any]:
    raw = frames.decompress(section, MAX_SECTION_BYTES)
    unpacker = msgpack.Unpacker(
        max_buffer_size=len(raw) + 1, strict_map_key=False, unicode_errors="surrogateescape"
    )
    with well_formed():
        unpacker.feed(raw)
        return list(unpacker)


def decode_blocks(section: memoryview) -> BlockTable:
    with well_formed():
        [value] = decode_values(section)
        columns = np.stack([np.frombuffer(value[name], "<u8") for name in _BLOCK_COLUMNS])
        compressed = {"zstd": True, "none": False}[value["compression"]]
        offsets, sizes, raw_bytes, samples = columns[:4]
        if max(sizes.max(), raw_bytes.max(), samples.max()) > MAX_BLOCK_BYTES:
            raise CorruptDataError(f"a block passes the limit of {MAX_BLOCK_BYTES:,} bytes")
        if (offsets != np.cumsum(sizes) - sizes).any() or not (samples.all() and sizes.all()):
            raise CorruptDataError("its blocks do not follow one another")
    return BlockTable(compressed, columns.astype(np.uint64))


def decode_keys(section: memoryview, blocks: BlockTable) -> list[str]:
    keys: list[str] = []
    with well_formed():
        for value, samples in _by_block(section, blocks):
            if isinstance(value, bytes):
                value = np.frombuffer(value, "<i8").tolist()
            keys += map(str, _one_each(value, samples))
    return keys


def decode_tags(section: memoryview, blocks: BlockTable) -> dict[str, list[Tag]]:
    """Return each tag's value for every sample of the shard, with None where it has none."""
    with well_formed():
        pieces = list(_by_block(section, blocks))
        tags: dict[str, list[Tag]] = {name: [] for value, _ in pieces for name in value}
        for value, samples in pieces:
            for name, column in tags.items():
                column += _one_each(value[name], samples) if name in value else [None] * samples
    return tags


def decode_file_names(section: memoryview, blocks: BlockTable) -> list[FileNames]:
    names: list[FileNames] = []
    with well_formed():
        for value, samples in _by_block(section, blocks):
            names += (dict(entry or {}) for entry in _one_each(value or [None] * samples, samples))
    return names


def encode_gaps(held: NDArray[np.int64]) -> dict[str, bytes]:
    """Return what a layer's schema section says of the base's samples that it holds."""
    return {_GAPS: (np.diff(held, prepend=-1) - 1).astype("<u4").tobytes()}


def decode_gaps(section: memoryview, blocks: BlockTable, base_samples: int) -> NDArray[np.int64]:
    with well_formed():
        [schema] = decode_values(section)
        held = np.cumsum(np.frombuffer(schema[_GAPS], "<u4").astype(np.int64) + 1) - 1
        if len(held) != blocks.starts[-1] or held[-1] >= base_samples:
            raise ValueError("it does not line up with its base")
    return held


def _by_block(section: memoryview, blocks: BlockTable) -> Iterator[tuple[Any, int]]:
    return zip(decode_values(section), blocks.samples.tolist(), strict=True)


def _one_each(values: list[Any], samples: int) -> list[Any]:
    if not isinstance(values, list) or len(values) != samples:
        raise ValueError("expected one value a sample")
    return values


@contextmanager
def well_formed() -> Iterator[None]:
    """Turn the failures of bytes that have the right checksum and the wrong shape into ours."""
    try:
        yield
    except MALFORMED as error:
        raise CorruptDataError(f"it is malformed ({error})") from None
