"""The samples of a dataset that has layers or removals."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.buffers import FetchContext, PendingWindow, SampleBuffer
from shardkit.dataset.layers import LayerSamples
from shardkit.dataset.positions import Positions
from shardkit.dataset.units import Epochs, StoredSamples
from shardkit.format.index import FileNames, Tag
from shardkit.format.layout import BlockLayout
from shardkit.format.rows_schema import KEY
from shardkit.format.samples import Sample
from shardkit.format.samples_layout import Fields
from shardkit.shards.catalog import Catalog
from shardkit.shards.lru import LruCache
from shardkit.units import MB

_KEPT_KEYS_BYTES = 64 * MB
_KEY_BYTES = 80


def samples_of(catalog: Catalog, fields: Fields = None) -> StoredSamples:
    """Return a dataset's samples as they are now."""
    is_revised = catalog.manifest.layers or catalog.manifest.removals
    return (RevisedSamples if is_revised else StoredSamples)(catalog, fields)


class _Part(NamedTuple):
    """What the base or one layer adds to a window."""

    slots: Positions
    window: PendingWindow


class RevisedSamples(StoredSamples):
    """Positions are those of the base. A removed sample is never fetched, and counts as absent."""

    def __init__(self, catalog: Catalog, fields: Fields = None) -> None:
        super().__init__(catalog, fields)
        manifest = catalog.manifest
        self.variant += manifest.layers_stamp()
        self._base = StoredSamples(catalog.base(), fields)
        # Windows are cut by this figure, and a join must leave the order as it is.
        self.layout.least_sample_bytes = self._base.layout.least_sample_bytes
        self.layers = [LayerSamples(catalog, n, fields) for n in range(len(manifest.layers))]
        names = manifest.base_contents.names
        self._base_names = [name for name in names if fields is None or name in fields]
        self._kept_keys = LruCache[Sequence[str]](_KEPT_KEYS_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        return RevisedSamples, (self.catalog, self.fields)

    def block_sizes(self, shard: int, tolerant: bool) -> tuple[Positions, Positions]:
        return self._base.block_sizes(shard, tolerant)

    def tags(self, shard: int) -> dict[str, list[Tag]]:
        tags = self._base.tags(shard)
        for layer in self.layers:
            layer.apply_tags(shard, tags)
        return tags

    def file_names(self, shard: int) -> list[FileNames]:
        names = self._base.file_names(shard)
        for layer in self.layers:
            layer.apply_file_names(shard, names)
        return names

    def fetch(self, positions: Positions, context: FetchContext, epoch: Epochs) -> PendingWindow:
        present = ~self.catalog.is_removed(positions)
        if not self.layers and present.all():
            return self._base.fetch(positions, context, epoch)
        # For each wanted field, where no later layer is known to have it.
        names = {*self._base_names, *(name for layer in self.layers for name in layer.names)}
        unmet = {name: present.copy() for name in names}
        parts: list[_Part] = []
        keyless = present.copy()
        for layer in reversed(self.layers):
            slots, own = layer.meet(positions, unmet, present, context)
            if len(slots):
                parts.insert(0, _Part(slots, layer.samples.fetch(own, context, epoch)))
                keyless[slots] = False
        needs_base = keyless & self.layout.has_values
        for name in self._base_names:
            needs_base |= unmet[name]
        if len(slots := np.flatnonzero(needs_base)):
            parts.insert(0, _Part(slots, self._base.fetch(positions[slots], context, epoch)))
        columns = self.layout.blank(len(positions))
        for slot in np.flatnonzero(keyless & ~needs_base).tolist():
            present[slot] = False
            with context.excusing():
                columns[0][slot], present[slot] = (self._key(int(positions[slot])), (KEY,)), True
        size = sum(part.window.buffer.raw_bytes for part in parts)
        buffer = SampleBuffer(self.layout, columns, present, positions, size)
        return _LayeredWindow(buffer, self.layout, parts, context)

    def sample(self, position: int) -> Sample:
        if not self.layers:
            return self._base.sample(position)
        if self.layout.has_values:
            return self._row(position)
        parts, met = [], set[str]()
        for layer in reversed(self.layers):
            if not met.issuperset(layer.names) and (part := layer.sample(position)):
                parts.append(part)
                met.update(part)
        if not met.issuperset(self._base_names):
            parts.append(self._base.sample(position))
        sample: Sample = {} if parts else {KEY: self._key(position)}
        for part in reversed(parts):
            sample |= part
        return sample

    def _row(self, position: int) -> Sample:
        """A row is decoded with its whole block, so that is what is put together and kept."""
        shard = self.catalog.shard_of(position)
        blocks, first = self._base.catalog.open(shard).blocks, int(self.starts[shard])
        block = blocks.block_of(position - first)
        start, stop = (first + blocks.starts[block : block + 2]).tolist()

        def load() -> tuple[Any, int]:
            with self.catalog.pool() as pool:
                buffer = self.fetch(np.arange(start, stop), FetchContext(pool), 0).whole()
            size = max(buffer.raw_bytes, len(buffer) * self.layout.least_sample_bytes)
            return partial(_one_of, buffer), int(size)

        return self._recent_blocks.get((shard, block), load)(position - start)

    def _key(self, position: int) -> str:
        def load() -> tuple[Sequence[str], int]:
            keys = self._base.keys(shard)
            return keys, len(keys) * _KEY_BYTES

        shard = self.catalog.shard_of(position)
        return self._kept_keys.get(shard, load)[position - int(self.starts[shard])]


def _one_of(buffer: SampleBuffer, at: int) -> Sample:
    return buffer.layout.samples([column[at : at + 1] for column in buffer.columns])[0]


class _LayeredWindow(PendingWindow):
    """Lays its parts over one another as their samples are asked for."""

    def __init__(
        self, buffer: SampleBuffer, layout: BlockLayout, parts: list[_Part], context: FetchContext
    ) -> None:
        super().__init__(buffer, (), context)
        self._layout, self._parts = layout, parts
        self._needs_no_overlay = [part.window.buffer.layout.form for part in parts] == [layout.form]
        """Whether the one part's samples can be moved as they are."""

    def up_to(self, stop: int) -> SampleBuffer:
        present: NDArray[np.bool_] = self.buffer.present
        for slots, window in self._parts:
            first, last = slots.searchsorted([self._filled, stop]).tolist()
            if first < last:
                part, own = window.take_out(first, last), slots[first:last]
                present[own] &= part.present
                own, part = own[part.present], part.without_lost()
                if self._needs_no_overlay:
                    for column, values in zip(self.buffer.columns, part.columns, strict=True):
                        column[own] = values
                else:
                    self._layout.overlay(self.buffer.columns, own, part.layout, part.columns)
        self._filled = max(self._filled, stop)
        return self.buffer
