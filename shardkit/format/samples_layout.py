"""Reading the `samples` layout: from a block's tar members to its samples."""

import re
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import groupby, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import CorruptDataError
from shardkit.format import tar
from shardkit.format.index import well_formed
from shardkit.format.names import split_name, unescape_key
from shardkit.format.rows_schema import KEY
from shardkit.format.samples import Sample
from shardkit.units import KiB

SampleTuple = tuple[Any, ...]
"""A sample's key and fields, and last their names. It costs a third of what a dict does."""
Fields = Collection[str] | None
"""The fields that are wanted, or None for all."""

_LARGEST_SMALL_SAMPLE = 8 * KiB
_FEWEST_FOR_ARRAYS = 32
_DOT_IN_LAST_PART = re.compile(rb"\.[^/\0]*\0")
_KEY_BYTES = 100


class AlikeSamples(NamedTuple):
    """Where the fields lie in a block whose samples all have the same ones."""

    keys: list[str]
    names: tuple[str, ...]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    """By field, and then by sample."""


class SamplesLayout:
    """One column, which has a tuple for each sample."""

    least_sample_bytes = 0
    has_values = False
    form: Hashable = "samples"

    def __init__(self, fields: Fields = None) -> None:
        self.fields = fields

    def empty(self, count: int) -> list[NDArray[Any]]:
        return [np.empty(count, object)]

    def decode(self, raw: memoryview, count: int) -> list[NDArray[Any]]:
        return [np.fromiter(decode_tuples(raw, count, self.fields), object, count)]

    def samples(self, columns: list[NDArray[Any]]) -> list[Sample]:
        return as_dicts(columns[0].tolist())

    def batch(self, columns: list[NDArray[Any]]) -> dict[str, Any] | None:
        *values, names = zip(*columns[0].tolist(), strict=False)
        # Samples of unequal length leave values of the longer ones in the place of their names.
        if type(names[0]) is not tuple or names.count(names[0]) < len(names):
            return None
        return dict(zip(names[0], map(list, values), strict=True))

    def keep(self, raw: memoryview, count: int) -> tuple[Callable[[int], Sample], int]:
        with well_formed():
            alike = _are_small(raw, count) and find_alike(raw, count, self.fields)
        if alike:
            data, (keys, names, starts, stops) = raw.tobytes(), alike

            def decode_one(at: int) -> Sample:
                spans = zip(starts[:, at].tolist(), stops[:, at].tolist(), strict=True)
                return dict(zip(names, [keys[at], *(data[a:b] for a, b in spans)], strict=True))

            return decode_one, len(raw) + count * _KEY_BYTES
        tuples = decode_tuples(raw, count, self.fields)
        return lambda at: as_dicts([tuples[at]])[0], len(raw)


def as_dicts(tuples: Sequence[SampleTuple]) -> list[Sample]:
    return [dict(zip(each[-1], each)) for each in tuples]  # noqa: B905  The keyword is slow.


def decode_samples(raw: memoryview, count: int) -> list[Sample]:
    """Return a block's samples. They share no memory with `raw`, which can be used again."""
    return as_dicts(decode_tuples(raw, count))


def decode_tuples(raw: memoryview, count: int, fields: Fields = None) -> list[SampleTuple]:
    with well_formed():
        alike = _are_small(raw, count) and find_alike(raw, count, fields)
        tuples = cut_alike(raw, alike) if alike else group_any(raw, count, fields)
    if len(tuples) != count:
        raise CorruptDataError(f"it holds {len(tuples):,} samples, expected {count:,}")
    return tuples


def group_any(raw: memoryview, count: int, fields: Fields = None) -> list[SampleTuple]:
    found = zip(*tar.members(raw, count), strict=True)
    members = ((*split_name(name), start, stop) for name, start, stop in found)
    tuples = []
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # One tuple of names, not one a sample.
    for stem, own in groupby(members, lambda member: member[0]):
        wanted = [member for member in own if fields is None or member[1] in fields]
        names = (KEY, *(field for _, field, _, _ in wanted))
        values = (raw[start:stop].tobytes() for _, _, start, stop in wanted)
        tuples.append((unescape_key(stem), *values, shared.setdefault(names, names)))
    return tuples


def find_alike(raw: memoryview, count: int, fields: Fields = None) -> AlikeSamples | None:
    """Locate many small samples a field at a time, or return None unless they are alike."""
    found = tar.member_arrays(raw)
    if found is None or len(found[0]) % count:
        return None
    names, starts, stops = found
    width = len(names) // count
    suffixes = [name[name.find(b".", name.rfind(b"/") + 1) :] + b"\0" for name in names[:width]]
    # All the names of one field in one string, so that no Python loop looks at any of them.
    columns = [b"\0".join(names[n::width]) + b"\0" for n in range(width)]
    stems = columns[0].replace(suffixes[0], b"\0")
    if columns != [stems.replace(b"\0", suffix) for suffix in suffixes]:
        return None
    if not all(s.startswith(b".") for s in suffixes) or _DOT_IN_LAST_PART.search(stems):
        return None
    keys = stems[:-1].decode().split("\0")
    every = [suffix[1:-1].decode() for suffix in suffixes]
    wanted = [n for n, field in enumerate(every) if fields is None or field in fields]
    return AlikeSamples(
        list(map(unescape_key, keys)) if b"%" in stems else keys,
        (KEY, *(every[n] for n in wanted)),
        starts.reshape(count, width).T[wanted],
        stops.reshape(count, width).T[wanted],
    )


def cut_alike(raw: memoryview, alike: AlikeSamples) -> list[SampleTuple]:
    data = raw.tobytes()  # Slicing bytes is twice as fast as slicing a view and copying that.
    spans = zip(alike.starts.tolist(), alike.stops.tolist(), strict=True)
    columns = [[data[a:b] for a, b in zip(starts, stops, strict=True)] for starts, stops in spans]
    return list(zip(alike.keys, *columns, repeat(alike.names)))


def _are_small(raw: memoryview, count: int) -> bool:
    return count >= _FEWEST_FOR_ARRAYS and len(raw) < count * _LARGEST_SMALL_SAMPLE
