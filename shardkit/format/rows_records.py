"""All the numbers of a table's row as one record, so that one copy moves them.

Single numbers of one type lie side by side in a *band*, which goes into and out of the records as a
matrix. NumPy hands the interpreter to another thread in every call, so a call for each column of a
wide table would spend most of its time waiting to get it back.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from shardkit.format.rows_arrays import Array, from_npy, from_planes
from shardkit.format.rows_schema import FLOATS, Field
from shardkit.format.span import consecutive_runs


class _Place(NamedTuple):
    band: str
    column: int


class RecordType:
    """A record's *parts* are named as the members are: `key`, `c0`, `c0.null`."""

    def __init__(self, fields: Mapping[int, Field]) -> None:
        """`fields` are by their numbers in the schema."""
        self._places: dict[str, _Place] = {}
        self._bands: dict[str, list[str]] = defaultdict(list)
        self._held_as: dict[str, np.dtype[Any]] = {}
        self._given_as: dict[str, str] = {}
        self._nullable_floats: list[str] = []
        shapes: dict[str, tuple[int, ...]] = {}

        def add(part: str, held_as: str, given_as: str, shape: tuple[int, ...]) -> None:
            name = part if shape else f"{held_as} for {given_as}"
            if not shape:
                self._places[part] = _Place(name, len(self._bands[name]))
                self._bands[name].append(part)
            self._held_as[name], self._given_as[name] = np.dtype(held_as), given_as
            shapes[name] = shape or (len(self._bands[name]),)

        add("key", "int64", "int64", ())
        for n, field in fields.items():
            if field.numeric:
                add(f"c{n}", field.held_as, str(field.type), field.shape)
                if field.nulls:
                    add(f"c{n}.null", "bool", "bool", field.shape)
                    self._nullable_floats += [f"c{n}"] * (field.type in FLOATS)
        # Aligned, and yet with no gaps.
        names = sorted(shapes, key=lambda name: -self._held_as[name].itemsize)
        self._type = np.dtype([(n, self._held_as[n], shapes[n]) for n in names], align=True)
        self.opaque = np.dtype((np.void, self._type.itemsize))
        """The type that NumPy copies fastest, and in which records come and go."""

    def pack(self, members: Mapping[str, memoryview], count: int) -> Array:
        """Return records from a block's `.npy` members, or raise if they do not fit."""
        records = np.zeros(count, self._type)
        alike: dict[tuple[Any, ...], dict[int, Array]] = defaultdict(dict)
        for name, data in members.items():
            part, _, form = name.removesuffix(".npy").partition(".")
            part, values = f"{part}.null" if form == "null" else part, from_npy(data)
            if place := self._places.get(part):
                alike[place.band, form, values.dtype, values.shape][place.column] = values
            else:
                _fill(records[part], values, form)
        for (band, form, dtype, shape), columns in alike.items():
            for run in consecutive_runs(columns):
                joined = np.frombuffer(b"".join(columns[n].ravel().data for n in run), dtype)
                matrix = joined.reshape(len(run), *shape).swapaxes(0, 1)
                _fill(records[band][:, run.start : run.stop], matrix, form)
        for part in self._nullable_floats:
            self.view(records, part)[self.view(records, f"{part}.null")] = np.nan
        return records.view(self.opaque)

    def view(self, records: Array, part: str) -> Array:
        place, typed = self._places.get(part), records.view(self._type)
        return typed[place.band][:, place.column] if place else typed[part]

    def unpack(self, records: Array) -> dict[str, Array]:
        """Return every part in the schema's type, each with memory of its own."""
        typed, parts = records.view(self._type), {}
        for name, given_as in self._given_as.items():
            if name in self._bands:
                matrix = typed[name].T.astype(given_as, order="C")
                for part, column in zip(self._bands[name], matrix, strict=True):
                    # A view would keep the whole band alive, and `copy` lets the interpreter go.
                    parts[part] = np.frombuffer(bytearray(column.data), matrix.dtype)
            else:
                parts[name] = typed[name].astype(given_as, order="C")
        return parts


def _fill(target: Array, values: Array, form: str) -> None:
    if form.startswith("e"):
        values = from_planes(values, int(form[1:]), target.dtype)
    if values.shape != target.shape or values.itemsize > target.itemsize:
        raise ValueError("a member has the wrong shape or type")
    target[...] = values
