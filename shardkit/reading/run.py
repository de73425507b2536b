"""One worker's pass over its part of an epoch, sample by sample."""

from collections.abc import Generator, Iterator
from itertools import cycle, islice

from shardkit.dataset.fetching import Parcel
from shardkit.format.samples import Sample
from shardkit.plan.cursor import Cursor
from shardkit.reading.lane import Feed, LaneReader
from shardkit.reading.place import Place, Worker
from shardkit.reading.supply import Supply
from shardkit.shards.counters import Counters

_SAMPLES_AT_ONCE = 256


class Run:
    """Planned with batches of one, so that a worker has as many samples on every rank."""

    def __init__(
        self, supply: Supply, start: Cursor, place: Place, worker: Worker | None, taken: int = 0
    ) -> None:
        self._supply = supply
        self._ranks = place.world_size
        self.worker = worker or Worker(0, 1, 0)
        cut = supply.cut(place.world_size, self.worker.workers)
        self.plan = supply.plan(start.continued(cut, place.world_size))
        share = self.plan.share(place.rank, place.world_size, supply.pad)
        self._batches = share[self.worker.number :: self.worker.workers]
        self.taken = taken
        """Samples so far, the lost ones too."""

    @property
    def left(self) -> int:
        return len(self._batches) - self.taken

    def cursor(self) -> Cursor:
        """Return how far the epoch is, given one worker a rank and ranks that keep level."""
        if not self.left:
            return self.plan.cursor.at(self.plan.batches.count)
        return self.plan.cursor.at(self.plan.done + self.taken * self._ranks)

    def samples(self) -> Generator[Sample, None, None]:
        """Yield the samples that are left, and count them in `taken`."""
        batches = self._batches[self.taken :]
        with LaneReader(self._supply, self.plan, Counters()) as reader:
            feeds = reader.feeds(batches)
            lanes = [
                self._lane(reader, feed, batches[n :: len(feeds)]) for n, feed in enumerate(feeds)
            ]
            turns = lanes[0] if len(lanes) == 1 else map(next, islice(cycle(lanes), len(batches)))
            for sample in turns:
                self.taken += 1
                if sample is not None:
                    yield sample

    def _lane(self, reader: LaneReader, feed: Feed, batches: range) -> Iterator[Sample | None]:
        """Yield one value a batch. A lost sample is None, or a repeat to keep ranks level."""
        level = self._supply.pad and self.plan.batches.cut.world_size > 1
        spare: Sample | None = None
        while batches:
            parcel = feed.take_up_to(_SAMPLES_AT_ONCE)
            samples = self._samples(parcel)
            if len(samples) == len(parcel):
                spare = dict(samples[-1])
                yield from samples
            else:
                kept = iter(samples)
                for batch, present in zip(batches, parcel.present, strict=False):
                    if present:
                        spare = next(kept)
                    elif level and spare is None:
                        [spare] = reader.neighbour(batch, self._samples)
                    yield dict(spare) if spare and (present or level) else None
            batches = batches[len(parcel) :]

    def _samples(self, parcel: Parcel) -> list[Sample]:
        return self._supply.view.shards.layout.samples(parcel.kept())
