"""Any source as a run of drafts, the same on every run, that can be taken up at a mark."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from multiprocessing import current_process
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from shardkit.errors import InputError
from shardkit.format.samples import Record, checked_tar_bytes
from shardkit.packing.positions import Chunk, Fetched, Outcome, Readers, read_chunk, read_in_order
from shardkit.packing.processes import ProcessReaders
from shardkit.shuffling import permutation
from shardkit.sources.drafts import BlockCutter, Draft
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log, OrderedSource, PositionalSource, RowSource, Source
from shardkit.units import MiB

SHUFFLE_BUFFER_BYTES = 128 * MiB


class Mark(NamedTuple):
    """The place after a draft."""

    done: int = 0
    """How many positions are packed whole; or for a source that is read in order, drafts."""
    records: int = 0
    """How many samples of the next position are packed."""
    stamp: str = ""
    """Stands for all the input that has gone into drafts."""
    skipped: int = 0
    """How many of the log's entries a resumed pack would not come across again."""


Marked = tuple[Draft, Mark | None]
"""The last draft may have no mark, as nothing follows it."""


class Feed(ABC):
    unit: str
    total: int

    pieces: int
    """Into how many shares it can be cut."""

    @abstractmethod
    def resume(self, marks: Sequence[Mark], log: Log) -> int:
        """Go on from the last of `marks` before which no input has changed; return their count."""

    @abstractmethod
    def drafts(self, log: Log) -> Generator[Marked, None, None]: ...

    @abstractmethod
    def share(self, number: int, count: int) -> "Feed":
        """Return one of `count` feeds that together hold the same samples."""

    @abstractmethod
    def stamp(self, *, as_read: bool) -> str:
        """Stand for the whole input: as it was when `drafts` read it, or else as it is now."""


def open_feed(source: Source, options: PackOptions) -> Feed:
    if isinstance(source, PositionalSource):
        order = source.order(options.seed) if options.shuffle else np.arange(len(source))
        return PositionalFeed(source, order, options)
    assert isinstance(source, OrderedSource | RowSource)
    parts = source.parts
    if options.shuffle:
        parts = [parts[number] for number in permutation(len(parts), options.seed, "parts")]
    return PartedFeed(source, parts, options, f"{options.seed}/buffer")


class PositionalFeed(Feed):
    def __init__(
        self, source: PositionalSource, order: NDArray[np.int64], options: PackOptions
    ) -> None:
        self.source, self.order, self.options = source, order, options
        self.unit = source.unit
        self.total = self.pieces = len(order)
        self._start = Mark()
        self._stamps = xxh3_128()

    def resume(self, marks: Sequence[Mark], log: Log) -> int:
        for count, mark in enumerate(marks):
            stamps = self._stamps.copy()
            for position in self.order[self._start.done : mark.done].tolist():
                stamps.update(self.source.stamp(position))
            covered = stamps.copy()
            if mark.records and mark.done < self.total:
                covered.update(self.source.stamp(int(self.order[mark.done])))
            if covered.hexdigest() != mark.stamp:
                return count
            self._start, self._stamps = mark, stamps
        return len(marks)

    def drafts(self, log: Log) -> Generator[Marked, None, None]:
        cutter, stamps = BlockCutter(self.options.block_bytes), self._stamps
        done, packed = self._start.done, self._start.records
        log.advance(done)
        with closing(self._outcomes(log)) as outcomes:
            for stamp, records, problem in outcomes:
                for number, (record, size) in enumerate(records):
                    if number == 1:
                        stamps.update(stamp)
                    if number >= packed and (draft := cutter.add(record, size)):
                        yield draft, Mark(done, number, stamps.hexdigest(), len(log.skipped))
                if len(records) < 2:
                    stamps.update(stamp)
                if problem:
                    log.bad(problem)
                done, packed = done + 1, 0
        if draft := cutter.flush():
            yield draft, None

    def share(self, number: int, count: int) -> Feed:
        start, stop = (self.total * each // count for each in (number, number + 1))
        return PositionalFeed(self.source, self.order[start:stop], self.options)

    def stamp(self, *, as_read: bool) -> str:
        stamps = self._stamps if as_read else xxh3_128()
        for position in [] if as_read else self.order.tolist():
            stamps.update(self.source.stamp(position))
        return stamps.hexdigest()

    def _outcomes(self, log: Log) -> Generator[Outcome, None, None]:
        positions = self.order[self._start.done :]
        with _readers(self.source, self.options, len(positions)) as readers:
            for chunk in read_in_order(self.source, readers, positions):
                yield from chunk.outcomes
                log.advance(len(chunk.outcomes))
                if error := chunk.error:
                    error.args = (f"{error} Mend it, or leave it out with --skip-bad.",)
                    raise error


@contextmanager
def _readers(source: PositionalSource, options: PackOptions, most: int) -> Iterator[Readers]:
    def read_here(tasks: list[Fetched]) -> Chunk:
        return read_chunk(source, options.skip_bad, tasks)

    workers = min(options.threads, most)
    # A daemon, such as a loader's or a cluster's worker, may have no children.
    if source.in_processes and options.workers != 0 and not current_process().daemon:
        with closing(ProcessReaders(source, options.skip_bad, workers)) as processes:
            yield Readers(processes.read, workers, share_gil=False)
    else:
        threads = 0 if source.in_processes or workers == 1 else workers
        yield Readers(read_here, threads, share_gil=True)


class PartedFeed(Feed):
    unit = "bytes"

    def __init__(
        self,
        source: OrderedSource[Any] | RowSource[Any],
        parts: Sequence[Any],
        options: PackOptions,
        seed: str,
    ) -> None:
        self.source, self.parts, self.options = source, parts, options
        self.total = sum(map(source.size, parts))
        self.pieces = len(parts)
        self._seed = seed if options.shuffle else None
        self._resumed: Generator[Marked, None, None] | None = None

    def resume(self, marks: Sequence[Mark], log: Log) -> int:
        if not marks or not marks[-1].stamp.startswith(self.stamp(as_read=False)):
            return 0
        skipped, drafts = len(log.skipped), self._marked(log)
        _, reached = next(islice(drafts, marks[-1].done - 1, None), (None, None))
        if reached != marks[-1]:
            drafts.close()
            del log.skipped[skipped:]
            return 0
        self._resumed = drafts
        return len(marks)

    def drafts(self, log: Log) -> Generator[Marked, None, None]:
        return self._resumed or self._marked(log)

    def share(self, number: int, count: int) -> Feed:
        sizes = np.array([self.source.size(part) + 1 for part in self.parts], float)
        shares = ((sizes.cumsum() - sizes / 2) / sizes.sum() * count).astype(int)
        parts = [self.parts[at] for at in np.flatnonzero(shares == number).tolist()]
        return PartedFeed(self.source, parts, self.options, f"{self._seed}/{number}")

    def stamp(self, *, as_read: bool) -> str:
        return xxh3_128(self.source.stamp).hexdigest()

    def _marked(self, log: Log) -> Generator[Marked, None, None]:
        if isinstance(self.source, RowSource):
            drafts = self.source.drafts(self.parts, log, self._seed)
        else:
            drafts = self._cut(self.source, log)
        stamp, size = self.stamp(as_read=True), 0
        for done, draft in enumerate(drafts, 1):
            size += draft.size
            # Unchanged files can still read differently, if one was unreadable for a moment.
            yield draft, Mark(done, stamp=f"{stamp} {size} {len(log.skipped)}")

    def _cut(self, source: OrderedSource[Any], log: Log) -> Iterator[Draft]:
        records = _sized((each for part in self.parts for each in source.records(part, log)), log)
        cutter = BlockCutter(self.options.block_bytes)
        for record, size in _mixed(records, self._seed) if self._seed else records:
            if draft := cutter.add(record, size):
                yield draft
        if draft := cutter.flush():
            yield draft


def _sized(records: Iterable[Record], log: Log) -> Iterator[tuple[Record, int]]:
    for record in records:
        try:
            size = checked_tar_bytes(record)
        except InputError as error:
            log.bad(str(error))
        else:
            yield record, size


def _mixed(records: Iterable[tuple[Record, int]], seed: str) -> Iterator[tuple[Record, int]]:
    """Shuffle a full buffer and hand out half, so that the rest mixes with what comes next."""
    buffer: list[tuple[Record, int]] = []
    held = rounds = 0
    for each in records:
        buffer.append(each)
        held += each[1]
        if held > SHUFFLE_BUFFER_BYTES:
            buffer = [buffer[at] for at in permutation(len(buffer), seed, rounds).tolist()]
            rounds += 1
            while held > SHUFFLE_BUFFER_BYTES // 2:
                held -= buffer[-1][1]
                yield buffer.pop()
    yield from (buffer[at] for at in permutation(len(buffer), seed, rounds).tolist())
