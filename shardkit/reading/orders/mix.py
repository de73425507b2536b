"""The order of a mix. Each source has a lane of its own within each lane of the mix."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from shardkit.dataset.buffers import FetchContext, PendingWindow
from shardkit.dataset.view import View
from shardkit.plan import mix_checkpoint
from shardkit.plan.batches import BatchLayout
from shardkit.plan.checkpoint import State
from shardkit.plan.cursor import Cursor
from shardkit.plan.mix import MixCursor, MixPlan
from shardkit.plan.sequence import FAR_EPOCHS, ShuffleConfig
from shardkit.reading.lanes import Lane
from shardkit.reading.mix import Mix, contents_of
from shardkit.reading.mixed_batches import MixLayout
from shardkit.reading.orders.view import ViewOrder
from shardkit.shards.catalog import Catalog
from shardkit.shuffling import random_bits
from shardkit.units import MiB, listed

# Slots are filled many at a time, so that a source's turn costs little however many there are.
_FEWEST_SLOTS, _MOST_SLOTS, _SLOTS_BYTES = 8, 8192, 8 * MiB
# A window holds a block at least. Many such small ones must not all be held twice.
_LEAST_EARLY_WINDOW_BYTES = 2 * MiB


class MixOrder:
    start: Cursor = MixCursor()

    def __init__(
        self, mix: Mix, shuffle: ShuffleConfig, views: Mapping[str, View] | None = None
    ) -> None:
        self._mix = mix
        self.views, self._shares = contents_of(mix, views)
        self.shuffle, self.name = shuffle, f"the mix of {listed(list(self.views))}"
        self._sources = [
            ViewOrder(view, replace(shuffle, seed=random_bits(shuffle.seed, name)), True)
            for name, view in self.views.items()
        ]
        self.catalogs: Sequence[Catalog] = [view.catalog for view in self.views.values()]
        self._layout = MixLayout({name: view.units.layout for name, view in self.views.items()})
        self.has_values = self._layout.has_values
        total = sum(self._shares.weights)
        self._fractions = np.array([weight / total for weight in self._shares.weights])
        self._sample_bytes = self._fractions @ [
            each.raw_bytes() / len(each) for each in self._sources
        ]

    def __len__(self) -> int:
        return self._shares.samples

    def raw_bytes(self) -> float:
        return float(self._sample_bytes * len(self))

    def fingerprint(self) -> str:
        content = self._shares, [source.fingerprint() for source in self._sources]
        return hashlib.sha256(repr(content).encode()).hexdigest()[:32]

    def with_views(self, views: Mapping[str, View]) -> "MixOrder":
        return MixOrder(self._mix, self.shuffle, views)

    def continued(self, cursor: Cursor, layout: BatchLayout, ranks: int) -> Cursor:
        return cast(MixCursor, cursor).continued_with(self._shares, layout, ranks)

    def plan(self, cursor: MixCursor) -> MixPlan:
        return MixPlan({name: len(view) for name, view in self.views.items()}, self.shuffle, cursor)

    def save(self, cursor: MixCursor) -> State:
        return mix_checkpoint.save(self.views, self.shuffle, cursor)

    def load(self, state: Mapping[str, Any]) -> Cursor:
        return mix_checkpoint.load(self.views, self.shuffle, state)

    def open_lane(self, plan: MixPlan, context: FetchContext, batches: range) -> Lane:
        spans = plan.spans(batches)
        return Lane((each for span in spans for each in self._filled(plan, context, *span)), None)

    def _filled(
        self, plan: MixPlan, context: FetchContext, lane: int, slots: range
    ) -> Iterator[PendingWindow]:
        pieces, lanes = plan.pieces(lane, slots.start), dict[int, Lane]()
        first_pass = plan.cursor.epoch // FAR_EPOCHS * FAR_EPOCHS
        late = self._fractions * self.shuffle.shuffle_bytes < _LEAST_EARLY_WINDOW_BYTES
        step = int(np.clip(_SLOTS_BYTES // max(1, self._sample_bytes), _FEWEST_SLOTS, _MOST_SLOTS))
        for start in range(0, len(slots), _MOST_SLOTS):
            planned = plan.sources(lane, slots[start : start + _MOST_SLOTS])
            for sources in np.split(planned, range(step, len(planned), step)):
                counts = {
                    n: count for n, count in enumerate(np.bincount(sources).tolist()) if count
                }
                for n in counts.keys() - lanes.keys():
                    own = replace(context, frees_early=bool(late[n]))
                    windows = self._sources[n].windows_of(pieces[n], own, first_pass)
                    lanes[n] = Lane(windows, context.planner, late=own.frees_early)
                parts = {n: lanes[n].take(count) for n, count in counts.items()}
                yield PendingWindow(self._layout.interleave(parts, sources), (), context)
