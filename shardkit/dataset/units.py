"""What a dataset is a sequence of, and the plainest case of it: its stored samples."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.buffers import FetchContext, PendingWindow
from shardkit.dataset.fetching import fetch_samples
from shardkit.dataset.positions import Positions
from shardkit.errors import CorruptDataError
from shardkit.format.index import FileNames, Tag
from shardkit.format.layout import Layout, layout_of
from shardkit.format.samples import Sample
from shardkit.format.samples_layout import Fields
from shardkit.shards.by_sample import placed_block
from shardkit.shards.catalog import Catalog
from shardkit.shards.lru import LruCache
from shardkit.shards.reader import ShardReader
from shardkit.units import MB

Epochs = int | Positions
"""One for all the positions, or one for each."""

# What the two windows of a stream take by default.
_RECENT_BLOCKS_BYTES = 128 * MB
_PLACE_BYTES = 1000
_MOST_OPEN_SHARDS = 64


class Units(Protocol):
    """Things that an order can count: stored samples, rows of tokens, or windows of a scene.

    Views, streams and checkpoints need nothing else of a dataset.
    """

    catalog: Catalog
    starts: Positions
    """The position of each shard's first unit, and then the number of units."""
    raw_bytes: Positions
    """The memory that each shard's units take."""
    variant: str
    """Tells apart units that have the same fingerprint and other content. Usually empty."""
    keeps_neighbours: bool
    """Whether lanes that share a run take neighbours, which then cost them only their part."""
    lone_bytes: int
    """What a unit takes alone, if those of a run share their memory. Otherwise 0."""

    @property
    def layout(self) -> Layout: ...

    @property
    def tag_names(self) -> Sequence[str]: ...

    def fingerprint(self, selection: bytes, shards: int | None) -> str:
        """Name the selected units, or what they were when there were only the first `shards`."""

    def block_sizes(self, shard: int, tolerant: bool) -> tuple[Positions, Positions]:
        """Return the units and raw bytes of each run of a shard that is fetched together.

        If `tolerant`, a damaged index gives an estimate that is the same on every rank.
        """

    def fetch(self, positions: Positions, context: FetchContext, epoch: Epochs) -> PendingWindow:
        """A position may be asked for twice. Only units that are drawn anew depend on `epoch`."""

    def sample(self, position: int) -> Sample: ...

    def keys(self, shard: int) -> Sequence[str]: ...

    def tags(self, shard: int) -> Mapping[str, list[Tag] | NDArray[Any]]: ...


class StoredSamples:
    """Those of `catalog.manifest.shards`. For a whole dataset, ask `revised.samples_of`."""

    keeps_neighbours = False
    lone_bytes = 0

    def __init__(self, catalog: Catalog, fields: Fields = None) -> None:
        self.catalog = catalog
        self.fields = fields
        self.variant = "" if fields is None else json.dumps(sorted(fields))
        self.layout = layout_of(catalog.manifest, fields)
        self.starts, self.raw_bytes = catalog.starts, catalog.raw_bytes
        self._recent_blocks = LruCache[Callable[[int], Sample]](_RECENT_BLOCKS_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredSamples, (self.catalog, self.fields)

    @property
    def tag_names(self) -> Sequence[str]:
        return self.catalog.manifest.tags

    def fingerprint(self, selection: bytes, shards: int | None) -> str:
        return self.catalog.fingerprint(selection, shards)

    def block_sizes(self, shard: int, tolerant: bool) -> tuple[Positions, Positions]:
        try:
            blocks = self.catalog.open(shard).blocks
        except CorruptDataError:
            if not tolerant:
                raise
            # Every rank finds the same damage, and loses these samples when it fetches them.
            # A StorageError may strike one rank alone, and is never excused here.
            count, samples = self.catalog.block_counts[shard], np.diff(self.starts)[shard]
            estimate = np.diff(np.arange(count + 1) * samples // count)
            return estimate, np.full(count, self.raw_bytes[shard] // count)
        return blocks.samples, blocks.raw_bytes

    def fetch(self, positions: Positions, context: FetchContext, epoch: Epochs) -> PendingWindow:
        return fetch_samples(self.catalog, self.layout, positions, context)

    def sample(self, position: int) -> Sample:
        number = self.catalog.shard_of(position)
        shard, inside = self.catalog.open(number), position - int(self.starts[number])
        block = shard.blocks.block_of(inside)
        at = inside - int(shard.blocks.starts[block])
        return self._recent_blocks.get((number, block), partial(self._keep, shard, block))(at)

    def _keep(self, shard: ShardReader, block: int) -> tuple[Callable[[int], Sample], int]:
        """Return what reads any sample of a block, and the memory that this holds."""
        count = int(shard.blocks.samples[block])
        local = shard.has_places and shard.ranges.locate(shard.blocks, block)
        if local and (placed := placed_block(self.catalog, shard, block, self.fields)):
            # A cache's file must be free to go, and descriptors are scarce.
            stays_open = not self.catalog.wrappers and len(self.catalog) <= _MOST_OPEN_SHARDS
            return partial(placed.sample, local if stays_open else None), count * _PLACE_BYTES
        self.catalog.cache_places(shard)
        return shard.read_block(block, partial(shard.layout(self.layout).keep, count=count))

    def keys(self, shard: int) -> Sequence[str]:
        return self.catalog.open(shard).keys()

    def tags(self, shard: int) -> dict[str, list[Tag]]:
        return self.catalog.open(shard).tags()

    def file_names(self, shard: int) -> list[FileNames]:
        return self.catalog.open(shard).file_names()
