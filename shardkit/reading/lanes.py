"""A lane's samples, in its order: one window is handed out while threads fetch the next."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from shardkit.dataset.fetching import FetchContext, PendingWindow, Positions, SampleBuffer
from shardkit.plan.cursor import Plan
from shardkit.plan.sequence import BlockSizes, EpochSequence
from shardkit.reading.advice import judging_first_window
from shardkit.reading.config import StreamConfig
from shardkit.shuffling import random_bits
from shardkit.threads import ThreadPool


class Lane:
    """The samples of successive windows, in pieces of any size."""

    def __init__(self, windows: Iterator[PendingWindow]) -> None:
        self._windows = windows
        self._thread = ThreadPool(1)
        self._coming = self._thread.submit(next, windows, None)
        self._window: PendingWindow | None = None
        self._at = 0

    def take(self, count: int) -> SampleBuffer:
        parts = [self.take_up_to(count)]
        while count := count - len(parts[-1]):
            parts.append(self.take_up_to(count))
        return SampleBuffer.join(parts)

    def take_up_to(self, count: int) -> SampleBuffer:
        """Return one sample at least, but none from beyond the window in hand."""
        if self._window is None:
            self._window, self._at = self._coming.result(), 0
            assert self._window is not None, "the plan asked for more than the lane holds"
        window, start = self._window, self._at
        self._at = min(start + count, len(window))
        buffer = window.take_out(start, self._at)
        if not start:  # Only now, so that the samples in want have had the link to themselves.
            self._coming = self._thread.submit(next, self._windows, None)
        if self._at == len(window):
            self._window = None
        return buffer

    def close(self) -> None:
        self._thread.shutdown()


def open_lane(config: StreamConfig, plan: Plan, context: FetchContext, batches: range) -> Lane:
    """Start fetching consecutive batches of one lane."""
    units, epoch = config.view.units, plan.cursor.epoch
    first_id = random_bits(config.shuffle.seed, epoch, "ids") >> 2

    def block_sizes(shards: list[int]) -> list[BlockSizes]:
        read = partial(units.block_sizes, tolerant=context.handler is not None)
        return [BlockSizes(*sizes) for sizes in context.pool.map(read, shards)]

    def fetch(positions: Positions) -> PendingWindow:
        window = units.fetch(positions, context, epoch)
        window.buffer.ids = positions + first_id
        return window

    sequence = EpochSequence(
        config.population, config.shuffle, epoch, plan.first_lane_starts, block_sizes
    )
    cut = sequence.windows if config.own_order is None else partial(_in_own_order, config)
    windows = chain.from_iterable(map(cut, plan.ranges(batches)))
    if 0 in batches and epoch == 0:
        return Lane(judging_first_window(config, fetch, windows))
    return Lane(map(fetch, windows))


def _in_own_order(config: StreamConfig, part: range) -> Iterator[Positions]:
    share = config.shuffle.shuffle_bytes / config.population.raw_bytes()
    size = max(1, int(len(config.view) * share))
    positions = config.view.positions(np.arange(part.start, part.stop))
    return (positions[start : start + size] for start in range(0, len(part), size))
