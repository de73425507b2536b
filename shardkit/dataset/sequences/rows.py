"""Rows of tokens as units. Each token is copied once, from its checked block into its row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.buffers import FetchContext, PendingFetch, PendingWindow, SampleBuffer
from shardkit.dataset.fetching import BlockRequest, block_requests, wanted_blocks
from shardkit.dataset.positions import Positions, split_sorted
from shardkit.dataset.sequences.cells import Cells, plan_cells, selected_in
from shardkit.dataset.sequences.documents import Documents, Locate
from shardkit.dataset.sequences.joined import shards_with
from shardkit.dataset.sequences.layout import SequenceLayout
from shardkit.dataset.sequences.methods import METHODS, Pieces
from shardkit.dataset.sequences.options import SequenceOptions
from shardkit.dataset.units import Epochs
from shardkit.dataset.view import View
from shardkit.errors import CorruptDataError, InputError
from shardkit.format.index import Tag
from shardkit.format.layout import Columns
from shardkit.format.samples import Sample
from shardkit.shards.counters import Counters

# Shards' lengths are kept for their other cells, up to this many documents, at 1 to 4 bytes each.
_MOST_KEPT_LENGTHS = 2**23


def sequences_of(view: View, options: SequenceOptions) -> View:
    if not view.is_stored:
        raise InputError("`sequences` packs stored samples, and these are made from others.")
    catalog, selection = shards_with(view, options.fields)
    documents = Documents(catalog, options.fields)
    return View(TokenRows(documents, selection, options, plan_cells(documents, selection, options)))


class TokenRows:
    """A row's key is its position. It has no tags, since its documents' may differ."""

    tag_names: Sequence[str] = ()
    keeps_neighbours = True
    lone_bytes = 0
    variant = ""

    def __init__(
        self,
        documents: Documents,
        selection: Positions | None,
        options: SequenceOptions,
        cells: Cells,
    ) -> None:
        self._documents, self._selection = documents, selection
        self._options, self._cells = options, cells
        self.catalog = documents.catalog
        dtypes = _common_types(options.fields, cells, self.catalog.store.url)
        self._locators = list(map(documents.locator, options.fields, dtypes, cells.types))
        self.layout = SequenceLayout(options, dtypes)
        self.starts = cells.row_starts[cells.shard_starts]
        self.raw_bytes = np.diff(self.starts) * self.layout.least_sample_bytes
        kept_shards = _MOST_KEPT_LENGTHS // int(cells.documents.max(initial=1))
        self._lengths = lru_cache(max(1, kept_shards))(self._read_lengths)
        self._pieces = lru_cache(1)(self._cut)
        self._read_ahead: tuple[range, SampleBuffer | None] = range(0), None

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenRows, (self._documents, self._selection, self._options, self._cells)

    def fingerprint(self, selection: bytes, shards: int | None) -> str:
        chosen = b"" if self._selection is None else self._selection.astype("<i8").tobytes()
        documents = self.catalog.fingerprint(chosen, shards).encode()
        return self.catalog.fingerprint(documents + self._options.stamp() + selection, shards)

    def block_sizes(self, shard: int, tolerant: bool) -> tuple[Positions, Positions]:
        first, stop = self._cells.shard_starts[shard : shard + 2]
        rows = np.diff(self._cells.row_starts[first : stop + 1])
        return rows, rows * self.layout.least_sample_bytes

    def keys(self, shard: int) -> Sequence[str]:
        return list(map(str, range(*self.starts[shard : shard + 2])))

    def tags(self, shard: int) -> dict[str, list[Tag]]:
        return {}

    def sample(self, position: int) -> Sample:
        held, buffer = self._read_ahead
        if buffer is None or position not in held:
            # Neighbouring rows share blocks, so a loop over the rows gets the rest of their cell.
            starts = self._cells.row_starts
            end_of_cell = starts[starts.searchsorted(position, side="right")]
            held = range(position, end_of_cell if held and position == held.stop else position + 1)
            with self.catalog.pool() as pool:
                buffer = self.fetch(np.array(held), FetchContext(pool), epoch=0).whole()
            self._read_ahead = held, buffer
        return buffer.take_out(position - held.start, position - held.start + 1).samples()[0]

    def fetch(self, positions: Positions, context: FetchContext, epoch: Epochs) -> PendingWindow:
        pieces = self._plan(positions, context)
        columns, fields = self.layout.outline(positions, pieces)
        wanted = wanted_blocks(self.catalog, pieces.documents, context)
        requests = block_requests(self.catalog, wanted, context)
        # Those whose index cannot be read, if the handler lets that pass, have no request.
        requested = np.zeros(len(pieces.rows), bool)
        for request in requests:
            for picks in request.blocks.values():
                requested[picks.slots] = True
        present = np.zeros(len(positions), bool)
        present[pieces.rows] = True
        present[pieces.rows[~requested]] = False
        places = pieces.rows * self._options.length + pieces.columns
        filler = _RowFiller(pieces, places, present, self._locators, fields, context.counters)
        fetches = [
            PendingFetch(int(pieces.rows[each.first_slot]), context.pool.submit(filler.fill, each))
            for each in sorted(requests, key=attrgetter("first_slot"))
        ]
        size = len(positions) * self.layout.least_sample_bytes
        buffer = SampleBuffer(self.layout, columns, present, positions, size)
        return PendingWindow(buffer, fetches, context)

    def _plan(self, positions: Positions, context: FetchContext) -> Pieces:
        """Return the rows' pieces, whose `rows` are places in `positions`, in that order."""
        slots = np.argsort(positions)
        ordered, starts = positions[slots], self._cells.row_starts

        def plan_shard(shard: int, part: slice) -> list[Pieces]:
            found = []
            for cell, own in split_sorted(ordered[part], starts):
                pieces = self._pieces(shard, cell).of_rows(ordered[part][own] - starts[cell])
                found.append(pieces._replace(rows=slots[part][own][pieces.rows]))
            return found

        parts = [Pieces(*np.empty((5, 0), np.int64))]
        tasks = [context.pool.submit(plan_shard, *e) for e in split_sorted(ordered, self.starts)]
        for task in tasks:
            with context.excusing():
                parts += task.result()
        pieces = Pieces(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(pieces.rows, kind="stable")
        return Pieces(*(each[order] for each in pieces))

    def _cut(self, shard: int, cell: int) -> Pieces:
        """Return all the pieces of a cell, with the positions of their documents."""
        start, stop = self._cells.documents[cell].tolist()
        lengths = self._lengths(shard)[start:stop].astype(np.int64)
        pieces = METHODS[self._options.method].cut(lengths, self._options.length)
        selected = selected_in(self._documents, self._selection, shard)
        if selected is None:
            return pieces._replace(documents=pieces.documents + start + self.catalog.starts[shard])
        return pieces._replace(documents=selected[pieces.documents + start])

    def _read_lengths(self, shard: int) -> NDArray[Any]:
        selected = selected_in(self._documents, self._selection, shard)
        return self._documents.lengths(shard, selected).counts


def _common_types(fields: Sequence[str], cells: Cells, url: str) -> list[np.dtype[Any]]:
    """Return, for each field, a type that holds all its stored ones."""
    for stored in map(np.dtype, sorted(cells.types[0])):
        if stored.kind not in "iu":
            raise InputError(f"{fields[0]!r} of {url} holds {stored.name}, expected integers.")
    tokens, *aligned = (np.result_type(bool, *types) for types in cells.types)
    return [tokens if tokens.kind in "iu" else np.dtype(np.int64), *aligned]


@dataclass(frozen=True, slots=True)
class _RowFiller:
    """Copies pieces from blocks into one window. A request's slots number the pieces."""

    pieces: Pieces
    places: Positions
    """Where each piece starts, counted in tokens through all the rows."""
    present: NDArray[np.bool_]
    locators: Sequence[Locate]
    fields: Columns
    counters: Counters

    def fill(self, request: BlockRequest) -> None:
        shard, wanted, _ = request

        def copy(number: int, raw: memoryview) -> None:
            with self.counters.timing("parse_seconds"):
                self._copy(raw, int(shard.blocks.samples[number]), *wanted[number])

        try:
            shard.read_blocks(range(min(wanted), max(wanted) + 1), copy, self.counters)
        except BaseException:
            for picks in wanted.values():
                self.present[self.pieces.rows[picks.slots]] = False
            raise

    def _copy(self, raw: memoryview, count: int, documents: Positions, numbers: Positions) -> None:
        for locate, field in zip(self.locators, self.fields, strict=True):
            width, target = field.itemsize, field.ravel().view(np.uint8).data
            source, starts, ends = locate(raw, count, documents)
            froms = ends - self.pieces.tails[numbers] * width
            if (froms < starts).any():
                raise CorruptDataError("an array is shorter than the index says")
            tos, sizes = self.places[numbers] * width, self.pieces.sizes[numbers] * width
            for to, from_, size in zip(tos.tolist(), froms.tolist(), sizes.tolist(), strict=True):
                target[to : to + size] = source[from_ : from_ + size]
