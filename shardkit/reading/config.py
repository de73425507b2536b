"""What a stream reads and in what order: the settings that its copies and workers share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from shardkit.dataset.buffers import Handler
from shardkit.dataset.earlier_views import EarlierView
from shardkit.errors import InputError, UsageError
from shardkit.plan.batches import BatchLayout
from shardkit.plan.checkpoint import State
from shardkit.plan.cursor import Cursor, EarlierViews
from shardkit.reading.orders.protocol import EpochPlan, Order
from shardkit.reading.ranks import RankFinder
from shardkit.reading.revised_checkpoints import earlier_views
from shardkit.units import plural


@dataclass(frozen=True, slots=True)
class BatchConfig:
    """What a loader adds to the settings of its stream."""

    size: int = 1
    drop_last: bool = False
    workers: int = 1


@dataclass(frozen=True, slots=True, eq=False)
class StreamConfig:
    order: Order
    lanes: int | None
    pad: bool
    handler: Handler | None
    ranks: RankFinder
    _earlier: dict[EarlierViews, "StreamConfig"] = field(default_factory=dict, init=False)

    def at(self, cursor: Cursor) -> "StreamConfig":
        """Return the settings over the samples that a cursor counts, some perhaps removed since."""
        if not (earlier := cursor.earlier_views):
            return self
        if earlier not in self._earlier:
            views = dict(self.order.views)
            for name, removals, returned in earlier:
                views[name] = EarlierView(removals, returned).of(views[name])
            self._earlier[earlier] = replace(self, order=self.order.with_views(views))
        return self._earlier[earlier]

    def plan(self, cursor: Cursor) -> EpochPlan:
        return self.at(cursor).order.plan(cursor)

    def save(self, cursor: Cursor) -> State:
        return self.at(cursor).order.save(cursor)

    def load(self, state: Mapping[str, Any]) -> Cursor:
        earlier = earlier_views(self.order.views, state)
        cursor = self.at(Cursor(earlier_views=earlier)).order.load(state)
        cursor = replace(cursor, earlier_views=earlier)
        # One worker's checkpoint counts its batches by itself.
        is_begun = cursor.is_inside_epoch or "worker" in state
        return cursor if is_begun else cursor.start_of(cursor.epoch)

    def continued(self, cursor: Cursor, ranks: int, batching: BatchConfig) -> Cursor:
        """Return the cursor to read on from with so many ranks."""
        if self.lanes and self.lanes % (ranks * batching.workers):
            raise UsageError(
                f"lanes is {self.lanes}, which {ranks} ranks x {batching.workers} workers do not "
                "divide. Change num_workers, or leave lanes out."
            )
        lanes = self.lanes or ranks * batching.workers
        layout = BatchLayout(self.lanes or ranks, lanes, batching.size, batching.drop_last)
        order = self.at(cursor).order
        if (
            layout.drop_last
            and not order.plan(order.continued(order.start, layout, ranks)).batches.count
        ):
            raise InputError(
                f"drop_last leaves no step: {len(order):,} samples do not fill "
                f"{plural(layout.world_size, 'batch', 'batches')}. Use a smaller batch_size or "
                "budget, or drop_last=False."
            )
        return order.continued(cursor, layout, ranks)
