"""Reading a positional source in parallel, in order, with little of it in memory."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import InputError, UsageError
from shardkit.format.samples import Record, checked_tar_bytes
from shardkit.sources.protocols import PositionalSource
from shardkit.threads import ThreadPool
from shardkit.units import MiB

_CHUNK_BYTES = 2 * MiB
_CHUNK_SECONDS = 0.2
_MOST_CHUNK_POSITIONS = 1024
_MOST_BYTES_AHEAD = 96 * MiB
_QUICK_READ_SECONDS = 150e-6

Fetched = tuple[int, Any]
"""A position, and what its source fetched for it."""

Outcome = tuple[bytes, Sequence[tuple[Record, int]], str | None]
"""What one position gave: its stamp, each record with its size in a block, and any problem."""


class Chunk(NamedTuple):
    outcomes: list[Outcome]
    size: int
    seconds: float
    error: InputError | None = None
    """What ends the pack at the position after these."""


def read_chunk(source: PositionalSource, skip_bad: bool, tasks: Iterable[Fetched]) -> Chunk:
    """Read positions, and stop short if they turn out to be large."""
    outcomes: list[Outcome] = []
    size, began = 0, time.monotonic()
    for position, fetched in tasks:
        stamp = source.stamp(position)  # First, so that a change during the read shows later.
        try:
            made = source.read(position, fetched)
            records = [(record, checked_tar_bytes(record)) for record in made]
        except UsageError:
            raise
        except InputError as error:
            if not skip_bad:
                return Chunk(outcomes, size, 0, error)
            outcomes.append((stamp, (), str(error)))
            continue
        outcomes.append((stamp, records, None))
        size += source.fetched_bytes
        for _, record_size in records:
            size += record_size
        if size > 4 * _CHUNK_BYTES:
            break
    return Chunk(outcomes, size, time.monotonic() - began)


class Readers(NamedTuple):
    read: Callable[[list[Fetched]], Chunk]
    threads: int
    """How many may call `read` at once; with none, only the caller's own does."""
    share_gil: bool


def read_in_order(
    source: PositionalSource, readers: Readers, positions: NDArray[np.int64]
) -> Iterator[Chunk]:
    """Yield the chunks that make up `positions`."""
    pending: deque[tuple[list[Fetched], Future[Chunk] | None]] = deque()
    pace, taken = _Pace(readers), 0
    with ThreadPool(readers.threads) as pool, closing(source.fetch(positions)) as fetched:
        while pending or taken < len(positions):
            while len(pending) < max(1, pace.ahead) and taken < len(positions):
                next_positions = positions[taken : taken + pace.length].tolist()
                wanted = list(zip(next_positions, fetched, strict=False))
                pending.append((wanted, pool.submit(readers.read, wanted) if pace.ahead else None))
                taken += len(wanted)
            wanted, future = pending.popleft()
            chunk = future.result() if future else readers.read(wanted)
            if rest := wanted[len(chunk.outcomes) :]:
                pending.appendleft((rest, None))
            pace.learn(chunk, alone=future is None)
            yield chunk


class _Pace:
    """Nobody knows a sample's cost before it is read, so each chunk is planned by the last one."""

    def __init__(self, readers: Readers) -> None:
        self._readers = readers
        self._chunks_until_trial = 0
        self.length = 1
        self.ahead = 0 if readers.share_gil else readers.threads
        """How many chunks to have under way on threads."""

    def learn(self, chunk: Chunk, alone: bool) -> None:
        count = len(chunk.outcomes)
        load = max(chunk.size / _CHUNK_BYTES, chunk.seconds / _CHUNK_SECONDS, 0.25)
        self.length = max(1, min(int(count / load), _MOST_CHUNK_POSITIONS))
        self.ahead = min(2 * self._readers.threads, max(1, _MOST_BYTES_AHEAD // max(1, chunk.size)))
        if self._readers.share_gil:
            # Threads that never wait for a disk only fight over the GIL, which makes each look
            # slow. So the reads are timed alone, now and then.
            self._chunks_until_trial -= 1
            if alone and chunk.seconds > count * _QUICK_READ_SECONDS:
                # The slower they are, the surer that threads help, and the dearer a trial.
                slowness = chunk.seconds / (max(1, count) * _QUICK_READ_SECONDS)
                self._chunks_until_trial = int(4 * self._readers.threads * slowness)
            if self._chunks_until_trial <= 0:
                self.ahead = 0
