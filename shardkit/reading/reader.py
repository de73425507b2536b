"""The one engine: a plan's batches, fetched lane by lane. A stream is its case of batch size 1."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from shardkit.dataset.buffers import FetchContext, SampleBuffer
from shardkit.errors import InputError
from shardkit.reading.advice import warn_of_memory
from shardkit.reading.config import StreamConfig
from shardkit.reading.orders.protocol import EpochPlan, LaneSamples
from shardkit.reading.stages import Identified
from shardkit.shards.counters import Counters, Measure
from shardkit.threads import ThreadPool, map_ahead

Make = Callable[[SampleBuffer, Counters], tuple[Any, int]]
"""Returns a batch and its number of samples, which is 0 if stages or damage have emptied it."""

_MOST_PLANNERS = 8


class Delivery(NamedTuple):
    batch: Any
    samples: int
    """Zero where the batch was emptied, and nothing has to stand in for it."""
    totals: dict[Measure, float]


class _Made(NamedTuple):
    buffer: SampleBuffer
    batch: Any
    samples: int


class BatchReader:
    """Reads some batches of a plan, once. All its threads end when its generator does."""

    def __init__(self, config: StreamConfig, plan: EpochPlan, numbers: range) -> None:
        self._config = config.at(plan.cursor)
        self._plan = plan
        self._numbers = numbers
        self._counters = Counters()
        self._stores = {store for each in config.order.catalogs for store in each.stores}
        slowest = max(config.order.catalogs, key=lambda catalog: catalog.remote)
        self._planner = ThreadPool(_MOST_PLANNERS if slowest.remote else 1)
        self._context = FetchContext(slowest.pool(), self._counters, config.handler, self._planner)
        self._keeps_level = config.pad and plan.batches.layout.world_size > 1
        self._spares: dict[int, SampleBuffer] = {}
        """The last batch of each lane that was not empty."""

    def batches(self, make: Make, threads: int) -> Generator[Delivery, None, None]:
        """Yield one delivery for each batch, whatever happens to its samples."""
        remote = [store for store in self._stores if store.remote]
        retries = sum(store.retries for store in remote)
        with ExitStack() as stack:
            turns = zip(self._numbers, cycle(self._open_lanes(stack)))
            buffers = (self._take(lane, number) for number, lane in turns)
            finish = partial(self._finish, make)
            results: Iterator[_Made] = map(finish, buffers)
            if threads:
                # Python waits for this pool at exit, where torch would abort on a daemon thread.
                pool = ThreadPoolExecutor(threads)
                taker = stack.enter_context(ThreadPool(1))  # Lanes must be read in order.
                started = map_ahead(
                    taker, lambda _: pool.submit(finish, next(buffers)), self._numbers, threads
                )
                results = (each.result() for each in started)
            for number, made in zip(self._numbers, results, strict=True):
                _, batch, samples = self._levelled(number, made, make)
                if remote and (more := sum(store.retries for store in remote) - retries):
                    self._counters.add("retries", more)
                    retries += more
                yield Delivery(batch, samples, self._counters.take())

    def samples(self) -> Generator[Identified | None, None, None]:
        """Yield the one sample of each batch, or None where it is lost and nothing stands in."""
        with ExitStack() as stack:
            lanes = self._open_lanes(stack)
            each = [self._lane_samples(lane, n, len(lanes)) for n, lane in enumerate(lanes)]
            turns = map(next, islice(cycle(each), len(self._numbers)))
            yield from each[0] if len(each) == 1 else turns

    def _open_lanes(self, stack: ExitStack) -> list[LaneSamples]:
        """Start the lanes. The n-th batch comes from lane n, in a circle."""
        count = self._plan.batches.layout.lanes // self._numbers.step
        warn_of_memory(self._config.order, count)
        stack.enter_context(self._context.pool)
        stack.enter_context(self._planner)
        open_lane = partial(self._config.order.open_lane, self._plan, self._context)
        return [open_lane(self._numbers[n::count]) for n in range(count)]

    def _take(self, lane: LaneSamples, number: int) -> SampleBuffer:
        buffer = lane.take(self._plan.batches.size(number) or 1)
        self._counters.add("bytes", buffer.raw_bytes)
        if lost := len(buffer) - np.count_nonzero(buffer.present):
            self._counters.add("skipped", int(lost))
        return buffer

    def _finish(self, make: Make, buffer: SampleBuffer) -> _Made:
        return _Made(buffer, *make(buffer, self._counters))

    def _lane_samples(
        self, lane: LaneSamples, first: int, lanes: int
    ) -> Iterator[Identified | None]:
        """Take many batches at once, which spares a small sample most of a batch's cost."""
        numbers = self._numbers[first::lanes]
        while numbers:
            buffer = lane.take_some()
            if buffer.present.all():
                yield from zip(buffer.ids.tolist(), buffer.samples(), strict=True)
                last = buffer.take_out(len(buffer) - 1, len(buffer))
                self._spares[numbers[0] % self._plan.batches.layout.lanes] = last
            else:
                for at, number in enumerate(numbers[: len(buffer)]):
                    made = self._finish(_one_sample, buffer.take_out(at, at + 1))
                    yield self._levelled(number, made, _one_sample).batch
            numbers = numbers[len(buffer) :]

    def _levelled(self, number: int, made: _Made, make: Make) -> _Made:
        """Where ranks must stay level, put a neighbour in the place of an emptied batch."""
        if made.samples and number >= self._plan.batches.filled:
            self._counters.add("repeated")
        if not self._keeps_level:
            return made
        lane = number % self._plan.batches.layout.lanes
        if not made.samples:
            if lane in self._spares:
                made = _Made(self._spares[lane], *make(self._spares[lane], Counters()))
            made = made if made.samples else self._neighbour(number, make)
            self._counters.add("repeated", made.samples)
        self._spares[lane] = made.buffer
        return made

    def _neighbour(self, number: int, make: Make) -> _Made:
        """Return the nearest earlier batch of the lane that is not empty, else a later one."""
        batches = self._plan.batches
        lane = range(number % batches.layout.lanes, batches.count, batches.layout.lanes)
        stop, span = lane.index(number), 1
        while stop:
            start, found = max(0, stop - span), None
            for made in self._search(lane[start:stop], make):
                found = made
            if found:
                return found
            stop, span = start, span * 8
        for made in self._search(lane[lane.index(number) + 1 :], make):
            return made
        raise InputError(
            f"Lane {lane[0]} has no sample left, after filters and errors, to keep its rank in "
            "step with the others. Choose the samples beforehand with `ds.subset`."
        )

    def _search(self, numbers: range, make: Make) -> Iterator[_Made]:
        # The lane itself reports each loss, so a search need not.
        quiet = replace(self._context, handler=self._config.handler and (lambda _: True))
        lane = self._config.order.open_lane(self._plan, quiet, numbers)
        for number in numbers:
            buffer = lane.take(self._plan.batches.size(number) or 1)
            if (made := _Made(buffer, *make(buffer, Counters()))).samples:
                yield made


def _one_sample(buffer: SampleBuffer, _: Counters) -> tuple[Identified | None, int]:
    return ((int(buffer.ids[0]), buffer.samples()[0]), 1) if buffer.present[0] else (None, 0)
