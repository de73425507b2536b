"""The first stage of a stream, which all its copies share: passes over it, and draws from it."""

import os
import sys
from collections.abc import Generator, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from shardkit.errors import InputError
from shardkit.plan.cursor import Cursor
from shardkit.reading.config import BatchConfig, StreamConfig
from shardkit.reading.position import Pass, Position
from shardkit.reading.reader import BatchReader
from shardkit.reading.stages import NO_STAGES, Identified, Stages
from shardkit.reading.torch.worker_info import Worker, this_worker
from shardkit.shards.counters import Counters


class SampleSource:
    def __init__(self, config: StreamConfig) -> None:
        self.config = config
        self.position = Position(config, BatchConfig())
        self.hiding_stages: list[str] = []
        self.doubtful_stages: list[str] = []
        """Those of the latest loop, on whichever copy of the stream it runs."""
        self._just_loaded = False
        self._drawn: Pass | None = None
        self._draws: dict[int, Generator[Identified, None, None]] = {}
        """By process id, since the threads behind one do not survive a fork."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_draws": {}}

    def __call__(self) -> Iterator[Any]:
        return NO_STAGES.over(self.begin(this_worker()))

    def begin(self, worker: Worker | None) -> Iterator[Identified]:
        """Begin a pass, which is the next epoch unless a checkpoint says otherwise."""
        if self._just_loaded and not worker:
            return self._begin_when_read()
        self._just_loaded = False
        return self._read(self.position.begin(self.position.claim_epochs(1, worker), worker))

    def begin_repeating(self, times: int, worker: Worker | None) -> Iterator[Iterator[Identified]]:
        """Begin one pass that goes through the data many times, and yield each of them.

        How far an endless pass gets differs by worker and rank, so it must have no bearing on
        the next pass. It uses up one epoch, and takes its further orders from far-off ones.
        """
        is_endless = times == sys.maxsize
        first = self.position.claim_epochs(1 if is_endless else times, worker)
        later = (first.far_epoch(n) if is_endless else first.epoch + n for n in range(1, times))
        starts = chain([first][:times], map(first.start_of, later))
        return (self._read(self.position.begin(start, worker)) for start in starts)

    def draw(self, count: int, stages: Stages) -> tuple[list[Any], bool]:
        """Return `count` results from as many epochs as it takes, and whether one began."""
        first = self._drawn = self._drawn or self._draw_from(self.position.upcoming())
        taken, results = first.taken, list[Any]()
        cursor = first.cursor
        crossed, barren_since = cursor.epoch > 0 and not cursor.is_inside_epoch, cursor.epoch
        try:
            while len(results) < count:
                if not self._drawn.unread:
                    self._drawn, crossed = self._draw_from(self._drawn.cursor), True
                if os.getpid() not in self._draws:
                    self._draws[os.getpid()] = self._read(self._drawn)
                kept = stages.run(
                    islice(self._draws[os.getpid()], count - len(results)), Counters()
                )
                results += kept
                epoch = self._drawn.plan.cursor.epoch
                barren_since = epoch if kept else barren_since
                _check_draw(len(results) - count, barren_epochs=epoch - barren_since - 1)
        except BaseException:
            # The caller got none of these samples, so they are still unread.
            self.close()
            self._drawn, first.taken = first, taken
            raise
        finally:
            self.position.current, self.hiding_stages = self._drawn, []
        self.position.set_upcoming(self._drawn.plan.cursor.next_epoch())
        return results, crossed

    def set_epoch(self, epoch: int) -> None:
        self.position.set_epoch(epoch)
        self._forget_loops()

    def save(self) -> dict[str, Any]:
        if self._drawn and self._drawn is self.position.current and this_worker():
            return self.config.save(self._drawn.cursor)
        return self.position.save(this_worker())

    def load(self, state: Mapping[str, Any]) -> None:
        self.position.load(state, this_worker())
        self._forget_loops()
        self._just_loaded = True

    def close(self) -> None:
        if draw := self._draws.pop(os.getpid(), None):
            draw.close()

    def _forget_loops(self) -> None:
        self.close()
        self._drawn, self._just_loaded = None, False
        self.hiding_stages, self.doubtful_stages = [], []

    def _begin_when_read(self) -> Iterator[Identified]:
        # To resume a finished pass, torchdata opens one and drops it. That must cost no epoch.
        self._just_loaded = False
        yield from self.begin(None)

    def _draw_from(self, start: Cursor) -> Pass:
        self.close()
        return self.position.begin(start, this_worker())

    def _read(self, this: Pass) -> Generator[Identified, None, None]:
        yield from filter(
            None, this.advancing(BatchReader(self.config, this.plan, this.unread).samples())
        )


def _check_draw(surplus: int, barren_epochs: int) -> None:
    if surplus > 0:
        raise InputError(
            "A stage made several results of one sample, which get_batch cannot checkpoint. "
            "Expand the samples after drawing them."
        )
    if barren_epochs >= 3:
        raise InputError(
            "The stream's stages kept no sample of this rank in three epochs. "
            "Check the filters, or choose the samples beforehand with `ds.subset`."
        )
