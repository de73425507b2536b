"""How many rows there are, and which documents each run of them is made of.

A *cell* is a run of one shard's blocks whose documents are packed among themselves. So the rows
depend on no seed, and a reader needs one cell at a time.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardkit.dataset.positions import Positions
from shardkit.dataset.sequences.documents import Documents, Types
from shardkit.dataset.sequences.methods import CONCAT, METHODS, cell_borders
from shardkit.dataset.sequences.options import SequenceOptions


@dataclass(frozen=True, slots=True, eq=False)
class Cells:
    """Those that hold any token. Each array of starts ends with the total."""

    types: Types
    shard_starts: Positions
    """Each shard's first cell."""
    row_starts: Positions
    """Each cell's first row."""
    documents: Positions
    """Two columns: where each cell's documents start and stop, among its shard's selected ones."""


class _ShardCells(NamedTuple):
    types: Types
    table: Positions
    """For each cell: where its documents start and stop, and its number of rows."""


def selected_in(documents: Documents, selection: Positions | None, shard: int) -> Positions | None:
    """Return a shard's part of a sorted selection."""
    if selection is None:
        return None
    start, stop = selection.searchsorted(documents.catalog.starts[shard : shard + 2])
    return selection[start:stop]


def plan_cells(
    documents: Documents, selection: Positions | None, options: SequenceOptions
) -> Cells:
    """Read the index of each shard that holds a selected document. `selection` is sorted."""
    nothing = _ShardCells((frozenset(),) * len(options.fields), np.empty((0, 3), np.int64))

    def plan(shard: int) -> _ShardCells:
        selected = selected_in(documents, selection, shard)
        if selected is not None and not len(selected):
            return nothing
        from_totals = selected is None and options.method == CONCAT
        quick = _from_totals(documents, shard, options.length) if from_totals else None
        return quick or _from_lengths(documents, shard, selected, options)

    with documents.catalog.pool() as pool:
        types, tables = zip(nothing, *pool.map(plan, range(len(documents.catalog))), strict=True)
    table = np.concatenate(tables)
    return Cells(
        types=tuple(frozenset().union(*field) for field in zip(*set(types), strict=True)),
        shard_starts=np.cumsum(list(map(len, tables))),
        row_starts=np.concatenate([[0], table[:, 2].cumsum()]),
        documents=table[:, :2].copy(),
    )


def _from_totals(documents: Documents, shard: int, length: int) -> _ShardCells | None:
    if (totals := documents.totals(shard)) is None:
        return None
    borders, starts = cell_borders(totals.counts, length), documents.block_starts(shard)
    tokens = np.add.reduceat(totals.counts, borders[:-1], dtype=np.int64)
    return _ShardCells(totals.types, _table(starts[borders] - starts[0], -(-tokens // length)))


def _from_lengths(
    documents: Documents, shard: int, selected: Positions | None, options: SequenceOptions
) -> _ShardCells:
    types, counts = documents.lengths(shard, selected)
    lengths, starts = counts.astype(np.int64), documents.block_starts(shard)
    starts = starts - starts[0] if selected is None else selected.searchsorted(starts)
    block_tokens = np.diff(np.concatenate([[0], lengths.cumsum()])[starts])
    borders = starts[cell_borders(block_tokens, options.length)]
    count_rows = METHODS[options.method].count_rows
    rows = [count_rows(lengths[a:b], options.length) for a, b in pairwise(borders.tolist())]
    return _ShardCells(types, _table(borders, np.array(rows)))


def _table(borders: Positions, rows: Positions) -> Positions:
    table: Positions = np.array([borders[:-1], borders[1:], rows]).T[rows > 0]
    return table
