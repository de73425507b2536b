"""Tiles: the samples that hold each pixel of a scene once, and their labels' copy in the index."""

import io
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from shardkit.format import frames, index
from shardkit.format.index import BlockTable
from shardkit.format.limits import MAX_SAMPLE_BYTES
from shardkit.units import KiB

PIXELS, LABELS = "npy", "label.npy"
TILE_TAGS = ("scene", "tile", "row", "col", "height", "width")
"""A sample that has all these is a tile."""
TILE_BLOCK_BYTES = 16 * KiB
"""Tiles are fetched by their place in the scene, so only tiny ones share a block."""

_TILE_TAG_SET = frozenset(TILE_TAGS)
_LEVEL = 3


def is_tile(tags: Mapping[str, Any] | None) -> bool:
    return tags is not None and tags.keys() >= _TILE_TAG_SET


def scene_facts(source: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return all that a manifest's `source` says of each scene."""
    shared = {k: v for k, v in source.items() if k not in ("kind", "scenes", "tiles")}
    return [shared | scene for scene in source.get("scenes", ())]


def compress_labels(data: bytes) -> bytes:
    """Return a tile's `label.npy` as the index stores it."""
    return frames.compress(data, _LEVEL)[0]


def decompress_labels(compressed: bytes) -> NDArray[Any]:
    return array_in(frames.decompress(memoryview(compressed), MAX_SAMPLE_BYTES))


def decode_labels(section: memoryview, blocks: BlockTable) -> list[bytes | None]:
    """Return the compressed labels of every sample of the shard."""
    values = index.decode_values(section)
    values += [None] * (len(blocks) - len(values))
    labels: list[bytes | None] = []
    with index.well_formed():
        for value, samples in zip(values, blocks.samples.tolist(), strict=True):
            own = [None] * samples if value is None else list(value)
            if len(own) != samples or not all(isinstance(each, bytes | None) for each in own):
                raise ValueError("expected the labels of each sample")
            labels += own
    return labels


def array_in(data: bytes | bytearray) -> NDArray[Any]:
    """Return the array in a `.npy` file, with no copy. All else is a ValueError."""
    width = 2 if data[6:7] == b"\x01" else 4
    start = 8 + width + int.from_bytes(data[8 : 8 + width], "little")
    shape, is_fortran, dtype = _npy_header(bytes(data[:start]))
    return np.frombuffer(data, dtype, offset=start).reshape(shape, order="F" if is_fortran else "C")


@lru_cache
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """NumPy takes longer to read a header than zstd takes for a small tile."""
    file = io.BytesIO(header)
    is_first = npy.read_magic(file) == (1, 0)
    return npy.read_array_header_1_0(file) if is_first else npy.read_array_header_2_0(file)
