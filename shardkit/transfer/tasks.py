"""Running many tasks so that a slow one holds up no other, and a failure ends all."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, wait
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_QUEUED = 1024


def run_all(
    pool: Executor,
    task: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    drain_on: tuple[type[Exception], ...] = (),
) -> list[Result]:
    """Return the results in order, or raise the first failure as soon as it happens.

    Before raising one of `drain_on`, wait for the tasks that have begun.
    """
    waiting = enumerate(items)
    pending: dict[Future[Result], int] = {}
    finished: SimpleQueue[Future[Result]] = SimpleQueue()
    results: dict[int, Result] = {}
    try:
        while True:
            for position, item in islice(waiting, _MOST_QUEUED - len(pending)):
                future = pool.submit(task, item)
                pending[future] = position
                future.add_done_callback(finished.put)
                if not finished.empty():  # The next item may be slow to come.
                    break
            if not pending:
                return [results[position] for position in range(len(results))]
            future = finished.get()
            results[pending.pop(future)] = future.result()
    except BaseException as error:
        begun = [future for future in pending if not future.cancel()]
        if isinstance(error, drain_on):
            wait(begun)
        raise
