"""Reading the `samples` layout: from a block's tar members to its samples."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import CorruptDataError
from shardkit.format import tar
from shardkit.format.names import split_name, unescape_key
from shardkit.format.rows_schema import KEY
from shardkit.format.samples import Sample
from shardkit.format.small_samples import (
    SPANS,
    AlikeSamples,
    Numbers,
    cut_columns,
    cut_one,
    find_alike,
    pack_block,
)
from shardkit.units import KiB

SampleTuple = tuple[Any, ...]
"""A sample's key and fields, and last their names. It costs a third of what a dict does."""
Fields = Collection[str] | None
"""The fields that are wanted, or None for all."""

_LARGEST_SMALL_SAMPLE = 8 * KiB
_FEWEST_FOR_ARRAYS = 32
_PACKING_BYTES = 256
"""About what a packed sample's spans and padding take."""


class SamplesLayout:
    """Two columns: a sample's `PackedBlock` and its spans there, or else its tuple and zeros."""

    least_sample_bytes = 0
    has_values = False
    form: Hashable = "samples"

    def __init__(self, fields: Fields = None) -> None:
        self.fields = fields

    def empty(self, count: int) -> list[NDArray[Any]]:
        return [np.empty(count, object), np.zeros(count, SPANS)]

    def blank(self, count: int) -> list[NDArray[Any]]:
        return self.empty(count)

    def overlay(
        self, columns: list[NDArray[Any]], slots: NDArray[Any], _: Any, given: list[NDArray[Any]]
    ) -> None:
        merged = map(_overlaid, columns[0][slots].tolist(), as_tuples(given))
        columns[0][slots] = np.fromiter(merged, object, len(slots))

    def decode(
        self, raw: memoryview, count: int, chosen: Numbers | None = None
    ) -> list[NDArray[Any]]:
        if alike := _small_and_alike(raw, count, self.fields):
            block, spans = pack_block(raw, alike, chosen)
            blocks = np.empty(len(spans), object)
            blocks.fill(block)
            return [blocks, spans]
        columns = self._of_tuples(decode_tuples(raw, count, self.fields))
        return columns if chosen is None else [column[chosen] for column in columns]

    def pick(self, columns: list[NDArray[Any]], chosen: Numbers) -> list[NDArray[Any]]:
        return self._of_tuples(as_tuples([column[chosen] for column in columns]))

    def samples(self, columns: list[NDArray[Any]]) -> list[Sample]:
        return as_dicts(as_tuples(columns))

    def batch(self, columns: list[NDArray[Any]]) -> dict[str, Any] | None:
        if _are_packed_alike(items := columns[0].tolist()):
            return dict(zip(items[0].names, cut_columns(items, columns[1]), strict=True))
        *values, names = zip(*as_tuples(columns), strict=False)
        # Samples of unequal length leave values of the longer ones in the place of their names.
        if type(names[0]) is not tuple or names.count(names[0]) < len(names):
            return None
        return dict(zip(names[0], map(list, values), strict=True))

    def keep(self, raw: memoryview, count: int) -> tuple[Callable[[int], Sample], int]:
        if alike := _small_and_alike(raw, count, self.fields):
            block, spans = pack_block(raw, alike)
            size = int(alike.sizes.sum()) + count * _PACKING_BYTES
            return lambda at: as_dict(cut_one(block, spans[at])), size
        tuples = decode_tuples(raw, count, self.fields)
        return lambda at: as_dict(tuples[at]), len(raw)

    def _of_tuples(self, tuples: Sequence[SampleTuple]) -> list[NDArray[Any]]:
        return [np.fromiter(tuples, object, len(tuples)), np.zeros(len(tuples), SPANS)]


def as_tuples(columns: list[NDArray[Any]]) -> list[SampleTuple]:
    items, spans = columns[0].tolist(), columns[1]
    if _are_packed_alike(items):
        return list(zip(*cut_columns(items, spans), repeat(items[0].names)))
    return [
        each if type(each) is tuple else cut_one(each, spans[n]) for n, each in enumerate(items)
    ]


def _overlaid(old: SampleTuple | None, new: SampleTuple) -> SampleTuple:
    if old is None:
        return new
    pick, names = _merging(old[-1], new[-1])
    return pick((*old, *new, names))


@lru_cache(maxsize=1024)
def _merging(
    old: tuple[str, ...], new: tuple[str, ...]
) -> tuple[Callable[[SampleTuple], SampleTuple], tuple[str, ...]]:
    """Return what picks a merged sample from the two and its names, and those names."""
    places = {name: at for at, name in enumerate(old)}
    places |= {name: at for at, name in enumerate(new, len(old) + 1)}
    return itemgetter(*places.values(), -1), tuple(places)


def as_dict(sample: SampleTuple) -> Sample:
    return dict(zip(sample[-1], sample, strict=False))


def as_dicts(tuples: Sequence[SampleTuple]) -> list[Sample]:
    return [dict(zip(each[-1], each)) for each in tuples]  # noqa: B905  The keyword is slow.


def decode_samples(raw: memoryview, count: int) -> list[Sample]:
    """Return a block's samples. They share no memory with `raw`, which can be used again."""
    layout = SamplesLayout()
    return layout.samples(layout.decode(raw, count))


def decode_tuples(raw: memoryview, count: int, fields: Fields = None) -> list[SampleTuple]:
    """Group the members of any block, one by one."""
    tuples = []
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # One tuple of names, not one a sample.
    with _well_formed():
        found = zip(*tar.members(raw, count), strict=True)
        members = ((*split_name(name), start, stop) for name, start, stop in found)
        for stem, own in groupby(members, lambda member: member[0]):
            wanted = [member for member in own if fields is None or member[1] in fields]
            names = (KEY, *(field for _, field, _, _ in wanted))
            values = (raw[start:stop].tobytes() for _, _, start, stop in wanted)
            tuples.append((unescape_key(stem), *values, shared.setdefault(names, names)))
    if len(tuples) != count:
        raise CorruptDataError(f"it holds {len(tuples):,} samples, expected {count:,}")
    return tuples


def _small_and_alike(raw: memoryview, count: int, fields: Fields) -> AlikeSamples | None:
    if count < _FEWEST_FOR_ARRAYS or len(raw) >= count * _LARGEST_SMALL_SAMPLE:
        return None
    with _well_formed():
        return find_alike(raw, count, fields)


def _are_packed_alike(items: list[Any]) -> bool:
    try:
        names = [each.names for each in items]
    except AttributeError:
        return False
    return bool(names) and names.count(names[0]) == len(names)


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise CorruptDataError(f"a tar header is malformed ({error})") from None
