"""Running the user's function: in this process, or on every core once that looks safe and useful.

Threads would share whatever the function touches, and would gain nothing for plain Python. Forked
processes need no pickling, so lambdas and closures work.
"""

import multiprocessing
import pickle
import random
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice

import numpy as np

from shardkit.errors import ShardkitError
from shardkit.format.samples import Record
from shardkit.jobs.precompute.recipe import Recipe, Stamp
from shardkit.threads import map_ahead, usable_cores
from shardkit.units import MB, MiB
from shardkit.workers import become_worker

_TRIAL_SECONDS = 0.3
_LEAST_FORKED_SECONDS = 1
_PIPE_BYTES_A_SECOND = 200 * MB
_CHUNK_SECONDS, _CHUNK_BYTES = 0.05, 2 * MiB
_MOST_WORKERS = 32

_inherited: list[Recipe] = []


class Runner(AbstractContextManager["Runner"]):
    """Leaving its `with` block ends the processes that it started."""

    def __init__(self, recipe: Recipe, stamp: Stamp, samples: int) -> None:
        self._recipe, self._stamp, self._samples = recipe, stamp, samples
        self._random_state = _random_state()
        self._tried = self._bytes = 0
        self._seconds = 0.0
        self._workers = min(usable_cores(), _MOST_WORKERS)
        self._pool: ProcessPoolExecutor | None = None

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(wait=kind is None, cancel_futures=True)

    def records(self, inputs: Iterator[Record]) -> Iterator[Record]:
        while self._seconds < _TRIAL_SECONDS:
            if (first := next(inputs, None)) is None:
                return
            yield self._try(first)
        if self._pool is None:
            yield from (self._recipe.apply([each])[0] for each in inputs)
            return
        share = min(_CHUNK_SECONDS / self._seconds, _CHUNK_BYTES / max(1, self._bytes))
        chunks = iter(lambda: list(islice(inputs, max(1, int(self._tried * share)))), [])
        try:
            for records in map_ahead(self._pool, _apply, chunks, 2 * self._workers):
                yield from records
        except BrokenProcessPool:
            raise ShardkitError(
                "A process that ran fn died, perhaps for lack of memory. "
                "Call precompute again to carry on."
            ) from None

    def _try(self, given: Record) -> Record:
        self._bytes += sum(len(v) for v in given.fields.values() if isinstance(v, bytes))
        began = time.perf_counter()
        [record] = self._recipe.apply([given])
        self._seconds += time.perf_counter() - began
        self._tried += 1
        self._bytes += sum(map(len, record.fields.values()))
        if self._seconds >= _TRIAL_SECONDS and self._forking_pays() and self._forking_is_safe():
            context = multiprocessing.get_context("fork")
            start = partial(_start_worker, self._recipe)
            self._pool = ProcessPoolExecutor(self._workers, context, start)
        return record

    def _forking_pays(self) -> bool:
        left = self._seconds / self._tried * (self._samples - self._tried)
        slower_than_a_pipe = self._seconds > self._bytes / _PIPE_BYTES_A_SECOND
        return self._workers > 1 and left > _LEAST_FORKED_SECONDS and slower_than_a_pipe

    def _forking_is_safe(self) -> bool:
        torch = sys.modules.get("torch")
        return (
            sys.platform == "linux"
            and not multiprocessing.current_process().daemon
            and not (torch and torch.cuda.is_initialized())
            and sys.modules.keys().isdisjoint(["jax", "tensorflow", "cupy"])
            # Each copy would share an open file, count for itself, or draw the same numbers.
            and not self._stamp.opaque
            and self._recipe.stamp() == self._stamp
            and _random_state() == self._random_state
        )


def _random_state() -> bytes:
    torch = sys.modules.get("torch")
    of_torch = torch and torch.get_rng_state().numpy().tobytes()
    return pickle.dumps((random.getstate(), np.random.get_state(), of_torch))


def _start_worker(recipe: Recipe) -> None:
    _inherited[:] = [recipe]
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    become_worker()


def _apply(inputs: list[Record]) -> list[Record]:
    return _inherited[0].apply(inputs)
