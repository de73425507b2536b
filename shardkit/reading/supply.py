"""What a stream reads and in what order: the settings that its copies and workers share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardkit.dataset.fetching import Handler
from shardkit.dataset.view import Positions, View
from shardkit.errors import InputError, UsageError
from shardkit.plan.batches import Batches, Cut
from shardkit.plan.cursor import Cursor, Plan
from shardkit.plan.sequence import LEAST_SAMPLE_BYTES, Mixing, Population


@dataclass(frozen=True, eq=False)
class Supply:
    view: View
    mixing: Mixing
    lanes: int | None
    pad: bool
    handler: Handler | None

    @cached_property
    def fingerprint(self) -> str:
        return self.view.fingerprint()

    @cached_property
    def population(self) -> Population:
        shards, selection = self.view.shards, self.view.selection
        raw_bytes = np.array([shard.raw_bytes for shard in shards.manifest.shards], np.int64)
        ordered = None if selection is None else np.sort(selection)
        least = max(LEAST_SAMPLE_BYTES, shards.layout.least_sample_bytes)
        return Population(shards.starts, raw_bytes, ordered, least)

    @cached_property
    def raw_bytes(self) -> float:
        """An estimate for a view, which takes its samples to be of their shard's mean size."""
        shares = self.population.shard_samples() / np.diff(self.population.shard_starts)
        return float(shares @ self.population.shard_raw_bytes)

    @cached_property
    def own_order(self) -> Positions | None:
        """The order of an unshuffled view, where it is not that of the shards."""
        selection = self.view.selection
        if self.mixing.shuffle or selection is None or (np.diff(selection) >= 0).all():
            return None
        return selection

    def cut(self, ranks: int, workers: int, batch_size: int = 1, drop_last: bool = False) -> Cut:
        if self.lanes and self.lanes % (ranks * workers):
            raise UsageError(
                f"lanes is {self.lanes}, which {ranks} ranks x {workers} workers do not divide. "
                "Change num_workers, or leave lanes out."
            )
        cut = Cut(self.lanes or ranks, self.lanes or ranks * workers, batch_size, drop_last)
        if not Batches(len(self.view), cut).count:
            raise InputError(
                f"drop_last leaves no step: there are {len(self.view):,} samples, and a step takes "
                f"{cut.world_size} x {batch_size:,}. Use a smaller batch_size, or drop_last=False."
            )
        return cut

    def plan(self, cursor: Cursor) -> Plan:
        return Plan(len(self.view), cursor)
