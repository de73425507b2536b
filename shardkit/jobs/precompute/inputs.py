"""Reading a view for `precompute`: each block once, with the tags beside the samples."""

from collections.abc import Generator, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from shardkit.dataset.fetching import FetchContext, Positions, fetch_samples
from shardkit.dataset.view import View
from shardkit.format.layout import layout_of
from shardkit.jobs.precompute.recipe import Input
from shardkit.shards.catalog import Catalog
from shardkit.threads import ThreadPool, map_ahead
from shardkit.units import MB, MiB

_WINDOW_BYTES = 16 * MiB
_SAMPLES_AT_ONCE = 256
_PART_BYTES, _PART_SAMPLES = 200 * MB, 1_000_000


def parts(view: View, positions: Positions) -> Iterator[Positions]:
    """Cut sorted positions into runs of whole shards, each of which is saved when it is done.

    A part also ends before a key would repeat, which the writer would have to rename.
    """
    shards, keys, start, size = view.catalog, set[str](), 0, 0.0
    for number, piece in _by_shard(shards, positions):
        entry, every_key = shards.manifest.shards[number], shards.open(number).keys()
        own = {every_key[at] for at in (positions[piece] - shards.starts[number]).tolist()}
        if size >= _PART_BYTES or len(keys) >= _PART_SAMPLES or not keys.isdisjoint(own):
            yield positions[start : piece.start]
            keys, start, size = set(), piece.start, 0
        keys |= own
        size += entry.raw_bytes * len(own) / entry.samples
    yield positions[start:]


def read_inputs(shards: Catalog, positions: Positions) -> Generator[Input, None, None]:
    """Yield the samples at sorted positions, while threads fetch the next ones."""
    with shards.pool() as pool, ThreadPool(1) as ahead:
        gather = partial(
            fetch_samples, shards, layout_of(shards.manifest), context=FetchContext(pool)
        )
        for number, piece in _by_shard(shards, positions):
            tags = shards.open(number).tags() if shards.manifest.tags else {}
            inside = iter((positions[piece] - shards.starts[number]).tolist())
            for window in map_ahead(ahead, gather, _windows(shards, number, positions[piece]), 1):
                parcel = window.whole()
                for start in range(0, len(parcel), _SAMPLES_AT_ONCE):
                    few = parcel.take_out(start, min(start + _SAMPLES_AT_ONCE, len(parcel)))
                    for sample, at in zip(few.samples(), inside, strict=False):
                        names = shards.manifest.tags
                        yield Input(sample, {n: tags[n][at] if n in tags else None for n in names})


def _by_shard(shards: Catalog, positions: Positions) -> Iterator[tuple[int, slice]]:
    for number, (start, stop) in enumerate(pairwise(positions.searchsorted(shards.starts))):
        if start < stop:
            yield number, slice(int(start), int(stop))


def _windows(shards: Catalog, number: int, positions: Positions) -> list[Positions]:
    blocks = shards.open(number).blocks
    firsts = np.flatnonzero(np.diff(np.cumsum(blocks.raw_bytes) // _WINDOW_BYTES)) + 1
    cuts = positions.searchsorted(shards.starts[number] + blocks.starts[firsts])
    return [window for window in np.split(positions, cuts) if len(window)]
