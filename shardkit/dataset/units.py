"""What a dataset is a sequence of, and the plainest case of it: its stored samples."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from shardkit.dataset.fetching import FetchContext, PendingWindow, Positions, fetch_samples
from shardkit.errors import CorruptDataError
from shardkit.format.index import Tag
from shardkit.format.layout import Columns, Layout, layout_of
from shardkit.format.samples import Sample
from shardkit.shards.catalog import Catalog


class Units(Protocol):
    """Things that an order can count. A *position* numbers them through all the shards.

    Views, streams and checkpoints need nothing else of a dataset.
    """

    catalog: Catalog
    starts: Positions
    """The position of each shard's first unit, and then the number of units."""
    raw_bytes: Positions
    """The memory that each shard's units take."""
    keeps_neighbours: bool
    """Whether lanes that share a run take neighbours, which then cost them only their part."""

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

    def fetch(self, positions: Positions, context: FetchContext, epoch: int) -> PendingWindow: ...

    def sample(self, position: int) -> Sample: ...

    def keys(self, shard: int) -> Sequence[str]: ...

    def tags(self, shard: int) -> dict[str, list[Tag]]: ...


class StoredSamples:
    keeps_neighbours = False

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.layout = layout_of(catalog.manifest)
        self.starts, self.raw_bytes = catalog.starts, catalog.raw_bytes
        self._last_block: tuple[range, Columns] = range(0), []

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredSamples, (self.catalog,)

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

    def fetch(self, positions: Positions, context: FetchContext, epoch: int) -> PendingWindow:
        return fetch_samples(self.catalog, self.layout, positions, context)

    def sample(self, position: int) -> Sample:
        held, columns = self._last_block
        if position not in held:
            held, columns = self._last_block = self._block_around(position)
        at = position - held.start
        return self.layout.samples([column[at : at + 1] for column in columns])[0]

    def keys(self, shard: int) -> Sequence[str]:
        return self.catalog.open(shard).keys()

    def tags(self, shard: int) -> dict[str, list[Tag]]:
        return self.catalog.open(shard).tags()

    def _block_around(self, position: int) -> tuple[range, Columns]:
        number = self.catalog.shard_of(position)
        shard, start = self.catalog.open(number), int(self.starts[number])
        block = shard.blocks.block_of(position - start)
        held = range(*(start + shard.blocks.starts[block : block + 2]).tolist())
        return held, shard.read_block(
            block, lambda raw: [column.copy() for column in self.layout.decode(raw, len(held))]
        )
