"""What a stream reads and in what order: the settings that its copies and workers share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shardkit.dataset.fetching import Handler, Positions
from shardkit.dataset.view import View
from shardkit.errors import InputError, UsageError
from shardkit.plan import checkpoint
from shardkit.plan.batches import Batches, BatchLayout
from shardkit.plan.cursor import Cursor, Plan
from shardkit.plan.sequence import LEAST_SAMPLE_BYTES, Population, ShuffleConfig
from shardkit.reading.ranks import RankFinder


@dataclass(frozen=True, slots=True)
class BatchConfig:
    """What a loader adds to the settings of its stream."""

    size: int = 1
    drop_last: bool = False
    workers: int = 1


@dataclass(frozen=True, eq=False)
class StreamConfig:
    view: View
    shuffle: ShuffleConfig
    lanes: int | None
    pad: bool
    handler: Handler | None
    ranks: RankFinder

    @cached_property
    def population(self) -> Population:
        units, selection = self.view.units, self.view.selection
        ordered = None if selection is None else np.sort(selection)
        least = max(LEAST_SAMPLE_BYTES, units.layout.least_sample_bytes)
        return Population(units.starts, units.raw_bytes, ordered, least, units.keeps_neighbours)

    @cached_property
    def own_order(self) -> Positions | None:
        """The order of an unshuffled view, where it is not that of the shards."""
        selection = self.view.selection
        if self.shuffle.shuffle or selection is None or (np.diff(selection) >= 0).all():
            return None
        return selection

    def plan(self, cursor: Cursor, ranks: int, batching: BatchConfig) -> Plan:
        """Plan the rest of the cursor's epoch for so many ranks."""
        if self.lanes and self.lanes % (ranks * batching.workers):
            raise UsageError(
                f"lanes is {self.lanes}, which {ranks} ranks x {batching.workers} workers do not "
                "divide. Change num_workers, or leave lanes out."
            )
        lanes = self.lanes or ranks * batching.workers
        layout = BatchLayout(self.lanes or ranks, lanes, batching.size, batching.drop_last)
        if not Batches(len(self.view), layout).count:
            raise InputError(
                f"drop_last leaves no step: there are {len(self.view):,} samples, and a step takes "
                f"{layout.world_size} x {batching.size:,}. Use a smaller batch_size, or "
                "drop_last=False."
            )
        return self.planned(cursor.continued(layout, ranks))

    def planned(self, cursor: Cursor) -> Plan:
        """Return the plan that has this cursor."""
        return Plan(len(self.view), cursor)

    def describe(self) -> str:
        """Say, in a line, all that decides the order."""
        return f"{len(self.view):,} samples, fingerprint {self.view.fingerprint()}, {self.shuffle}"

    def save(self, cursor: Cursor) -> checkpoint.State:
        return checkpoint.save(self.view, self.shuffle, cursor)

    def load(self, state: Mapping[str, Any]) -> Cursor:
        return checkpoint.load(self.view, self.shuffle, state)
