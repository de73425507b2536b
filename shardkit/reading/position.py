"""Where a stream or a loader is in its epochs. Nothing else holds a cursor."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Self, TypeVar

from shardkit.errors import CheckpointError
from shardkit.plan import checkpoint
from shardkit.plan.cursor import Cursor
from shardkit.reading.config import BatchConfig, StreamConfig
from shardkit.reading.orders.protocol import EpochPlan
from shardkit.reading.torch.shared_state import SharedState
from shardkit.reading.torch.worker_epochs import WorkerEpochs
from shardkit.reading.torch.worker_info import Worker

Item = TypeVar("Item")


@dataclass(slots=True, eq=False)
class Pass:
    """One reader's way through what is left of an epoch."""

    plan: EpochPlan
    batches: range
    ranks: int
    taken: int = 0
    """Batches so far, also those that stages or damage emptied."""

    @property
    def unread(self) -> range:
        return self.batches[self.taken :]

    @property
    def cursor(self) -> Cursor:
        """How far the epoch is, given a reader of all its rank's batches and level ranks."""
        if not self.unread:
            return self.plan.cursor.next_epoch()
        return self.plan.cursor.at(self.plan.done + self.taken * self.ranks)

    def advancing(self, items: Iterable[Item]) -> Iterator[Item]:
        """Count each of `items` as one batch, as it is handed out."""
        for item in items:
            self.taken += 1
            yield item


@dataclass(slots=True)
class _Shared:
    """What the workers of torch's own DataLoader must see too."""

    upcoming: Cursor
    read_elsewhere: bool = False
    """Whether the latest pass runs where this process cannot see how far it has come."""
    workers: WorkerEpochs = field(default_factory=WorkerEpochs)


class Position:
    """A stream's copies share one. A loader has its own, and follows what is set on its stream."""

    def __init__(
        self, config: StreamConfig, batching: BatchConfig, stream: Self | None = None
    ) -> None:
        self.config = config
        self.current: Pass | None = None
        """The pass that was begun last, unless the user has set a position since."""
        self._batching = batching
        self._stream = stream
        self._loader_start: Cursor = stream._loader_start if stream else config.order.start
        """Where a new loader starts. A look at the stream on one rank alone must not move it."""
        self._jumps: int = stream._jumps if stream else 0
        self._loads: int = stream._loads if stream else 0
        """How often a position has been set, or loaded, on the stream."""
        self._jumped_to = self._loader_start
        self._shared = SharedState(_Shared(self._loader_start))
        self._resumed: Pass | None = None
        """From the checkpoint of one worker, for its next pass."""

    def upcoming(self) -> Cursor:
        """Return where the next pass begins."""
        self._follow_stream()
        with self._shared.open() as shared:
            return shared.upcoming

    def set_upcoming(self, cursor: Cursor) -> None:
        """Leave the current pass open, and say where the one after it begins."""
        with self._shared.open() as shared:
            shared.upcoming, shared.read_elsewhere = cursor, False
        if self._stream:  # A script may make a new loader for each epoch.
            self._stream._loader_start = cursor
            self._stream._read_by_loader(cursor)

    def jump(self, cursor: Cursor) -> None:
        """Go where the user says, and end the current pass."""
        self.current = self._resumed = None
        if self._stream:
            self._jumps, self._loads = self._stream._jumps, self._stream._loads
        else:
            self._jumps += 1
        self._jumped_to = self._loader_start = cursor
        with self._shared.open() as shared:
            shared.upcoming, shared.read_elsewhere = cursor, False

    def set_epoch(self, epoch: int) -> None:
        # Scripts call this at the top of every epoch, also of one that a checkpoint resumes.
        upcoming = self.upcoming()
        self.jump(upcoming if upcoming.epoch == epoch else upcoming.start_of(epoch))

    def plan(self, start: Cursor, worker: Worker | None = None) -> Pass:
        """Return this rank's pass from `start`, or one worker's part of it."""
        rank, ranks = astuple(self.config.ranks.find())
        plan = self.config.plan(self._continued(start, worker))
        stop = plan.batches.count if self.config.pad else plan.batches.filled
        batches = range(plan.done + rank, stop, ranks)
        return Pass(plan, worker.share(batches) if worker else batches, ranks)

    def whole_epoch(self) -> Pass:
        """Return this rank's pass from the start of an epoch like the current one."""
        upcoming = self.upcoming()
        cursor = self.current.plan.cursor if self.current else upcoming
        return self.plan(replace(self.config.order.start, earlier_views=cursor.earlier_views))

    def begin(self, start: Cursor, worker: Worker | None = None) -> Pass:
        resumed, self._resumed = self._resumed, None
        self.current = resumed or self.plan(start, worker)
        if self._stream:
            self._stream._read_by_loader()
        if not (worker and worker.number):
            self.config.ranks.warn_of_other_tasks()
        if worker is None:
            order, layout = self.config.at(start).order, self.current.plan.batches.layout
            content = f"{len(order):,} samples, fingerprint {order.fingerprint()}"
            self.config.ranks.check_agreement(order.name, f"{content}, {order.shuffle}, {layout}")
        return self.current

    def claim_epochs(self, count: int, worker: Worker | None) -> Cursor:
        """Use up the next epochs, together with the loader's other workers. Return their start."""
        resumed = self._resumed.plan.cursor if self._resumed else None
        with self._shared.open() as shared:
            shared.read_elsewhere = worker is not None
            upcoming = resumed or shared.upcoming
            start, is_first = shared.workers.join(
                worker, upcoming, self._continued(upcoming, worker)
            )
            if is_first:
                shared.upcoming = start.start_of(start.epoch + count)
            return resumed or start

    def save(self, worker: Worker | None = None) -> checkpoint.State:
        """The checkpoint of a `worker` that has begun a pass fits only that worker."""
        upcoming = self.upcoming()
        with self._shared.open() as shared:
            if shared.read_elsewhere and worker is None:
                raise CheckpointError(
                    "A loader is reading this stream, and only it knows which samples have "
                    "arrived. Use shardkit.Loader, and call its `state_dict`."
                )
        if worker and self.current:
            state = self.config.save(self.current.plan.cursor)
            own: checkpoint.State = {**self._describe(worker), "taken": self.current.taken}
            # The end of a dataset's epoch outlasts an append. A mix's places follow its weights.
            if self.current.unread or "sources" in state:
                own["fingerprint"] = self.config.at(self.current.plan.cursor).order.fingerprint()
            return {**state, "worker": own}
        return self.config.save(self.current.cursor if self.current else upcoming)

    def load(self, state: Mapping[str, Any], worker: Worker | None = None) -> None:
        cursor = self.config.load(state)
        if "worker" not in state:
            self._loads += 1
            self.jump(cursor)
            return
        own = self._describe(worker) if worker else {}
        if not own or own != {name: checkpoint.number(state["worker"], name) for name in own}:
            raise CheckpointError(
                f"This is the checkpoint of one worker, {state['worker']}, and fits only that "
                "worker. To change the number of ranks or workers, use shardkit.Loader throughout."
            )
        if state["worker"].get("fingerprint") not in (
            None,
            self.config.at(cursor).order.fingerprint(),
        ):
            raise CheckpointError(
                f"The samples or weights of {self.config.order.name} have changed since this "
                "checkpoint of one worker, which cannot follow that. Use shardkit.Loader."
            )
        self._resumed = self.plan(cursor, worker)
        self._resumed.taken = checkpoint.number(state["worker"], "taken")

    def _continued(self, cursor: Cursor, worker: Worker | None) -> Cursor:
        batching = replace(self._batching, workers=worker.workers) if worker else self._batching
        return self.config.continued(cursor, self.config.ranks.find().world_size, batching)

    def _describe(self, worker: Worker) -> dict[str, int]:
        found = self.config.ranks.find()
        return {
            "rank": found.rank,
            "world_size": found.world_size,
            "number": worker.number,
            "workers": worker.workers,
            "lanes": self.config.lanes or found.world_size * worker.workers,
        }

    def _follow_stream(self) -> None:
        if self._stream and self._jumps != self._stream._jumps:
            self._jumps, target = self._stream._jumps, self._stream._jumped_to
            if target.is_inside_epoch or self._loads != self._stream._loads:
                self.jump(target)
            else:
                self.set_epoch(target.epoch)

    def _read_by_loader(self, upcoming: Cursor | None = None) -> None:
        with self._shared.open() as shared:
            shared.upcoming, shared.read_elsewhere = upcoming or shared.upcoming, True
