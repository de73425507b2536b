"""Rows as a window holds them, and as a model takes them.

A window holds tokens in their stored type, and a bit for each that says whether a piece starts
there. The three int64 arrays of a row, up to twelve times as large, are made as it is handed out.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from shardkit.dataset.positions import Positions
from shardkit.dataset.sequences.methods import Pieces
from shardkit.dataset.sequences.options import POSITION_IDS, SEGMENT_IDS, SequenceOptions
from shardkit.errors import InputError
from shardkit.format.layout import Columns
from shardkit.format.samples import Sample

# Of int64 arrays that stay in the processor's cache while single rows are copied from them.
_TOKENS_AT_ONCE = 2**14


class SequenceLayout:
    """Its columns: the rows' positions, their counts of tokens, their bits, and then each field."""

    has_values = True

    def __init__(self, options: SequenceOptions, dtypes: Sequence[np.dtype[Any]]) -> None:
        self._options = options
        self._dtypes = dtypes
        # Tokens of any narrower type join without loss, and come out as int64.
        tokens, *aligned = dtypes
        shape = options.length, tuple(options.fields), options.pad_id
        self.form: Hashable = shape, tokens == np.uint64, *aligned
        self._counting = np.arange(options.length)
        self.least_sample_bytes = sum(column.nbytes for column in self._empty(1))

    def _empty(self, count: int) -> Columns:
        length = self._options.length
        return [
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
            np.zeros((count, -(-length // 8)), np.uint8),
            *(np.zeros((count, length), dtype) for dtype in self._dtypes),
        ]

    def outline(self, positions: Positions, pieces: Pieces) -> tuple[Columns, Columns]:
        """Return rows that lack only their values, and the columns that are to take those."""
        columns = self._empty(len(positions))
        keys, filled, bits, *fields = columns
        keys[:] = positions
        np.add.at(filled, pieces.rows, pieces.sizes)
        padded = np.flatnonzero(filled < self._options.length)
        rows = np.concatenate([pieces.rows, padded])
        byte, bit = np.divmod(np.concatenate([pieces.columns, filled[padded]]), 8)
        np.add.at(bits.ravel(), rows * bits.shape[1] + byte, (128 >> bit).astype(np.uint8))
        return columns, fields

    def samples(self, columns: Columns) -> list[Sample]:
        step, samples = -(-_TOKENS_AT_ONCE // self._options.length), []
        for start in range(0, len(columns[0]), step):
            batch = self.batch([column[start : start + step] for column in columns])
            for at, key in enumerate(batch.pop("__key__")):
                arrays = {name: rows[at].copy() for name, rows in batch.items()}
                samples.append({"__key__": key, **arrays})
        return samples

    def batch(self, columns: Columns) -> dict[str, Any]:
        keys, filled, bits, stored, *aligned = columns
        length, (field, *others) = self._options.length, self._options.fields
        tokens = stored.astype(np.int64)
        if stored.dtype == np.uint64 and tokens.min(initial=0) < 0:
            raise InputError(f"{field!r} has the token {stored.max()}, which int64 cannot hold.")
        # Padding counts as a row's last piece, and is cleared afterwards.
        starts = np.unpackbits(bits, axis=1, count=length).view(bool).ravel().nonzero()[0]
        sizes = np.concatenate([starts[1:], [tokens.size]]) - starts
        offsets = starts % length
        numbers = np.arange(1, len(starts) + 1) - starts.searchsorted(starts - offsets)
        segment_ids = numbers.repeat(sizes).reshape(tokens.shape)
        position_ids = offsets.repeat(sizes).reshape(tokens.shape)
        np.subtract(self._counting, position_ids, out=position_ids)
        for row, end in enumerate(filled.tolist()):
            if end < length:
                tokens[row, end:] = self._options.pad_id
                position_ids[row, end:] = segment_ids[row, end:] = 0
        return {
            "__key__": list(map(str, keys.tolist())),
            field: tokens,
            POSITION_IDS: position_ids,
            SEGMENT_IDS: segment_ids,
            **{name: values.copy() for name, values in zip(others, aligned, strict=True)},
        }
