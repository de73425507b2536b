"""The first stage of a stream. All copies of the stream hold the same one, and so one position."""

import os
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from shardkit.errors import CheckpointError, InputError
from shardkit.format.samples import Sample
from shardkit.plan.cursor import Cursor
from shardkit.reading import checkpoint
from shardkit.reading.passes import Passes
from shardkit.reading.place import PlaceFinder, Worker, this_worker
from shardkit.reading.run import Run
from shardkit.reading.supply import Supply

_FAR_EPOCHS = 2**32


@dataclass(frozen=True, slots=True, eq=False)
class Jump:
    """A position that the user has set. Each is a new object, so a loader can tell it is news."""

    cursor: Cursor


class Source:
    def __init__(self, supply: Supply, places: PlaceFinder) -> None:
        self.supply = supply
        self.places = places
        self.passes = Passes()
        self.last_jump = Jump(Cursor())
        self.loader_start = Cursor()
        """Where a new `Loader` starts. A look at the stream on one rank alone must not move it."""
        self.inexact: list[str] = []
        """The stages that hide how far the latest loop has come, on whichever copy it runs."""
        self._just_loaded = False
        self._resumed: tuple[Cursor, int] | None = None
        """A worker's own checkpoint: where its pass began, and how many samples it took."""
        self._run: Run | None = None
        """The run that was read last, by a loop or by `draw`."""
        self._drawn: Run | None = None
        self._draws: dict[int, Generator[Sample, None, None]] = {}
        """By process id, since the threads behind one do not survive a fork."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_draws": {}}

    def __call__(self) -> Iterator[Sample]:
        """Begin a pass, which is the next epoch unless a checkpoint says otherwise."""
        if self._just_loaded and not this_worker():
            return self._begin_when_read()
        return self._begin()

    def begin_repeating(self, repetitions: int) -> Iterator[Iterator[Sample]]:
        """Begin one pass that goes through the data many times, and yield each of them.

        How far an endless pass gets differs by worker and rank, so it must have no bearing on
        the next pass. It uses up one epoch, and takes its further orders from far-off ones.
        """
        epochs, stride = (1, _FAR_EPOCHS) if repetitions == sys.maxsize else (repetitions, 1)
        start = self.passes.begin(epochs=epochs)
        return (
            self._read(Cursor(start.epoch + n * stride) if n else start) for n in range(repetitions)
        )

    def close(self) -> None:
        if draw := self._draws.pop(os.getpid(), None):
            draw.close()

    def jump(self, cursor: Cursor) -> None:
        self.close()
        self._run = self._drawn = self._resumed = None
        self.last_jump, self.loader_start = Jump(cursor), cursor
        self.inexact, self._just_loaded = [], False
        self.passes.set_upcoming(cursor)

    def draw(
        self, count: int, process: Callable[[list[Sample]], list[Any]]
    ) -> tuple[list[Any], bool]:
        """Return `count` results from as many epochs as it takes, and whether one began."""
        first = self._drawn = self._drawn or self._draw_from(self.passes.upcoming())
        taken, results = first.taken, list[Any]()
        crossed = first.cursor().epoch > 0 and not any(s.done for s in first.cursor().stretches)
        try:
            barren_since = first.cursor().epoch
            while len(results) < count:
                if not self._drawn.left:
                    self._drawn, crossed = self._draw_from(self._drawn.cursor().next_epoch()), True
                if os.getpid() not in self._draws:
                    self._draws[os.getpid()] = self._drawn.samples()
                kept = process(list(islice(self._draws[os.getpid()], count - len(results))))
                results += kept
                epoch = self._drawn.plan.cursor.epoch
                barren_since = epoch if kept else barren_since
                _check_draw(len(results) - count, barren_epochs=epoch - barren_since - 1)
        except BaseException:
            # The caller got none of these samples, so they are still unread.
            self.close()
            self._drawn, first.taken = first, taken
            raise
        self._run, self.inexact = self._drawn, []
        self.passes.set_upcoming(self._drawn.plan.cursor.next_epoch())
        return results, crossed

    def save(self) -> checkpoint.State:
        worker = this_worker()
        if worker is None and self.passes.read_elsewhere():
            raise CheckpointError(
                "A loader is reading this stream, and only it knows which samples have arrived. "
                "Use shardkit.Loader, and call its `state_dict`."
            )
        run = self._run
        if run is None:
            return checkpoint.save(self.supply, self.passes.upcoming())
        if worker is None or run is self._drawn:
            cursor = run.cursor()
            return checkpoint.save(self.supply, cursor if run.left else cursor.next_epoch())
        own = {**self._seat(worker), "taken": run.taken}
        return {**checkpoint.save(self.supply, run.plan.cursor), "worker": own}

    def load(self, state: Mapping[str, Any]) -> None:
        cursor, worker = checkpoint.load(self.supply, state), this_worker()
        if "worker" not in state:
            self.jump(cursor)
            self._just_loaded = True
            return
        seat = self._seat(worker) if worker else {}
        saved = {name: checkpoint.number(state["worker"], name) for name in seat}
        if not worker or saved != seat:
            raise CheckpointError(
                f"This is the checkpoint of one worker, {state['worker']}, and fits only that "
                "worker. To change the number of ranks or workers, use shardkit.Loader."
            )
        self._resumed = cursor, checkpoint.number(state["worker"], "taken")

    def _begin(self) -> Iterator[Sample]:
        resumed, taken = self._resumed or (None, 0)
        self._resumed, self._just_loaded = None, False
        return self._read(self.passes.begin(resumed), taken)

    def _begin_when_read(self) -> Iterator[Sample]:
        # To resume a finished pass, torchdata opens one and drops it. That must cost no epoch.
        yield from self._begin()

    def _read(self, start: Cursor, taken: int = 0) -> Iterator[Sample]:
        self._run = Run(self.supply, start, self.places.find(), this_worker(), taken)
        return self._run.samples()

    def _seat(self, worker: Worker) -> dict[str, int]:
        place = self.places.find()
        return {
            "rank": place.rank,
            "world_size": place.world_size,
            "number": worker.number,
            "workers": worker.workers,
            "lanes": self.supply.cut(place.world_size, worker.workers).lanes,
        }

    def _draw_from(self, cursor: Cursor) -> Run:
        self.close()
        return Run(self.supply, cursor, self.places.find(), this_worker())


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
