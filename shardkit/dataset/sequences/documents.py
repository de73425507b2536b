"""All that sequences know of stored samples: their lengths in the index, and their arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.positions import Positions
from shardkit.dataset.units import StoredSamples
from shardkit.errors import CorruptDataError, InputError
from shardkit.format import tar
from shardkit.format.foreign_tar import find_samples
from shardkit.format.lengths import (
    NO_ARRAY,
    flat_array,
    is_npy,
    no_arrays,
    number_lists,
    table_members,
)
from shardkit.format.manifest import ROWS_LAYOUT
from shardkit.format.names import split_name
from shardkit.format.rows_schema import Schema
from shardkit.shards.catalog import Catalog

Types = tuple[frozenset[str], ...]
"""For each field, the types in which it is stored."""


class Tokens(NamedTuple):
    """How many tokens some documents, or some blocks, have."""

    types: Types
    counts: NDArray[np.signedinteger[Any]]


class Located(NamedTuple):
    """One field of some documents: their values' bytes, and where each document's begin and end."""

    data: memoryview
    starts: Positions
    ends: Positions


Locate = Callable[[memoryview, int, Positions], Located]
"""Takes a block's tar, its number of samples, and which of them are wanted."""


class Documents:
    def __init__(self, catalog: Catalog, fields: Sequence[str]) -> None:
        """`fields` starts with that of the tokens. The others must have the same lengths."""
        self.catalog = catalog
        self._fields = fields
        manifest = catalog.manifest
        self._is_table = manifest.layout == ROWS_LAYOUT
        self._lists = number_lists(Schema.from_json(manifest.schema)) if self._is_table else {}
        usable = list(self._lists) if self._is_table else list(filter(is_npy, manifest.fields))
        for field in fields:
            if field not in usable:
                kind = "column of lists of numbers" if self._is_table else "`.npy` field"
                advice = (
                    f"It has {', '.join(map(repr, usable))}. Name the tokens with field=."
                    if usable
                    else "It has none. Make `tokens.npy` with shardkit.pack(ds, dest, fn=...)."
                )
                raise InputError(f"{catalog.store.url} has no {kind} named {field!r}. {advice}")

    def block_starts(self, shard: int) -> Positions:
        """Return the position of each block's first document, and then of the next shard's."""
        starts: Positions = self.catalog.open(shard).blocks.starts + self.catalog.starts[shard]
        return starts

    def totals(self, shard: int) -> Tokens | None:
        """Return the tokens of each block, or None where `lengths` has a fault to report."""
        stored = self.catalog.open(shard).totals()
        found = [stored[field] for field in self._fields if field in stored]
        if len(found) < len(self._fields):
            return None
        if any((each.counts != found[0].counts).any() for each in found[1:]):
            return None
        return Tokens(tuple(each.types for each in found), found[0].counts)

    def lengths(self, shard: int, selected: Positions | None) -> Tokens:
        """Return the tokens of a shard's documents, or of those at the `selected` positions."""
        first, stop = self.catalog.starts[shard : shard + 2].tolist()
        stored = self.catalog.open(shard).lengths()
        found = [stored.get(field) or no_arrays(stop - first) for field in self._fields]
        chosen = slice(None) if selected is None else selected - first
        tokens = found[0].counts[chosen]
        for field, each in zip(self._fields, found, strict=True):
            counts = each.counts[chosen]
            for at in np.flatnonzero((counts == NO_ARRAY) | (counts != tokens))[:1].tolist():
                position = first + at if selected is None else int(selected[at])
                raise self._unusable(position, field, int(counts[at]), int(tokens[at]))
        return Tokens(tuple(each.types for each in found), tokens)

    def locator(self, field: str, dtype: np.dtype[Any], stored: frozenset[str]) -> Locate:
        """Return what finds a field's values as `dtype`, given all the types that it has."""
        if self._is_table:
            return partial(_in_column, field, self._lists[field][0], dtype)
        is_indexed = any(entry.tar for entry in self.catalog.manifest.shards)
        find = _in_any_tar if is_indexed else _in_own_tar
        return partial(_in_files, find, field, None if stored == {dtype.str} else dtype)

    def _unusable(self, position: int, field: str, count: int, tokens: int) -> InputError:
        """Look at the sample itself, since the index does not say why it has no length."""
        sample, url = StoredSamples(self.catalog).sample(position), self.catalog.store.url
        subject = f"Sample {sample['__key__']!r} of {url}"
        if count != NO_ARRAY:
            return InputError(
                f"{subject} has {tokens:,} values in {self._fields[0]!r} and {count:,} in "
                f"{field!r}. An aligned field needs one for each token."
            )
        if field not in sample:
            return InputError(f"{subject} has no {field!r}. Leave such samples out with `subset`.")
        if not self._is_table and flat_array(sample[field]) is None:
            return InputError(
                f"{subject} has something other than a 1-D array of numbers in {field!r}. "
                "Flatten it with shardkit.pack(ds, dest, fn=...)."
            )
        return InputError(
            f"{url} has shards from an earlier shardkit, whose index lacks the lengths of "
            f"{field!r}. Add them with `shardkit pack {url} NEW`."
        )


def _in_files(
    find: Callable[[str, memoryview, int, Positions], Located],
    field: str,
    convert_to: np.dtype[Any] | None,
    raw: memoryview,
    count: int,
    wanted: Positions,
) -> Located:
    files = find(field, raw, count, wanted)
    # An array ends with its file and the index has its length, so no header need be read.
    return files if convert_to is None else _converted(files, convert_to)


def _in_own_tar(field: str, raw: memoryview, count: int, wanted: Positions) -> Located:
    names, starts, ends = tar.members(raw, count)
    members = wanted if len(names) == count else _members_of(field, names, count, wanted)
    return Located(raw, np.array(starts)[members], np.array(ends)[members])


def _in_any_tar(field: str, raw: memoryview, count: int, wanted: Positions) -> Located:
    samples = find_samples(raw, count)
    return Located(raw, *np.array([samples[at][1][field] for at in wanted.tolist()]).T)


def _members_of(field: str, names: Sequence[str], count: int, wanted: Positions) -> Positions:
    stems, fields = zip(*map(split_name, names), strict=True)
    members = np.array([at for at, name in enumerate(fields) if name == field])
    if len(members) < count:  # A view has left out the samples that lack the field.
        numbers = {stem: number for number, stem in enumerate(dict.fromkeys(stems))}
        wanted = np.searchsorted([numbers[stems[at]] for at in members.tolist()], wanted)
    return members[wanted]


def _converted(files: Located, dtype: np.dtype[Any]) -> Located:
    _, firsts, repeats = np.unique(files.starts, return_index=True, return_inverse=True)
    bounds = zip(files.starts[firsts].tolist(), files.ends[firsts].tolist(), strict=True)
    arrays = [array for a, b in bounds if (array := flat_array(files.data[a:b])) is not None]
    if len(arrays) != len(firsts):
        raise CorruptDataError("it lacks an array that the index lists")
    return _joined(np.concatenate(arrays, dtype=dtype, casting="unsafe"), arrays, repeats)


def _in_column(
    field: str, member: str, dtype: np.dtype[Any], raw: memoryview, _: int, wanted: Positions
) -> Located:
    rows, repeats = np.unique(wanted, return_inverse=True)
    column = msgpack.unpackb(table_members(raw)[member])
    lists = [column[row] for row in rows.tolist()]
    try:
        # NumPy refuses None as an integer, but would take it as False or NaN.
        if dtype.kind not in "iu" and any(None in each for each in lists):
            raise TypeError
        values = np.fromiter(chain.from_iterable(lists), dtype)
    except TypeError:
        raise InputError(f"a list in the column {field!r} holds a null.") from None
    return _joined(values, lists, repeats)


def _joined(values: NDArray[Any], parts: Sequence[Any], repeats: Positions) -> Located:
    borders = np.cumsum([0, *map(len, parts)]) * values.itemsize
    return Located(values.view(np.uint8).data, borders[repeats], borders[repeats + 1])
