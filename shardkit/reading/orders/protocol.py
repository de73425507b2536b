"""All that the position and the engine know of what they read."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from shardkit.dataset.buffers import FetchContext, SampleBuffer
from shardkit.dataset.view import View
from shardkit.plan.batches import BatchLayout
from shardkit.plan.checkpoint import State
from shardkit.plan.cursor import Cursor
from shardkit.plan.sequence import ShuffleConfig
from shardkit.shards.catalog import Catalog


class BatchSizes(Protocol):
    layout: BatchLayout
    count: int
    filled: int
    """The batches from this one on have no sample of their own."""

    def size(self, batch: int) -> int: ...


class EpochPlan(Protocol):
    done: int

    @property
    def cursor(self) -> Cursor: ...
    @property
    def batches(self) -> BatchSizes: ...


class LaneSamples(Protocol):
    def take(self, count: int) -> SampleBuffer: ...

    def take_some(self) -> SampleBuffer:
        """Return one sample or more, as many as are cheap to take at once."""


class Order(Protocol):
    shuffle: ShuffleConfig
    name: str
    """What it reads, fit for a message."""
    start: Cursor
    catalogs: Sequence[Catalog]
    views: Mapping[str, View]
    has_values: bool
    """Whether fields may be values already, rather than bytes to decode."""

    def __len__(self) -> int: ...

    def raw_bytes(self) -> float: ...

    def fingerprint(self) -> str: ...

    def with_views(self, views: Mapping[str, View]) -> "Order":
        """Return the same order over other views of the same names."""

    def continued(self, cursor: Cursor, layout: BatchLayout, ranks: int) -> Cursor:
        """Return the cursor to read on from with this layout."""

    def plan(self, cursor: Any) -> EpochPlan: ...

    def open_lane(self, plan: Any, context: FetchContext, batches: range) -> LaneSamples:
        """Start fetching consecutive batches of one lane."""

    def save(self, cursor: Any) -> State: ...

    def load(self, state: Mapping[str, Any]) -> Cursor: ...
