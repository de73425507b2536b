"""One layer, in terms of the positions of its base."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.buffers import FetchContext
from shardkit.dataset.positions import Positions, split_sorted
from shardkit.dataset.units import StoredSamples
from shardkit.format.index import FileNames, Tag
from shardkit.format.samples import Sample
from shardkit.format.samples_layout import Fields
from shardkit.shards.catalog import Catalog
from shardkit.shards.lru import LruCache
from shardkit.units import MB

Mask = NDArray[np.bool_]

_KEPT_POSITIONS_BYTES = 64 * MB


class LayerSamples:
    def __init__(self, base: Catalog, number: int, fields: Fields) -> None:
        self.layer = layer = base.manifest.layers[number]
        self.samples = StoredSamples(base.layer(number), fields)
        self.names = [name for name in layer.contents.names if fields is None or name in fields]
        """The wanted fields that it holds."""
        self._base = base
        self.numbers = {shard.base: n for n, shard in enumerate(layer.shards)}
        """For each shard of the base that it adds to, the number of its own."""
        self._kept = LruCache[Positions](_KEPT_POSITIONS_BYTES)

    def held(self, shard: int) -> Positions:
        """Return which samples of a base shard the layer holds, counted from the shard's first."""
        if (number := self.numbers.get(shard)) is None:
            return np.empty(0, np.int64)

        def load() -> tuple[Positions, int]:
            total = self._base.manifest.shards[shard].samples
            is_dense = self.layer.shards[number].entry.samples == total
            held = np.arange(total) if is_dense else self.samples.catalog.open(number).held(total)
            return held, held.nbytes

        return self._kept.get(shard, load)

    def find(self, shard: int, positions: Positions) -> tuple[Mask, Positions]:
        """Return which of these positions in one base shard it holds, and its own for those."""
        inside, held = positions - self._base.starts[shard], self.held(shard)
        if not len(held):
            return np.zeros(len(positions), bool), held
        at = held.searchsorted(inside)
        is_held = held.take(at, mode="clip") == inside
        return is_held, at[is_held] + self.samples.starts[self.numbers[shard]]

    def meet(
        self, positions: Positions, unmet: Mapping[str, Mask], present: Mask, context: FetchContext
    ) -> tuple[Positions, Positions]:
        """Return the slots, ascending, for which it has an unmet field, and its own positions.

        Those fields are marked as met. Slots whose index is lost are marked as not present.
        """
        wanted = np.zeros(len(positions), bool)
        for name in self.names:
            wanted |= unmet[name]
        by_position = np.flatnonzero(wanted)[np.argsort(positions[wanted])]
        ordered = positions[by_position]
        tasks = [
            (shard, by_position[part], context.pool.submit(self.find, shard, ordered[part]))
            for shard, part in split_sorted(ordered, self._base.starts)
            if shard in self.numbers
        ]
        own = np.full(len(positions), -1)
        for shard, slots, task in tasks:
            present[slots], was_present = False, present[slots]
            with context.excusing():
                is_held, held_at = task.result()
                own[slots[is_held]], present[slots] = held_at, was_present
                for name in self._in_every_sample(shard):
                    unmet[name][slots[is_held]] = False
        found = np.flatnonzero(own >= 0)
        return found, own[found]

    def sample(self, position: int) -> Sample | None:
        _, own = self.find(self._base.shard_of(position), np.array([position]))
        return self.samples.sample(int(own[0])) if len(own) else None

    def apply_tags(self, shard: int, tags: dict[str, list[Tag]]) -> None:
        if not self.layer.tags or shard not in self.numbers:
            return
        held, total = self.held(shard).tolist(), self._base.manifest.shards[shard].samples
        for name, values in self.samples.tags(self.numbers[shard]).items():
            column = tags.setdefault(name, [None] * total)
            for at, value in zip(held, values, strict=True):
                if value is not None:
                    column[at] = value

    def apply_file_names(self, shard: int, names: list[FileNames]) -> None:
        if shard in self.numbers:
            own = self.samples.file_names(self.numbers[shard])
            for at, new in zip(self.held(shard).tolist(), own, strict=True):
                names[at] |= new

    def _in_every_sample(self, shard: int) -> list[str]:
        if self.samples.layout.has_values:
            return self.names
        own = self.layer.shards[self.numbers[shard]]
        return [name for name in self.names if own.fields.get(name) == own.entry.samples]
