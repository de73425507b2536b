"""Convert cells to the types of the schema, and encode rows as a block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit.errors import InputError
from shardkit.format.block import RawBlock
from shardkit.format.rows import Numbers, encode_rows
from shardkit.format.rows_schema import Field, Schema
from shardkit.sources.drafts import Draft
from shardkit.sources.table.arrow_types import TEXT, packed
from shardkit.sources.table.convert import NumericColumn, as_numbers
from shardkit.sources.table.numbers import Mask, mask
from shardkit.sources.table.schema_builder import TablePlan
from shardkit.sources.table.shuffle_rows import SIZE, RowArrays
from shardkit.sources.table.survey import ColumnInfo, RowCells, shown

Codes = Mapping[str, Mapping[Any, int]]
"""For each categorical column, the code of each value."""

_UNPACKED = {TEXT: pa.large_string(), "bytes": pa.large_binary()}
# What a value of varying size takes beyond its bytes, in memory and at most in msgpack.
_LENGTH_BYTES = 8


class RowConversion:
    """The rows of some cells that fit the plan, and what is wrong with each of the others."""

    def __init__(
        self,
        cells: RowCells,
        columns: Mapping[str, ColumnInfo],
        plan: TablePlan,
        codes: Codes,
        first_row: int,
    ) -> None:
        self._cells, self._columns, self._plan, self._codes = cells, columns, plan, codes
        self._bad: dict[int, tuple[str, str]] = {}
        arrays = {"number": cells.numbers + first_row}
        for n, field in enumerate(plan.schema.fields):
            if field.numeric:
                arrays |= self._numeric(f"c{n}", field)
            else:
                arrays[f"c{n}"] = self._other(field.name, field.type)
        if plan.key is not None:
            arrays["key"] = self._key(plan.key)
        for name, type in plan.tags.items():
            values = cells.columns[name]
            is_iso = plan.iso_tags and type == TEXT and pa.types.is_timestamp(values.type)
            arrays[f"tag {name}"] = _iso_8601(values) if is_iso else self._values(name, type)
        self.rows = RowArrays({**arrays, SIZE: sum(map(_sizes, arrays.values()))})
        if self._bad:
            self.rows = self.rows.take(np.delete(np.arange(len(self.rows)), list(self._bad)))

    def problems(self) -> list[str]:
        return [
            f"{self._cells.place(row)}, column {name!r} holds "
            f"{shown(self._cells.columns[name][row].as_py())}, expected {expected}."
            for row, (name, expected) in sorted(self._bad.items())
        ]

    def _numeric(self, member: str, field: Field) -> dict[str, Any]:
        parts = [
            self._coded(name) if name in self._codes else self._numbers(name, str(field.type))
            for name in field.columns
        ]
        if not all(_is_within(part, field) for part in parts):
            raise InputError(
                f"{self._cells.place(0)} or a later one changed while it was being packed. "
                "Run pack again."
            )
        values = [part.values.astype(field.held_as, copy=False) for part in parts]
        arrays = {member: values, f"{member}.null": [part.null for part in parts]}
        return {
            name: np.stack(each, axis=1) if field.stack else each[0]
            for name, each in arrays.items()
            if name == member or field.nulls
        }

    def _numbers(self, name: str, type: str) -> NumericColumn:
        try:
            converted = as_numbers(self._cells.columns[name], self._columns[name], type)
        except pa.ArrowException as error:
            raise self._inconvertible(name, type, error) from None
        self._reject(converted.bad, name, f"a value that {type} can hold")
        return converted

    def _other(self, name: str, type: Any) -> pa.Array:
        values = self._cells.columns[name]
        try:
            if is_unpacked(type):
                return values.cast(_UNPACKED[type])
            nothing = self._columns[name].type == "null"
            return packed(pa.nulls(len(values)) if nothing else values, type)
        except pa.ArrowException as error:
            raise self._inconvertible(name, type, error) from None

    def _values(self, name: str, type: str) -> pa.Array:
        if type == TEXT:
            return self._other(name, TEXT)
        values, null, bad = self._numbers(name, type)
        return pa.array(values.astype(float) if type == "float16" else values, mask=null | bad)

    def _coded(self, name: str) -> NumericColumn:
        encoded = self._values(name, self._plan.vocabularies[name].type).dictionary_encode()
        known = self._codes[name]
        codes = np.array([0, *(known.get(value, -1) for value in encoded.dictionary.to_pylist())])
        values = codes[encoded.indices.fill_null(-1).to_numpy() + 1]
        self._reject(values < 0, name, "a value that was there when the file was first read")
        return NumericColumn(values, mask(encoded.is_null()), values < 0)

    def _key(self, name: str) -> pa.Array:
        keys = self._other(name, TEXT)
        self._reject(~mask(pc.greater(pc.binary_length(keys), 0)), name, "a key (--key-field)")
        return keys

    def _reject(self, bad: Mask, name: str, expected: str) -> None:
        for row in np.flatnonzero(bad).tolist():
            self._bad.setdefault(row, (name, expected))

    def _inconvertible(self, name: str, type: Any, error: Exception) -> InputError:
        return InputError(
            f"{self._cells.place(0)} or a later one: the column {name!r} cannot be stored as "
            f"{type} ({error}). Leave it out with --columns, or choose another --dtype."
        )


def is_unpacked(type: Any) -> bool:
    """Whether rows hold such values as they are. Others that are no numbers are in msgpack."""
    return isinstance(type, str) and type in _UNPACKED


def _iso_8601(times: pa.Array) -> pa.Array:
    """Write timestamps as `datetime.isoformat` does, in UTC, so that they sort as text."""
    unit = "ns" if times.type.unit == "ns" else "us"
    text = pc.replace_substring(times.cast(pa.timestamp(unit)).cast(pa.string()), " ", "T")
    text = pc.replace_substring_regex(text, r"\.0+$|(\.\d{6})000$", r"\1")
    if times.type.tz:
        text = pc.binary_join_element_wise(text, "+00:00", "")
    return text.cast(_UNPACKED[TEXT])


def _is_within(part: NumericColumn, field: Field) -> bool:
    """Whether values keep to what the survey found, as they do unless their file has changed."""
    if field.range and len(good := part.values[~part.bad]):
        low, high = field.range
        if int(good.min()) < low or int(good.max()) > high:
            return False
    return field.nulls or not (part.null & ~part.bad).any()


def _sizes(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np.full(len(array), array[:1].nbytes)
    if array.type in _UNPACKED.values():
        return pc.binary_length(array).fill_null(0).to_numpy() + _LENGTH_BYTES
    return _LENGTH_BYTES


@dataclass(frozen=True, slots=True)
class RowsDraft(Draft):
    """`rows` has `number`, `c0`, `c0.null` ..., `tag NAME` ..., and perhaps `key`."""

    rows: RowArrays
    schema: Schema
    compressed: bool

    @property
    def size(self) -> int:
        return self.rows.size

    def encode(self, keys: Sequence[str] | None) -> RawBlock:
        arrays = self.rows.arrays
        fields = [self._field(f"c{n}", field) for n, field in enumerate(self.schema.fields)]
        tags = {name[4:]: each.tolist() for name, each in arrays.items() if name.startswith("tag ")}
        own_keys = arrays.get("key", arrays["number"])
        if self.schema.text_keys:
            own_keys = keys or own_keys.tolist()
        number = int(arrays["number"][0])
        return encode_rows(number, own_keys, fields, tags, compressed=self.compressed)

    def _field(self, member: str, field: Field) -> Numbers | bytes:
        values = self.rows.arrays[member]
        if field.numeric:
            null = self.rows.arrays.get(f"{member}.null")
            # Column by column, like values lie together and compress better.
            order = np.asfortranarray if self.compressed else np.asarray
            return Numbers(order(values), null)
        if is_unpacked(field.type):
            return bytes(msgpack.packb(values.tolist()))
        return b"".join([msgpack.Packer().pack_array_header(len(values)), *values.tolist()])
