"""What a kind of input must do to be packed.

A kind is a module with two functions, listed in `kinds.py`. It must import without any extra.

    recognise(inputs, options) -> str | None    why `auto` should choose it, if it should
    open_source(request) -> Source              look at the input, and settle all of `About`

A source is of one of three sorts. Shuffling, workers, blocks, shards, resuming and clusters are
the packer's business, which asks only that a source can be pickled (so it opens files when it
reads them) and gives the same samples for the same input and options.

    PositionalSource    any sample at any time: shuffled whole, read in parallel
    OrderedSource       samples in order: mixed in a bounded buffer
    RowSource           blocks of the `rows` layout in order, which it mixes itself

Bad input is an `InputError` that names the file, and the line where there is one. Under
`--append`, `Request.base` is the dataset so far: class and category numbers must stay as they are,
keys that count samples start at `base.written`, and `About` describes the old and new together.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import InputError, UsageError
from shardkit.format.manifest import Manifest
from shardkit.format.samples import Record
from shardkit.progress import SILENT, Progress
from shardkit.shuffling import permutation
from shardkit.sources.drafts import Draft
from shardkit.sources.inputs import Inputs
from shardkit.sources.options import PackOptions
from shardkit.sources.snapshot import InputSnapshot

Part = TypeVar("Part")
Found = TypeVar("Found")

_MOST_WARNINGS = 20


class WholeInputError(InputError):
    """No single file is at fault, so --skip-bad does not apply."""


@dataclass(frozen=True, slots=True)
class About:
    """What is known before the first sample is packed. The first three must be plain JSON."""

    classes: Sequence[str] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """For the manifest's `source`. It holds no absolute path or time, and no NaN."""
    schema: Mapping[str, Any] = field(default_factory=dict)
    """For the manifest's `schema`; each shard gets it too, with `layout` added."""
    summary: Sequence[str] = ()
    """Sentences for the end of the run."""


class Log:
    """What a source has to say while it reads. It comes back from a cluster's workers too."""

    def __init__(self, skip_bad: bool, progress: Progress = SILENT) -> None:
        self.skipped: list[str] = []
        self.warnings: list[str] = []
        self._skip_bad = skip_bad
        self._progress = progress

    def bad(self, problem: str) -> None:
        """Raise `InputError` for an input that could be left out, or list it under --skip-bad."""
        if not self._skip_bad:
            raise InputError(f"{problem} Mend it, or leave it out with --skip-bad.")
        self.skipped.append(problem)

    def without_bad(self, outcomes: Iterable[Found | str]) -> Iterator[Found]:
        for outcome in outcomes:
            if isinstance(outcome, str):
                self.bad(outcome)
            else:
                yield outcome

    def warn(self, message: str) -> None:
        """Warn at the end of the run, once for each of the first few messages."""
        if len(self.warnings) >= _MOST_WARNINGS and message not in self.warnings:
            message = "There were more warnings, which are not shown."
        if message not in self.warnings:
            self.warnings.append(message)

    def advance(self, amount: int) -> None:
        """Count work done, in the unit of `size`."""
        self._progress.advance(amount)


@dataclass(frozen=True, slots=True)
class Request:
    """What `open_source` gets. A source keeps what it needs of this, but not the request."""

    inputs: Inputs
    options: PackOptions
    base: Manifest | None
    log: Log
    """For files that are found to be bad while opening."""
    snapshot: InputSnapshot
    """Takes each file before it is read, so that the pack is refused if one changes."""
    progress: Progress = SILENT
    """For notes on what was detected, and for a first pass over the input."""
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]] = map
    """Like the built-in, but runs on the cluster if there is one, so all of it must pickle."""
    like: Manifest | None = None
    """The dataset of --like. Its numbering and types hold here, and nothing is added to them."""

    def survey(self, fn: Callable[..., Found], *columns: Iterable[Any]) -> Iterator[Found]:
        """Map `fn` over files, and report those that it finds bad."""
        arguments = zip(*columns, strict=True)
        return self.log.without_bad(self.map(partial(found_or_problem, fn), arguments))


def found_or_problem(fn: Callable[..., Found], arguments: Sequence[Any]) -> Found | str:
    """Return what is wrong with a bad input, for a thread or a worker that has no log."""
    try:
        return fn(*arguments)
    except (UsageError, WholeInputError):
        raise
    except InputError as error:
        return str(error)


class Source:
    about: About = About()

    mixing = "buffer"
    """How far a shuffled pack mixes its samples, as the manifest says it."""

    recipe = ""
    """Stands for any code of the user's that the samples depend on."""

    watched: Mapping[str, str] = MappingProxyType({})
    """The state of files that such code may read. A pack starts again if one has changed."""


class PositionalSource(Source, ABC):
    mixing = "whole"

    unit = "samples"
    """What a position is, for the progress bar."""

    in_processes = False
    """Whether `read` holds the GIL for so long that it needs forked processes, not threads."""

    fetched_bytes = 0
    """About the size of what `fetch` yields for a position."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, position: int, fetched: Any) -> Sequence[Record]:
        """Return the samples at a position, usually one. Many threads call this at once.

        An `InputError` from here is what --skip-bad skips.
        """

    @abstractmethod
    def name(self, position: int) -> str:
        """Name the input at a position, for a message."""

    @abstractmethod
    def stamp(self, position: int) -> bytes:
        """Return, cheaply, bytes that change whenever `read` would, short of a changed option."""

    def order(self, seed: int) -> NDArray[np.int64]:
        """Return the shuffled positions. Override it only where reading at random is slow."""
        return permutation(len(self), seed, "pack")

    def fetch(self, positions: NDArray[np.int64]) -> Generator[Any, None, None]:
        """Yield a value for each position, which `read` gets, perhaps in another process.

        Override it where positions are cheaper to load together than one by one.
        """
        return (None for _ in range(len(positions)))


class PartedSource(Source, ABC, Generic[Part]):
    """A source that is read in order. A resumed pack reads it again, and drops what it has."""

    parts: Sequence[Part]
    """Files, or ranges of large ones. Any list of them must be readable without the others.

    One machine reads them all in one call, in shuffled order unless --no-shuffle; on a cluster
    each task reads a few. So keys must not depend on what was read before.
    """

    stamp: bytes
    """Changes whenever any input does: join `InputFile.stamp()` of each, before reading them."""

    def size(self, part: Any) -> int:
        """Return a part's stored bytes, which is what `Log.advance` adds up to."""
        return int(part.size)


class OrderedSource(PartedSource[Part]):
    @abstractmethod
    def records(self, part: Part, log: Log) -> Iterator[Record]: ...


class RowSource(PartedSource[Part]):
    @abstractmethod
    def drafts(self, parts: Sequence[Part], log: Log, seed: str | None) -> Iterator[Draft]:
        """Yield blocks of at most `options.block_bytes`, mixed by `seed` unless it is None."""
