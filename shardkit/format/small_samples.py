"""Blocks of small samples that all have the same fields, handled a field at a time.

In a shuffled window, each Python object of a sample is a wait for memory. So a sample's key and
fields stay side by side in a copy of their block, and become objects only as they are handed out.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.format import tar
from shardkit.format.names import unescape_key
from shardkit.format.rows_schema import KEY
from shardkit.memory import PooledBuffer

Numbers = NDArray[np.int64]

_MOST_NAMES = 8
_SPANS = np.dtype((np.int32, (2, _MOST_NAMES)))
SPANS = np.dtype((np.void, _SPANS.itemsize))
"""Where a sample's key and fields start, and where they stop: opaque, as NumPy copies fastest."""
_DOT_IN_LAST_PART = re.compile(rb"\.[^/\0]*\0")
# Bytes are moved in whole cells. Smaller ones take longer, and larger ones keep more padding.
_CELL = np.dtype("V64")


class AlikeSamples(NamedTuple):
    """Where the keys and fields lie in a block."""

    names: tuple[str, ...]
    starts: Numbers
    sizes: Numbers
    """By sample, and then by name."""


class PackedBlock(PooledBuffer):
    """Samples with no tar headers, and little padding."""

    __slots__ = ("names",)
    names: tuple[str, ...]


def find_alike(
    raw: memoryview, count: int, fields: Collection[str] | None = None
) -> AlikeSamples | None:
    """Locate a block's samples, or return None unless they have the same few fields."""
    found = tar.member_arrays(raw)
    if found is None or len(found[0]) % count:
        return None
    names, starts, stops = found
    width = len(names) // count
    suffixes = [name[name.find(b".", name.rfind(b"/") + 1) :] + b"\0" for name in names[:width]]
    # All the names of one field in one string, so that no Python loop looks at any of them.
    columns = [b"\0".join(names[n::width]) + b"\0" for n in range(width)]
    stems = columns[0].replace(suffixes[0], b"\0")
    if columns != [stems.replace(b"\0", suffix) for suffix in suffixes]:
        return None
    if not all(s.startswith(b".") for s in suffixes):
        return None
    if b"." in stems and _DOT_IN_LAST_PART.search(stems):
        return None
    stems.decode()  # So that a key which is not UTF-8 counts as this block's damage.
    every = [suffix[1:-1].decode() for suffix in suffixes]
    wanted = [n for n, field in enumerate(every) if fields is None or field in fields]
    if len(wanted) >= _MOST_NAMES:
        return None
    starts, sizes = (
        a.reshape(count, width).take([0, *wanted], 1) for a in (starts, stops - starts)
    )
    starts[:, 0] -= tar.RECORD  # The key opens the header of the first field.
    sizes[:, 0] = np.fromiter(map(len, names[::width]), np.int64, count) - len(suffixes[0]) + 1
    return AlikeSamples(_shared((KEY, *(every[n] for n in wanted))), starts, sizes)


def pack_block(
    raw: memoryview, alike: AlikeSamples, chosen: Numbers | None = None
) -> tuple[PackedBlock, NDArray[np.void]]:
    """Copy a block's samples, or the chosen ones, and return their spans too."""
    starts, sizes = (each if chosen is None else each.take(chosen, 0) for each in alike[1:])
    counts = (sizes.ravel() + _CELL.itemsize - 1) // _CELL.itemsize
    firsts = counts.cumsum() - counts
    cells = (starts.ravel() // _CELL.itemsize - firsts).repeat(counts)
    cells += np.arange(len(cells))
    block = PackedBlock(np.frombuffer(raw, _CELL), cells)
    block.names = alike.names
    spans, offsets = np.zeros(len(sizes), _SPANS), firsts.reshape(sizes.shape) * _CELL.itemsize
    spans[:, 0, : len(alike.names)], spans[:, 1, : len(alike.names)] = offsets, offsets + sizes
    return block, np.frombuffer(spans, SPANS)


def cut_columns(blocks: Sequence[PackedBlock], spans: NDArray[np.void]) -> list[list[Any]]:
    """Return the keys and then each field, of one sample from each block. Their names are equal."""
    contents = [block.data for block in blocks]
    ends = np.frombuffer(spans, _SPANS).T[: len(blocks[0].names)].tolist()
    stems, *fields = [
        [data[start:stop] for data, start, stop in zip(contents, starts, stops, strict=True)]
        for starts, stops in ends
    ]
    joined = b"\0".join(stems).decode()
    keys = joined.split("\0")
    return [list(map(unescape_key, keys)) if "%" in joined else keys, *fields]


def cut_one(block: PackedBlock, span: np.void) -> tuple[Any, ...]:
    """Return a sample's key, its fields, and last their names."""
    starts, stops = np.frombuffer(span, _SPANS)[0, :, : len(block.names)].tolist()
    stem, *fields = [block.data[start:stop] for start, stop in zip(starts, stops, strict=True)]
    return unescape_key(stem.decode()), *fields, block.names


@lru_cache
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """Equal names are then the same object, which compares at once."""
    return names
