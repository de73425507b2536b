"""The `rows` layout: one tar sample holds a block of a table's rows, a member for each field.

    rows-17.key.npy | rows-17.c0.npy | rows-17.c0.null.npy | rows-17.c1.mp | rows-17.c2.e3.npy

Members are numbered because a column's name can be anything. The schema has the names.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import msgpack
import numpy as np

from shardkit.errors import CorruptDataError
from shardkit.format import tar
from shardkit.format.block import RawBlock
from shardkit.format.index import Keys, Tag
from shardkit.format.rows_arrays import Array, narrowed, to_npy, to_planes
from shardkit.format.rows_records import RecordType
from shardkit.format.rows_schema import FLOATS, KEY, NULL, Field, Schema
from shardkit.format.rows_values import restore_all, restorer
from shardkit.format.samples import Sample

# The most that a member takes beyond its values.
_MEMBER_OVERHEAD_BYTES = 2 * tar.RECORD + 128
# In a shorter block, planes save too little to be worth another form of member.
_FEWEST_ROWS_FOR_PLANES = 1024
_OBJECT_BYTES = 64
# Python's own numbers have these types, so only the others need NumPy's scalars to keep theirs.
_NATIVE = ("bool", "int64", "float64")


class Numbers(NamedTuple):
    """A numeric field. Its null values are zero, except that a reader's floats are NaN."""

    values: Array
    null: Array | None = None


def room_for_rows(schema: Schema, block_bytes: int) -> int:
    """Return how many bytes of values fit in a block, beside its members' headers."""
    fields = schema.fields
    members = 1 + len(fields) + sum(field.nulls and field.numeric for field in fields)
    # A table with a thousand fields would fill a block with their headers alone.
    return max(block_bytes - members * _MEMBER_OVERHEAD_BYTES, block_bytes // 2)


def encode_rows(
    number: int,
    keys: Keys,
    fields: Sequence[Numbers | bytes],
    tags: Mapping[str, Sequence[Tag]],
    *,
    compressed: bool,
) -> RawBlock:
    """Lay out a block that `number` tells from all others. Bytes are a msgpack array."""
    if isinstance(keys, np.ndarray):
        members = {"key.npy": to_npy(narrowed(keys))}
    else:
        members = {"key.mp": msgpack.packb(keys)}
    planes = compressed and len(keys) >= _FEWEST_ROWS_FOR_PLANES
    for n, field in enumerate(fields):
        if isinstance(field, bytes):
            members[f"c{n}.mp"] = field
        else:
            members |= {f"c{n}.{end}": to_npy(array) for end, array in _arrays(field, planes)}
    names = [f"rows-{number}.{name}" for name in members]
    return RawBlock(tar.join(names, list(members.values())), keys, tags)


def storable(field: Field, found: Numbers | list[Any], compressed: bool) -> Numbers | bytes:
    """Return a field that was read in the form that `encode_rows` takes."""
    if isinstance(found, list):
        return bytes(msgpack.packb(found))
    values, null = found
    values = values if null is None else np.where(null, values.dtype.type(0), values)
    return Numbers(values.astype(field.held_as, order="F" if compressed else "C"), null)


def block_number(raw: bytes) -> int:
    """Return the number in the names of a block's members."""
    return int(raw[: raw.index(b".")].removeprefix(b"rows-"))


def _arrays(field: Numbers, planes: bool) -> Iterator[tuple[str, Array]]:
    values, null = field
    if planes and (found := to_planes(values)):
        yield f"e{found[0]}.npy", found[1]
    elif null is not None and values.dtype.kind == "f":
        yield "npy", np.where(null, values.dtype.type("nan"), values)
    else:
        yield "npy", narrowed(values)
    if null is not None:
        yield "null.npy", null


class RowsLayout:
    """The first column holds all the numbers of a row as one record.

    Each field that is not numeric has a column of objects, and so have keys that are text.
    """

    has_values = True

    def __init__(self, schema: Schema, fields: Collection[str] | None = None) -> None:
        self._stored_fields = len(schema.fields)
        every = dict(enumerate(schema.fields))
        self._fields = {n: f for n, f in every.items() if fields is None or f.name in fields}
        self.schema = replace(schema, fields=tuple(self._fields.values()))
        self.form: Hashable = repr((self._fields, schema.text_keys))
        self._record = RecordType(self._fields)
        others = {n: field for n, field in self._fields.items() if not field.numeric}
        self._restorers = {field.name: restorer(field.type) for field in others.values()}
        self._object_members = [f"c{n}.mp" for n in others] + ["key.mp"] * schema.text_keys
        self._parts = {"key", *(f"c{n}" for n in self._fields)}
        # That of the whole row, so that the order is the same whichever fields are read.
        objects = sum(not field.numeric for field in schema.fields) + schema.text_keys
        self.least_sample_bytes = RecordType(every).opaque.itemsize + _OBJECT_BYTES * objects

    def empty(self, count: int) -> list[Array]:
        objects = (np.empty(count, object) for _ in self._object_members)
        return [np.empty(count, self._record.opaque), *objects]

    def blank(self, count: int) -> list[Array]:
        records, *objects = self.empty(count)
        records.view(np.uint8)[:] = 0
        for n, field in self._fields.items():
            if field.numeric and field.nulls:
                self._record.view(records, f"c{n}.null")[...] = True
                self._record.view(records, f"c{n}")[...] = np.nan if field.type in FLOATS else 0
        return [records, *objects]

    def overlay(
        self, columns: list[Array], slots: Array, other: "RowsLayout", given: list[Array]
    ) -> None:
        view = partial(self._record.view, columns[0])
        view("key")[slots] = other._record.view(given[0], "key")
        objects = dict(zip(self._object_members, columns[1:], strict=True))
        if self.schema.text_keys:
            columns[-1][slots] = given[-1]
        numbers = {field.name: n for n, field in self._fields.items()}
        for field, found in other.fields(given):
            n = numbers[field.name]
            if isinstance(found, list):
                objects[f"c{n}.mp"][slots] = np.fromiter(found, object, len(found))
                continue
            view(f"c{n}")[slots] = found.values
            if self._fields[n].nulls:
                view(f"c{n}.null")[slots] = False if found.null is None else found.null

    def encode(
        self, number: int, columns: list[Array], tags: Mapping[str, Sequence[Tag]], compressed: bool
    ) -> RawBlock:
        """Lay out whole rows as a block again. `number` names it unless the keys are numbers."""
        fields = [storable(field, found, compressed) for field, found in self.fields(columns)]
        if self.schema.text_keys:
            return encode_rows(number, self.keys(columns), fields, tags, compressed=compressed)
        keys = self._record.view(columns[0], "key").copy()
        return encode_rows(int(keys[0]), keys, fields, tags, compressed=compressed)

    def decode(self, raw: memoryview, count: int, chosen: Array | None = None) -> list[Array]:
        try:
            found = zip(*tar.members(raw, self._stored_fields), strict=True)
            members = {name.partition(".")[2]: raw[start:stop] for name, start, stop in found}
            if count > len(raw):
                raise ValueError(f"it cannot hold {count:,} rows")
            present = {name.partition(".")[0] for name in members if ".null" not in name}
            if len(present) != self._stored_fields + 1:
                raise ValueError("a field is missing")
            objects = [_objects(members[name], count) for name in self._object_members]
            numbers = {
                name: data
                for name, data in members.items()
                if name.endswith(".npy") and name.partition(".")[0] in self._parts
            }
            columns = [self._record.pack(numbers, count), *objects]
        except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
            raise CorruptDataError(f"its rows do not match the schema ({error!r})") from None
        return columns if chosen is None else self.pick(columns, chosen)

    def pick(self, columns: list[Array], chosen: Array) -> list[Array]:
        return [column[chosen] for column in columns]

    def keep(self, raw: memoryview, count: int) -> tuple[Callable[[int], Sample], int]:
        columns = self.decode(raw, count)
        size = max(len(raw), count * self.least_sample_bytes)
        return lambda at: self.samples([column[at : at + 1] for column in columns])[0], size

    def samples(self, columns: list[Array]) -> list[Sample]:
        values = {KEY: self.keys(columns)}
        masks: dict[str, Array] = {}
        for field, found in self.fields(columns):
            if isinstance(found, list):
                values[field.name] = restore_all(self._restorers[field.name], found)
            elif field.stack:
                values[field.name] = [row.copy() for row in found.values]
                masks |= {} if found.null is None else {field.name: found.null}
            else:
                values[field.name] = _scalars(field, *found)
        if masks:
            rows = zip(*masks.values(), strict=True)
            values[NULL] = [dict(zip(masks, row, strict=True)) for row in rows]
        return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]

    def batch(self, columns: list[Array]) -> dict[str, Any]:
        batch: dict[str, Any] = {KEY: self.keys(columns)}
        masks = {}
        for field, found in self.fields(columns):
            if isinstance(found, list):
                batch[field.name] = restore_all(self._restorers[field.name], found)
                continue
            batch[field.name], null = found
            if null is not None:
                masks[field.name] = null
        return {**batch, NULL: masks} if masks else batch

    def keys(self, columns: list[Array]) -> list[Any]:
        if self.schema.text_keys:
            return list(columns[-1].tolist())
        return [f"{key}" for key in self._record.view(columns[0], "key").tolist()]

    def fields(self, columns: list[Array]) -> Iterator[tuple[Field, Numbers | list[Any]]]:
        """Yield a copy of each numeric field in the schema's type, and the others as stored."""
        parts, others = self._record.unpack(columns[0]), iter(columns[1:])
        for n, field in self._fields.items():
            if field.numeric:
                yield field, Numbers(parts[f"c{n}"], parts.get(f"c{n}.null"))
            else:
                yield field, next(others).tolist()


def _objects(data: memoryview, count: int) -> Array:
    values = msgpack.unpackb(data)
    if not isinstance(values, list) or len(values) != count:
        raise ValueError(f"expected {count:,} values")
    return np.fromiter(values, object, count)


def _scalars(field: Field, numbers: Array, null: Array | None) -> list[Any]:
    values: list[Any] = numbers.tolist() if field.type in _NATIVE else list(numbers)
    if null is not None:
        for row in np.flatnonzero(null).tolist():
            values[row] = None
    return values
