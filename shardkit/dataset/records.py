"""A view read back with all that was stored, each block once and in any order.

`pack`, `precompute` and `unpack` all read through here, so they agree on what a dataset holds.
"""

import pickle
from array import array
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.block_map import BlockMap, runs
from shardkit.dataset.buffers import FetchContext, Handler, PendingWindow
from shardkit.dataset.positions import Positions, split_sorted
from shardkit.dataset.units import StoredSamples, Units
from shardkit.dataset.view import View
from shardkit.format.layout import Columns, Layout
from shardkit.format.manifest import SAMPLES_LAYOUT
from shardkit.format.samples import Record
from shardkit.scratch import ScratchFile
from shardkit.threads import ThreadPool, map_ahead
from shardkit.units import MiB

Objects = NDArray[Any]

_FETCHED_BYTES = 8 * MiB
_REORDERED_BYTES = 32 * MiB
_MOST_WAITING_BYTES = 192 * MiB
# A table's row is many times larger as a dict than in its columns.
_RECORDS_AT_ONCE = 256


@dataclass(frozen=True, slots=True)
class RecordBatch:
    """Samples in columns, with what the index says of each."""

    layout: Layout
    columns: Columns
    tags: Mapping[str, Objects]
    file_names: Objects

    def __len__(self) -> int:
        return len(self.file_names)

    def take(self, rows: Any) -> Self:
        return replace(
            self,
            columns=[column[rows] for column in self.columns],
            tags={name: values[rows] for name, values in self.tags.items()},
            file_names=self.file_names[rows],
        )

    def records(self) -> Iterator[Record]:
        """Yield the samples. The fields of a table's row are its values rather than bytes."""
        for start in range(0, len(self), _RECORDS_AT_ONCE):
            few = self.take(slice(start, start + _RECORDS_AT_ONCE))
            for row, sample in enumerate(self.layout.samples(few.columns)):
                tags = {name: values[row] for name, values in few.tags.items()}
                yield Record(sample.pop("__key__"), sample, tags, few.file_names[row])


def read_records(view: View) -> Generator[Record, None, None]:
    with closing(read_batches(view)) as batches:
        for batch in batches:
            yield from batch.records()


def read_batches(view: View, handler: Handler | None = None) -> Generator[RecordBatch, None, None]:
    """Yield the view's samples in its order, without those whose loss `handler` accepts.

    Memory is bounded. Samples that are read long before their turn wait in a temporary file.
    """
    selection = view.selection
    if selection is None or (np.diff(selection) >= 0).all():
        return _fetch(view.units, _stored_runs(view), handler)
    if handler:
        raise ValueError("a handler needs a view in stored order")
    return _reordered(view.units, selection)


def by_shard(view: View) -> Iterator[tuple[int, Positions]]:
    """Yield each shard's number and its positions, for a view in stored order."""
    starts, selection = view.units.starts, view.selection
    cuts = starts if selection is None else selection.searchsorted(starts)
    for number, (start, stop) in enumerate(pairwise(cuts.tolist())):
        if start < stop:
            yield number, np.arange(start, stop) if selection is None else selection[start:stop]


def _stored_runs(view: View) -> Iterator[Positions]:
    for _, positions in by_shard(view):
        blocks = BlockMap.of(View(view.units, positions))
        groups = blocks.groups(np.arange(len(blocks)), _FETCHED_BYTES)
        yield from (positions[run] for run in runs(groups))


def _reordered(units: Units, positions: Positions) -> Generator[RecordBatch, None, None]:
    """Fetch blocks in the order of first need, and sort their samples into the batches to come."""
    blocks = BlockMap.of(View(units, positions))
    groups = blocks.groups(blocks.first_needed(), _FETCHED_BYTES)
    by_group = np.argsort(groups, kind="stable")
    fetched = [by_group[run] for run in runs(groups[by_group])]
    sizes = blocks.sample_bytes()
    turns = np.unique(sizes.cumsum() // _REORDERED_BYTES, return_inverse=True)[1]
    missing, turn = np.bincount(turns), 0
    # A waiting sample must have memory of its own, to be counted and to go to the disk.
    batches = _fetch(units, (positions[indices] for indices in fetched), None, frees_early=True)
    with closing(batches), closing(_WaitingSamples(units)) as waiting:
        for indices, batch in zip(fetched, batches, strict=True):
            for run in runs(turns[indices]):
                own = indices[run]
                piece = batch.take(np.arange(run.start, run.stop))  # A slice would keep them all.
                waiting.put(int(turns[own[0]]), own, piece, int(sizes[own].sum()))
                missing[turns[own[0]]] -= len(own)
            while turn < len(missing) and not missing[turn]:
                yield waiting.take(turn)
                turn += 1


class _WaitingSamples:
    """Pieces of batches by their turn: in memory up to a limit, and beyond it on disk."""

    def __init__(self, units: Units) -> None:
        self._layout = units.layout
        self._held: dict[int, list[tuple[Positions, RecordBatch]]] = defaultdict(list)
        self._held_bytes: dict[int, int] = defaultdict(int)
        self._room = _MOST_WAITING_BYTES
        self._scratch = ScratchFile(units.catalog.store.url)
        self._spilled: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self._spilled_bytes = 0

    def put(self, turn: int, indices: Positions, piece: RecordBatch, size: int) -> None:
        if size <= self._room or not self._held:
            self._held[turn].append((indices, piece))
            self._held_bytes[turn] += size
            self._room -= size
            return
        data = pickle.dumps((indices, piece.columns, piece.tags, piece.file_names))
        self._spilled[turn].extend([len(data), self._spilled_bytes])
        self._spilled_bytes += self._scratch.write(data, self._spilled_bytes)

    def take(self, turn: int) -> RecordBatch:
        pieces = self._held.pop(turn, [])
        self._room += self._held_bytes.pop(turn, 0)
        places = self._spilled.pop(turn, array("q"))
        for size, offset in zip(places[::2], places[1::2], strict=True):
            self._scratch.read_into(offset, data := memoryview(bytearray(size)))
            indices, *parts = pickle.loads(data)
            pieces.append((indices, RecordBatch(self._layout, *parts)))
        order = np.concatenate([indices for indices, _ in pieces]).argsort()
        return _joined([piece for _, piece in pieces]).take(order)

    def close(self) -> None:
        self._scratch.close()


def _joined(batches: Sequence[RecordBatch]) -> RecordBatch:
    first = batches[0]
    return RecordBatch(
        first.layout,
        [np.concatenate(parts) for parts in zip(*(b.columns for b in batches), strict=True)],
        {name: np.concatenate([batch.tags[name] for batch in batches]) for name in first.tags},
        np.concatenate([batch.file_names for batch in batches]),
    )


def _fetch(
    units: Units, groups: Iterable[Positions], handler: Handler | None, frees_early: bool = False
) -> Generator[RecordBatch, None, None]:
    """Yield a batch for each group, while threads fetch the next. No two groups share a block."""
    labels = _IndexLabels(units)
    with units.catalog.pool() as pool, ThreadPool(1) as ahead:
        context = FetchContext(pool, handler=handler, frees_early=frees_early)

        def begin(positions: Positions) -> tuple[Positions, PendingWindow]:
            return positions, units.fetch(positions, context, 0)

        for positions, pending in map_ahead(ahead, begin, groups, 1):
            fetched = pending.whole()
            file_names, *tags = labels.take(positions)
            named = dict(zip(units.tag_names, tags, strict=True))
            batch = RecordBatch(fetched.layout, fetched.columns, named, file_names)
            yield batch if fetched.present.all() else batch.take(fetched.present)


class _IndexLabels:
    """File names and tags. A shard's are read once, and each block's kept small until its turn."""

    def __init__(self, units: Units) -> None:
        self._units = units
        is_stored = isinstance(units, StoredSamples)
        self._has_files = is_stored and units.catalog.manifest.layout == SAMPLES_LAYOUT
        self._shards: dict[int, tuple[Positions, dict[int, bytes]]] = {}

    def take(self, positions: Positions) -> Objects:
        """Return a row of file names, and one for each tag, and forget those of these blocks."""
        labels = np.full((1 + len(self._units.tag_names), len(positions)), None)
        if not (self._has_files or self._units.tag_names):
            return labels
        order = positions.argsort()
        for number, share in split_sorted(positions[order], self._units.starts):
            if number not in self._shards:
                self._shards[number] = self._read(number)
            starts, by_block = self._shards[number]
            inside = positions[order[share]] - self._units.starts[number]
            for block, run in split_sorted(inside, starts):
                stored = pickle.loads(by_block.pop(block))
                labels[:, order[share][run]] = stored[:, inside[run] - starts[block]]
        return labels

    def _read(self, number: int) -> tuple[Positions, dict[int, bytes]]:
        """Return where a shard's blocks start, and the labels of each."""
        units = self._units
        starts = np.cumsum([0, *units.block_sizes(number, tolerant=False)[0]])
        labels = np.full((1 + len(units.tag_names), starts[-1]), None)
        if self._has_files:
            labels[0] = [names or None for names in cast(StoredSamples, units).file_names(number)]
        tags = units.tags(number) if units.tag_names else {}
        for row, name in enumerate(units.tag_names, 1):
            labels[row] = np.array(tags.get(name), object)
        bounds = enumerate(pairwise(starts.tolist()))
        return starts, {n: pickle.dumps(labels[:, start:stop]) for n, (start, stop) in bounds}
