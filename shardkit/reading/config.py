"""What a stream reads and in what order: the settings that its copies and workers share."""

from dataclasses import dataclass

from shardkit.dataset.fetching import Handler
from shardkit.errors import InputError, UsageError
from shardkit.plan.batches import BatchLayout
from shardkit.plan.cursor import Cursor
from shardkit.reading.orders.protocol import Order
from shardkit.reading.ranks import RankFinder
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

    def continued(self, cursor: Cursor, ranks: int, batching: BatchConfig) -> Cursor:
        """Return the cursor to read on from with so many ranks."""
        if self.lanes and self.lanes % (ranks * batching.workers):
            raise UsageError(
                f"lanes is {self.lanes}, which {ranks} ranks x {batching.workers} workers do not "
                "divide. Change num_workers, or leave lanes out."
            )
        lanes = self.lanes or ranks * batching.workers
        layout = BatchLayout(self.lanes or ranks, lanes, batching.size, batching.drop_last)
        order = self.order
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
