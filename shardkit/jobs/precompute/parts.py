"""Cutting a view into the parts that `precompute` saves one at a time."""

from collections.abc import Iterator

import numpy as np

from shardkit.dataset.positions import Positions
from shardkit.dataset.records import by_shard
from shardkit.dataset.view import View
from shardkit.units import MB

_PART_BYTES, _PART_SAMPLES = 200 * MB, 1_000_000


def parts(view: View) -> Iterator[View]:
    """Cut a view in stored order into runs of whole shards.

    A part also ends before a key would repeat, which the writer would have to rename.
    """
    units, keys, size = view.units, set[str](), 0.0
    pieces: list[Positions] = []
    for number, positions in by_shard(view):
        every_key = units.keys(number)
        own = {every_key[at] for at in (positions - units.starts[number]).tolist()}
        if size >= _PART_BYTES or len(keys) >= _PART_SAMPLES or not keys.isdisjoint(own):
            yield View(units, np.concatenate(pieces))
            pieces, keys, size = [], set(), 0
        pieces.append(positions)
        keys |= own
        size += int(units.raw_bytes[number]) * len(own) / len(every_key)
    if pieces:
        yield View(units, np.concatenate(pieces))
