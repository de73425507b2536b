"""Where each token of some documents goes in rows of one length. There is no I/O here.

Checkpoints count these rows, so no result of this module may ever change.

    documents   aaaaaaaaaa bbb cccccc dd
    concat      | aaaaaaaa | aabbbccc | cccdd... |
    best_fit    | aaaaaaaa | aacccccc | bbbdd... |
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]

_LEAST_CELL_TOKENS = 2**22
_LEAST_CELL_ROWS = 64


class Pieces(NamedTuple):
    """Unbroken parts of documents, row by row and from left to right."""

    documents: Numbers
    tails: Numbers
    """The tokens from each piece's first to the end of its document."""
    sizes: Numbers
    rows: Numbers
    columns: Numbers

    def of_rows(self, rows: Numbers) -> "Pieces":
        """Return the pieces of these rows, which are numbered anew by their place in `rows`."""
        firsts = self.rows.searchsorted(rows)
        owners, ranks = _expand(self.rows.searchsorted(rows, side="right") - firsts)
        return Pieces(*(each[firsts[owners] + ranks] for each in self))._replace(rows=owners)


class Method(NamedTuple):
    """Its functions take the documents' lengths and that of a row."""

    count_rows: Callable[[Numbers, int], int]
    cut: Callable[[Numbers, int], Pieces]


def cell_borders(block_tokens: Numbers, length: int) -> list[int]:
    """Return the first block of each of a shard's cells, and then the number of blocks."""
    least = max(_LEAST_CELL_TOKENS, _LEAST_CELL_ROWS * length)
    before = [0, *block_tokens.cumsum().tolist()]
    borders = [0]
    while borders[-1] < len(block_tokens):
        borders.append(bisect_left(before, before[borders[-1]] + least, hi=len(block_tokens)))
    return borders


def _count_concat(lengths: Numbers, length: int) -> int:
    return -(-int(lengths.sum()) // length)


def _concat(lengths: Numbers, length: int) -> Pieces:
    ends = lengths.cumsum()
    documents, starts, sizes = _split(ends - lengths, ends, length)
    return Pieces(documents, ends[documents] - starts, sizes, *np.divmod(starts, length))


def _count_best_fit(lengths: Numbers, length: int) -> int:
    whole_rows, rests = np.divmod(lengths, length)
    rows = _fit_decreasing(np.sort(rests[rests > 0])[::-1], length)
    return int(whole_rows.sum() + rows.max(initial=-1)) + 1


def _best_fit(lengths: Numbers, length: int) -> Pieces:
    documents, starts, sizes = _split(np.zeros_like(lengths), lengths, length)
    by_size = np.argsort(-sizes, kind="stable")
    bins = np.empty_like(sizes)
    bins[by_size] = _fit_decreasing(sizes[by_size], length)
    # Rows, and the pieces in a row, follow the stored order as far as they can.
    rows = np.unique(bins, return_index=True)[1].argsort().argsort()[bins]
    order = np.argsort(rows, kind="stable")
    documents, starts, sizes, rows = documents[order], starts[order], sizes[order], rows[order]
    before = sizes.cumsum() - sizes
    columns = before - before[rows.searchsorted(rows)]
    return Pieces(documents, lengths[documents] - starts, sizes, rows, columns)


def _fit_decreasing(sizes: Numbers, length: int) -> Numbers:
    """Return the bin of each size, largest first: the fullest with room, and of those the last."""
    rooms: list[int] = []  # Sorted, and each once.
    bins_with_room: dict[int, list[int]] = defaultdict(list)
    bins, opened = [], 0
    for size in sizes.tolist():
        at = bisect_left(rooms, size)
        if at == len(rooms):
            room, chosen, opened = length, opened, opened + 1
        else:
            room = rooms[at]
            chosen = bins_with_room[room].pop()
            if not bins_with_room[room]:
                del rooms[at]
        bins.append(chosen)
        if room := room - size:
            if not bins_with_room[room]:
                insort(rooms, room)
            bins_with_room[room].append(chosen)
    return np.array(bins, np.int64)


def _split(starts: Numbers, ends: Numbers, length: int) -> tuple[Numbers, Numbers, Numbers]:
    """Cut intervals at each multiple of `length`. Return each part's interval, start and size."""
    firsts = starts // length
    owners, ranks = _expand(np.where(ends > starts, -(-ends // length) - firsts, 0))
    borders = (firsts[owners] + ranks) * length
    begins = np.maximum(starts[owners], borders)
    return owners, begins, np.minimum(ends[owners], borders + length) - begins


def _expand(counts: Numbers) -> tuple[Numbers, Numbers]:
    """Return `[0, 0, 2, 2, 2]` and `[0, 1, 0, 1, 2]` for `[2, 0, 3]`."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


CONCAT = "concat"
METHODS = {CONCAT: Method(_count_concat, _concat), "best_fit": Method(_count_best_fit, _best_fit)}
