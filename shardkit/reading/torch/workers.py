"""Running a loader's reader in the worker processes of torch's DataLoader."""

import copy
import signal
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.util import Finalize
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from shardkit.plan.cursor import Cursor
from shardkit.reading.reader import Delivery
from shardkit.reading.torch.shared_state import SharedState
from shardkit.reading.torch.tensors import for_hand_over
from shardkit.reading.torch.worker_info import this_worker
from shardkit.shared_file import SharedFile
from shardkit.workers import become_worker, worker_context

Read = Callable[[Cursor, range], Iterator[Delivery]]


class TorchWorkers:
    """A `Read` that shares the batches among workers, and yields them in order."""

    def __init__(self, read: Read, num_workers: int, options: Mapping[str, Any]) -> None:
        self._task = _WorkerTask(read)
        if num_workers and not options.get("multiprocessing_context"):
            options = {**options, "multiprocessing_context": worker_context()}
        self._loader = DataLoader(
            self._task, None, num_workers=num_workers, collate_fn=unchanged, **options
        )
        self._dismissal: Finalize[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        loader = copy.copy(self._loader)
        loader._iterator = None  # Persistent workers stay with the original.
        return {**vars(self), "_loader": loader, "_dismissal": None}

    def __call__(self, cursor: Cursor, batches: range) -> Iterator[Delivery]:
        with self._task.assignment.open() as assignment:
            assignment[:] = cursor, batches
        if not (self._dismissal and self._dismissal.still_active()):  # Also in a rank forked since.
            self._task.dismissed = SharedFile()
            # At exit, this runs before multiprocessing terminates the workers and waits for them.
            self._dismissal = Finalize(self, self._task.dismissed.write, (b"1",), exitpriority=0)
        return self._receive(iter(self._loader))

    def _receive(self, workers: Iterator[Delivery]) -> Iterator[Delivery]:
        try:
            yield from workers
        except Exception as error:
            # Torch's frames would tie its workers into a cycle with the error. The garbage
            # collector takes such a cycle apart in the wrong order, and stalls for five seconds
            # a worker.
            traceback.clear_frames(error.__traceback__)
            del workers
            raise


class _WorkerTask(IterableDataset[Delivery]):
    def __init__(self, read: Read) -> None:
        self.assignment = SharedState(list[Any]())
        """The cursor and batches of the pass that is about to start."""
        self.dismissed = SharedFile()
        self._read = read
        self._is_set_up = False

    def __iter__(self) -> Iterator[Delivery]:
        with self.assignment.open() as (cursor, batches):
            worker = this_worker()
        if worker is None:
            return self._read(cursor, batches)
        if not self._is_set_up:
            # A scheduler signals every process of a job. Whether that ends it is for the training
            # script to decide, which may want to finish its step and save.
            signal.signal(signal.SIGTERM, lambda *_: None)
            become_worker(self.dismissed.read)
            self._is_set_up = True
        deliveries = self._read(cursor, worker.share(batches))
        return (each._replace(batch=for_hand_over(each.batch)) for each in deliveries)


def unchanged(value: Any) -> Any:
    """Stand in for DataLoader's conversion, which would turn every array into a tensor."""
    return value
