"""The fields of a table, as the manifest and each shard describe them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from shardkit.errors import CorruptDataError

ValueType = str | dict[str, Any]
"""A name, such as `int64`, `text` or `timestamp[us]`, or one of `{"list": type}`,
`{"map": [type, type]}` and `{"struct": [[name, type], ...]}`."""

KEY, NULL = "__key__", "__null__"
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "float32", "float64")
NUMERIC = ("bool", *INTEGERS, *FLOATS)

_BITS = (8, 16, 32, 64)
_RANGES = {f"uint{bits}": range(2**bits) for bits in _BITS}
_RANGES |= {f"int{bits}": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in _BITS}


def holds(integer_type: str, low: int, high: int) -> bool:
    return low in _RANGES[integer_type] and high in _RANGES[integer_type]


def narrowest_integer(low: int, high: int) -> str | None:
    return next((name for name in INTEGERS if holds(name, low, high)), None)


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    type: ValueType
    nulls: bool = False
    """Whether any row of the dataset may lack a value."""
    stack: tuple[str, ...] = ()
    """The names of the columns that make up a matrix."""
    range: tuple[int, int] | None = None
    """Bounds on an integer field, which let a reader hold it in less memory."""

    @property
    def numeric(self) -> bool:
        return self.type in NUMERIC

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one row's value."""
        return (len(self.stack),) if self.stack else ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.stack or (self.name,)

    @property
    def held_as(self) -> str:
        """The narrowest type that holds each value of a numeric field."""
        return (self.range and narrowest_integer(*self.range)) or str(self.type)

    def to_json(self) -> dict[str, Any]:
        optional = {"stack": list(self.stack), "range": list(self.range or ())}
        given = {key: value for key, value in optional.items() if value}
        return {"name": self.name, "type": self.type, "nulls": self.nulls, **given}

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        low, high = value.get("range", (0, 0))
        bounds = (int(low), int(high)) if "range" in value else None
        stack = tuple(map(str, value.get("stack", ())))
        return cls(str(value["name"]), value["type"], bool(value["nulls"]), stack, bounds)


@dataclass(frozen=True, slots=True)
class Schema:
    fields: tuple[Field, ...]
    text_keys: bool
    """Whether the keys come from a column. Otherwise they are the rows' numbers."""

    def to_json(self) -> dict[str, Any]:
        return {
            "key": "text" if self.text_keys else "number",
            "fields": [field.to_json() for field in self.fields],
        }

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        try:
            return cls(tuple(map(Field.from_json, value["fields"])), value["key"] == "text")
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise CorruptDataError(f"The table's schema is malformed ({error!r}).") from None
