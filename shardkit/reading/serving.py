"""The workers' side of `Loader`: planned batches, run through the stages and collated."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset

from shardkit.dataset.fetching import Parcel
from shardkit.plan.cursor import Cursor
from shardkit.reading import collate
from shardkit.reading.board import Board
from shardkit.reading.lane import LaneReader
from shardkit.reading.place import Worker, this_worker
from shardkit.reading.stages import Stages
from shardkit.reading.supply import Supply
from shardkit.shards.counters import Counters, Measure


@dataclass(slots=True)
class Assignment:
    """What the loader wants of the pass that it is about to start."""

    cursor: Cursor = field(default_factory=Cursor)
    batches: range = range(0)


class Delivery(NamedTuple):
    batch: Any
    samples: int
    """Zero where stages or damage emptied the batch, and nothing has to stand in for it."""
    totals: dict[Measure, float]


class Server(IterableDataset[Delivery]):
    """Yields one delivery for each planned batch, whatever happens to its samples."""

    def __init__(
        self, supply: Supply, stages: Stages, collate_fn: Callable[[list[Any]], Any] | None
    ) -> None:
        self.assignment = Board(Assignment())
        self._supply = supply
        self._stages = stages
        self._collate_fn = collate_fn

    def __iter__(self) -> Iterator[Delivery]:
        worker = this_worker() or Worker(0, 1, 0)
        with self.assignment.open() as assignment:
            return self._serve(
                assignment.cursor, assignment.batches[worker.number :: worker.workers]
            )

    def _serve(self, cursor: Cursor, batches: range) -> Iterator[Delivery]:
        plan, counters, store = (
            self._supply.plan(cursor),
            Counters(),
            self._supply.view.shards.store,
        )
        level = self._supply.pad and plan.batches.cut.world_size > 1
        retries = store.retries
        with LaneReader(self._supply, plan, counters) as reader:
            spares: dict[int, Parcel] = {}
            for number, feed in zip(batches, cycle(reader.feeds(batches))):
                parcel = feed.take(plan.batches.size(number) or 1)
                counters.add("bytes", parcel.raw_bytes)
                counters.add("skipped", len(parcel) - int(parcel.present.sum()))
                batch, samples = self._make_batch(parcel, counters)
                if samples and number >= plan.batches.filled:
                    counters.add("repeated")
                lane = number % plan.batches.cut.lanes
                if level and samples:
                    spares[lane] = parcel
                elif level:
                    if lane in spares:
                        batch, samples = self._make_batch(spares[lane], counters)
                    if not samples:
                        spares[lane], (batch, samples) = reader.neighbour(number, self._try_batch)
                    counters.add("repeated", samples)
                counters.add("retries", store.retries - retries)
                retries = store.retries
                yield Delivery(batch, samples, counters.take())

    def _try_batch(self, parcel: Parcel) -> tuple[Parcel, tuple[Any, int]] | None:
        made = self._make_batch(parcel, Counters())
        return (parcel, made) if made[1] else None

    def _make_batch(self, parcel: Parcel, counters: Counters) -> tuple[Any, int]:
        layout, columns = self._supply.view.shards.layout, parcel.kept()
        leaving = collate.for_hand_over if this_worker() else _as_it_is
        if not (self._stages.stages or self._collate_fn):
            with counters.timing("collate_seconds"):
                if (gathered := layout.batch(columns)) is not None:
                    return leaving(collate.as_tensors(gathered)), int(parcel.present.sum())
        with counters.timing("decode_seconds"):
            samples = self._stages(layout.samples(columns))
        if not samples:
            return None, 0
        with counters.timing("collate_seconds"):
            if self._collate_fn:
                return self._collate_fn(samples), len(samples)
            return leaving(collate.collate(samples)), len(samples)


def _as_it_is(value: Any) -> Any:
    return value
