"""Shuffle converted rows in a bounded buffer, and cut them into blocks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shardkit.format.rows_arrays import Array
from shardkit.shuffling import permutation
from shardkit.units import MiB

SHUFFLE_BUFFER_BYTES = 128 * MiB
SIZE = "size"


@dataclass(frozen=True, slots=True)
class RowArrays:
    """Arrays of NumPy or pyarrow with one entry a row. `SIZE` has the rows' bytes in a block."""

    arrays: dict[str, Any]

    def __len__(self) -> int:
        return len(self.arrays[SIZE])

    @property
    def size(self) -> int:
        return int(self.arrays[SIZE].sum())

    def slice(self, start: int, stop: int) -> Self:
        return type(self)({name: array[start:stop] for name, array in self.arrays.items()})

    def take(self, rows: Array) -> Self:
        return type(self)({name: _take(array, rows) for name, array in self.arrays.items()})


def blocks(pieces: Iterable[RowArrays], block_bytes: int, seed: str | None) -> Iterator[RowArrays]:
    """Shuffle a full buffer and hand out half, so that the rest mixes with what comes next."""
    limit = max(SHUFFLE_BUFFER_BYTES if seed else 0, 4 * block_bytes)
    buffer: list[RowArrays] = []
    held = rounds = 0
    for piece in pieces:
        buffer.append(piece)
        held += piece.size
        if held > limit:
            leaving, ends, staying = _split(buffer, block_bytes, seed and f"{seed}/{rounds}", False)
            buffer, held, rounds = [staying], staying.size, rounds + 1
            yield from map(leaving.slice, [0, *ends], ends)
    if held:
        leaving, ends, _ = _split(buffer, block_bytes, seed and f"{seed}/{rounds}", True)
        yield from map(leaving.slice, [0, *ends], ends)


def _split(
    buffer: Sequence[RowArrays], block_bytes: int, seed: str | None, last: bool
) -> tuple[RowArrays, list[int], RowArrays]:
    """Empty the buffer into the rows that leave, the ends of their blocks, and those that stay."""
    sizes = np.concatenate([rows.arrays[SIZE] for rows in buffer])
    order = permutation(len(sizes), seed) if seed else np.arange(len(sizes))
    ends = _block_ends(sizes[order], block_bytes)
    if not last:
        ends = ends[: max(1, len(ends) // 2 if seed else len(ends) - 1)]
    leaving, staying = RowArrays({}), RowArrays({})
    for name in list(buffer[0].arrays):  # One array at a time, so that few exist twice.
        parts = [rows.arrays.pop(name) for rows in buffer]
        joined = (np.concatenate if isinstance(parts[0], np.ndarray) else pa.concat_arrays)(parts)
        del parts
        leaving.arrays[name] = _take(joined, order[: ends[-1]])
        staying.arrays[name] = _take(joined, order[ends[-1] :])
    return leaving, ends, staying


def _block_ends(sizes: Array, block_bytes: int) -> list[int]:
    before = np.concatenate([[0], np.cumsum(sizes)])
    ends = [0]
    while (start := ends[-1]) < len(sizes):
        fitting = int(np.searchsorted(before, before[start] + block_bytes, "right")) - 1
        ends.append(max(fitting, start + 1))
    return ends[1:]


def _take(array: Any, rows: Array) -> Any:
    return array.take(rows, axis=0) if isinstance(array, np.ndarray) else array.take(rows)
