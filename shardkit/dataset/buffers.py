"""What every kind of unit is fetched into, and what the fetches of one reader share."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.positions import Positions
from shardkit.dataset.shared_blocks import SharedBlocks
from shardkit.errors import CorruptDataError, ShardkitError, StorageError
from shardkit.format.layout import Columns, Layout
from shardkit.format.samples import Sample
from shardkit.shards.by_sample import PlacedBlock
from shardkit.shards.counters import Counters
from shardkit.shards.ranges import LocalBlock

Handler = Callable[[Exception], bool]
"""Says whether to carry on without the samples that an error has cost."""


@dataclass(frozen=True, slots=True)
class FetchContext:
    """What the fetches of one reader share."""

    pool: Executor
    counters: Counters = field(default_factory=Counters)
    handler: Handler | None = None
    planner: Executor | None = None
    """For work that waits for `pool`, such as starting a lane's next window."""
    shared_blocks: SharedBlocks | None = None
    frees_early: bool = False
    """Whether a sample's memory must go when it is used, rather than with its whole block."""

    @contextmanager
    def excusing(self) -> Iterator[None]:
        """Swallow a failure to read, if the handler says to go on."""
        try:
            yield
        except (CorruptDataError, StorageError) as error:
            if self.handler is None or not self.handler(error):
                raise


@dataclass(slots=True)
class SampleBuffer:
    """Samples in the order in which they were asked for."""

    layout: Layout
    columns: Columns
    present: NDArray[np.bool_]
    """False where a sample was lost to an error that the handler let pass."""
    ids: Positions
    """The samples' positions, until a reader makes them the seeds of its random stages."""
    raw_bytes: float

    def __len__(self) -> int:
        return len(self.present)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            parts[0].layout,
            [np.concatenate(each) for each in zip(*(part.columns for part in parts), strict=True)],
            np.concatenate([part.present for part in parts]),
            np.concatenate([part.ids for part in parts]),
            sum(part.raw_bytes for part in parts),
        )

    def take_out(self, start: int, stop: int) -> Self:
        """Move samples to a buffer of their own, so that their memory goes when that one does."""
        columns = [column[start:stop].copy() for column in self.columns]
        for column in self.columns:
            if column.dtype == object:
                column[start:stop] = None
        present, ids = self.present[start:stop], self.ids[start:stop]
        share = self.raw_bytes * (stop - start) / len(self)
        return type(self)(self.layout, columns, present, ids, share)

    def without_lost(self) -> Self:
        if np.count_nonzero(self.present) == len(self):  # Several times as fast as `all`.
            return self
        *columns, present, ids = (a[self.present] for a in (*self.columns, self.present, self.ids))
        return type(self)(self.layout, columns, present, ids, self.raw_bytes)

    def samples(self) -> list[Sample]:
        return self.layout.samples(self.columns)

    def batch(self) -> dict[str, Any] | None:
        return self.layout.batch(self.columns)


class PendingFetch(NamedTuple):
    first_slot: int
    done: Future[Any]


DirectRead = tuple[PlacedBlock, LocalBlock, int]


class PendingWindow:
    """A buffer that is still being filled. Its first samples come first."""

    def __init__(
        self,
        buffer: SampleBuffer,
        fetches: Iterable[PendingFetch],
        context: FetchContext,
        direct_reads: dict[int, DirectRead] | None = None,
    ) -> None:
        self.buffer = buffer
        self._fetches = deque(fetches)
        self._context = context
        self._direct_reads = direct_reads
        self._filled = 0

    def __len__(self) -> int:
        return len(self.buffer)

    def take_out(self, start: int, stop: int) -> SampleBuffer:
        return self.up_to(stop).take_out(start, stop)

    def up_to(self, stop: int) -> SampleBuffer:
        """Return the buffer once the samples before `stop` are in it, or known to be lost."""
        while self._fetches and self._fetches[0].first_slot < stop:
            with self._context.excusing():
                self._fetches.popleft().done.result()
        if self._direct_reads:
            with self._context.counters.timing("fetch_seconds"):
                self._read_directly(self._direct_reads, stop)
        return self.buffer

    def whole(self) -> SampleBuffer:
        return self.up_to(len(self))

    def _read_directly(self, reads: dict[int, DirectRead], stop: int) -> None:
        column, present = self.buffer.columns[0], self.buffer.present
        for slot in range(self._filled, stop):
            if read := reads.pop(slot, None):
                try:
                    column[slot], present[slot] = read[0].read(read[1], read[2]), True
                except ShardkitError:
                    with self._context.excusing():
                        raise
        self._filled = stop
