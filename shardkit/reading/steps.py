"""The training loop's side of `Loader`: which batches have arrived, and when an epoch ends."""

import copy
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardkit.errors import InputError, UsageError
from shardkit.plan.batches import Cut
from shardkit.plan.cursor import Cursor, Plan
from shardkit.reading.serving import Delivery, Server
from shardkit.reading.source import Source
from shardkit.reading.stats import Stats


@dataclass(slots=True, eq=False)
class _Pass:
    plan: Plan
    batches: range
    handed_out: int = 0


class Steps:
    """The first stage of a loader. All copies of the loader hold the same one."""

    def __init__(
        self, source: Source, server: Server, workers: Any, shape: tuple[int, bool]
    ) -> None:
        """`workers` is the DataLoader around `server`; `shape` is batch size and drop_last."""
        self.source = source
        self.stats = Stats()
        self._server = server
        self._workers = workers
        self._shape = shape
        self._jump = source.last_jump
        self._cursor = source.loader_start
        self._pass: _Pass | None = None
        """The pass that has begun and has not reached the end of its epoch."""

    def __getstate__(self) -> dict[str, Any]:
        workers = copy.copy(self._workers)
        workers._iterator = None  # Persistent workers stay with the original.
        return {**vars(self), "_workers": workers}

    def __len__(self) -> int:
        return len(self._plan(Cursor()).batches)

    @property
    def cursor(self) -> Cursor:
        """Where the training loop is. A position set on the stream since then comes first."""
        if self._jump is not self.source.last_jump:
            self._jump = self.source.last_jump
            if self._jump.cursor.stretches:
                self.jump(self._jump.cursor)
            else:
                self.set_epoch(self._jump.cursor.epoch)
        return self._cursor

    def jump(self, cursor: Cursor) -> None:
        self._jump, self._cursor, self._pass = self.source.last_jump, cursor, None

    def set_epoch(self, epoch: int) -> None:
        # Scripts call this at the top of every epoch, also of one that a checkpoint resumes.
        start = self._start() if self.cursor.epoch == epoch else Cursor(epoch)
        self.jump(start if start.epoch == epoch else Cursor(epoch))

    def __call__(self) -> Iterator[Any]:
        started = time.perf_counter()
        this = self._plan(self._start())
        if this.plan.done >= this.plan.batches.count:
            this = self._plan(this.plan.cursor.next_epoch())
        self._pass, self._cursor = this, this.plan.cursor
        self.source.passes.follow_loader()
        with self._server.assignment.open() as assignment:
            assignment.cursor, assignment.batches = this.plan.cursor, this.batches
        deliveries = iter(self._workers)
        if self._workers.num_workers:
            deliveries = _receive(deliveries)
        return self._hand_out(this, deliveries, time.perf_counter() - started)

    def cut(self, ranks: int) -> Cut:
        return self.source.supply.cut(ranks, max(1, self._workers.num_workers), *self._shape)

    def _start(self) -> Cursor:
        """Return where a new pass would begin. A peek at one batch changes nothing."""
        cursor = self.cursor
        if self._pass is None:
            return cursor
        return cursor.next_epoch() if self._pass.handed_out > 1 else self._pass.plan.cursor

    def _plan(self, cursor: Cursor) -> _Pass:
        place, supply = self.source.places.find(), self.source.supply
        plan = supply.plan(cursor.continued(self.cut(place.world_size), place.world_size))
        return _Pass(plan, plan.share(place.rank, place.world_size, supply.pad))

    def _hand_out(self, this: _Pass, deliveries: Iterator[Delivery], wait: float) -> Iterator[Any]:
        ranks = this.batches.step
        asked = time.perf_counter() - wait
        for number in this.batches:
            self._check_current(this)
            delivery = next(deliveries)
            self.stats.add_totals(delivery.totals)
            if number == this.batches[-1]:
                # Now, since some trainers never ask for the batch after the last.
                self.jump(self._use_up(this))
            else:
                self._cursor = this.plan.cursor.at((number // ranks + 1) * ranks)
            if delivery.samples:
                this.handed_out += 1
                if this.handed_out == 2:
                    self._use_up(this)
                arrived = time.perf_counter()
                self.stats.add_batch(delivery.samples, arrived - asked)
                yield delivery.batch
                asked = time.perf_counter()
                self.stats.add_step(asked - arrived)
        if not this.batches:
            self.jump(self._use_up(this))
        if ranks == 1 and not this.handed_out and _is_whole_epoch(this.plan):
            raise InputError(
                "No sample of the epoch is left after filters and errors. Check the stream's "
                "stages, or choose the samples beforehand with `ds.subset`."
            )

    def _use_up(self, this: _Pass) -> Cursor:
        """Tell the stream that this epoch is spent, since a script may make a loader for each."""
        following = self.source.loader_start = this.plan.cursor.next_epoch()
        self.source.passes.follow_loader(following)
        return following

    def _check_current(self, this: _Pass) -> None:
        if self._pass is not this:
            raise UsageError(
                "This pass over the loader has been replaced by a newer pass, a checkpoint or "
                "`set_epoch`. Start a new loop; for two at once, make two loaders."
            )


def _is_whole_epoch(plan: Plan) -> bool:
    return not any(stretch.done for stretch in plan.cursor.stretches)


def _receive(workers: Iterator[Delivery]) -> Iterator[Delivery]:
    try:
        yield from workers
    except Exception as error:
        # Torch's frames would tie its workers into a cycle with the error. The garbage collector
        # takes such a cycle apart in the wrong order, and stalls for five seconds a worker.
        traceback.clear_frames(error.__traceback__)
        del workers
        raise
