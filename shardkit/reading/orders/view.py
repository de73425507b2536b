"""The order of one dataset or view."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from shardkit.dataset.buffers import FetchContext, PendingWindow
from shardkit.dataset.positions import Positions
from shardkit.dataset.view import View
from shardkit.errors import CheckpointError
from shardkit.plan import checkpoint
from shardkit.plan.batches import BatchLayout
from shardkit.plan.cursor import Cursor, Plan
from shardkit.plan.passes import Piece
from shardkit.plan.sequence import (
    LEAST_SAMPLE_BYTES,
    BlockSizes,
    EpochSequence,
    Population,
    ShuffleConfig,
)
from shardkit.reading.advice import judging_first_window
from shardkit.reading.lanes import Lane
from shardkit.reading.revised_checkpoints import ONLY_VIEW, TAG_MARK, check_tag, excuse_revisions
from shardkit.shards.catalog import Catalog
from shardkit.shuffling import random_bits

_PassWindow = tuple[int, Positions]
_FEWEST_SAMPLES_FETCHED = 64


class ViewOrder:
    start = Cursor()

    def __init__(self, view: View, shuffle: ShuffleConfig, interleaved: bool = False) -> None:
        """It is `interleaved` as a source of a mix, or as a bucket."""
        self.view, self.shuffle, self._interleaved = view, shuffle, interleaved
        self.name, self.has_values = view.url, view.units.layout.has_values
        self.catalogs: Sequence[Catalog] = [view.catalog]
        self.views: Mapping[str, View] = {ONLY_VIEW: view}

    def __len__(self) -> int:
        return len(self.view)

    @cached_property
    def population(self) -> Population:
        units, chosen, skipped = self.view.units, self.view.chosen, self.view.skipped
        return Population(
            units.starts,
            units.raw_bytes,
            selection=None if chosen is None else np.sort(chosen),
            least_sample_bytes=max(LEAST_SAMPLE_BYTES, units.layout.least_sample_bytes),
            keeps_neighbours=units.keeps_neighbours,
            interleaved=self._interleaved,
            lone_bytes=units.lone_bytes,
            skipped=skipped if len(skipped) else None,
        )

    @cached_property
    def has_own_order(self) -> bool:
        """Whether it is unshuffled, and its order is not that of the shards."""
        chosen = self.view.chosen
        return not (self.shuffle.shuffle or chosen is None or (np.diff(chosen) >= 0).all())

    def raw_bytes(self) -> float:
        return self.population.raw_bytes()

    def fingerprint(self) -> str:
        return self.view.fingerprint()

    def with_views(self, views: Mapping[str, View]) -> "ViewOrder":
        return ViewOrder(views[ONLY_VIEW], self.shuffle, self._interleaved)

    def continued(self, cursor: Cursor, layout: BatchLayout, ranks: int) -> Cursor:
        check_buckets(cursor, layout)
        return cursor.continued(layout, ranks)

    def plan(self, cursor: Cursor) -> Plan:
        return Plan(len(self.view), cursor)

    def save(self, cursor: Cursor) -> checkpoint.State:
        state = checkpoint.save(self.view, self.shuffle, cursor)
        if (tag := _bucket_tag(cursor)) and (stamp := self.view.catalog.whole.layers_stamp(tag)):
            state["fingerprint"] += TAG_MARK + stamp
        return state

    def load(self, state: Mapping[str, Any]) -> Cursor:
        stamp = ""
        match state:
            case {"fingerprint": str(saved), "shards": int(shards), "stretches": list(stretches)}:
                saved, _, stamp = saved.partition(TAG_MARK)
                own = self.view.fingerprint()
                is_ours = saved == own or excuse_revisions(
                    self.view, saved, shards, bool(stretches)
                )
                state = {**state, "fingerprint": own if is_ours else saved}
        cursor = checkpoint.load(self.view, self.shuffle, state)
        if tag := _bucket_tag(cursor):
            check_tag(self.view, tag, stamp)
        return cursor

    def open_lane(self, plan: Plan, context: FetchContext, batches: range) -> Lane:
        epoch, parts = plan.cursor.epoch, plan.ranges(batches)
        windows = self._windows(context, self.shuffle, epoch, plan.first_lane_starts, parts)

        def fetch(positions: Positions) -> PendingWindow:
            return self._fetch(context, [(epoch, positions)])

        if 0 in batches and epoch == 0:
            return Lane(judging_first_window(self, fetch, windows), context.planner)
        return Lane(map(fetch, windows), context.planner)

    def windows_of(
        self, pieces: Iterable[Piece], context: FetchContext, first_pass: int = 0
    ) -> Iterator[PendingWindow]:
        """Fetch what has been dealt to a lane. The passes of a tiny source share their fetches."""
        sample_bytes, waiting = self.raw_bytes() / len(self), list[_PassWindow]()
        for number, start, stop, *segment, window_bytes in pieces:
            shuffle, epoch = replace(self.shuffle, shuffle_bytes=window_bytes), first_pass + number
            enough = min(_FEWEST_SAMPLES_FETCHED, window_bytes / sample_bytes / 2)
            for window in self._windows(
                context, shuffle, epoch, [0, *segment], [range(start, stop)]
            ):
                waiting.append((epoch, window))
                if sum(len(positions) for _, positions in waiting) >= enough:
                    yield self._fetch(context, waiting)
                    waiting = []
        if waiting:
            yield self._fetch(context, waiting)

    def _fetch(self, context: FetchContext, windows: Sequence[_PassWindow]) -> PendingWindow:
        epochs, parts = zip(*windows, strict=True)
        positions, sizes = np.concatenate(parts), list(map(len, parts))
        fetched = self.view.units.fetch(positions, context, np.repeat(epochs, sizes))
        salts = [random_bits(self.shuffle.seed, epoch, "ids") >> 2 for epoch in epochs]
        fetched.buffer.ids = positions + np.repeat(salts, sizes)
        return fetched

    def _windows(
        self,
        context: FetchContext,
        shuffle: ShuffleConfig,
        epoch: int,
        lane_starts: Sequence[int],
        parts: Iterable[range],
    ) -> Iterator[Positions]:
        def block_sizes(shards: list[int]) -> list[BlockSizes]:
            read = partial(self.view.units.block_sizes, tolerant=context.handler is not None)
            return [BlockSizes(*sizes) for sizes in context.pool.map(read, shards)]

        def in_own_order(part: range) -> Iterator[Positions]:
            total = len(self) * self.view.units.lone_bytes or self.raw_bytes()
            size = max(1, int(len(self) * shuffle.shuffle_bytes / total))
            for start in part[::size]:
                yield self.view.positions(np.arange(start, min(start + size, part.stop)))

        sequence = EpochSequence(self.population, shuffle, epoch, lane_starts, block_sizes)
        return chain.from_iterable(
            map(in_own_order if self.has_own_order else sequence.windows, parts)
        )


def _bucket_tag(cursor: Cursor) -> str:
    return next((stretch.layout.bucket_by for stretch in cursor.stretches if stretch.done), "")


def check_buckets(cursor: Cursor, layout: BatchLayout) -> None:
    """Buckets decide which samples have been read, so they cannot change inside an epoch."""
    for stretch in cursor.stretches:
        if stretch.done and stretch.layout.bucketing() != layout.bucketing():
            raise CheckpointError(
                f"This epoch was begun with {stretch.layout.bucketing()}, and cannot go on with "
                f"{layout.bucketing()}. Change that between epochs, or call `set_epoch`."
            )
