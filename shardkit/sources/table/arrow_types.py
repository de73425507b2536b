"""Convert between pyarrow's types and the schema's, and values to their stored form."""

from typing import Any

import msgpack
import pyarrow as pa

from shardkit.format.rows_schema import NUMERIC, ValueType
from shardkit.format.rows_values import split_type

MAX_NESTING = 32
TEXT = "text"
NO_VALUES = "null"
"""The type of a column that is missing in every row."""

_SIMPLE = {
    **{name: pa.from_numpy_dtype(name) for name in NUMERIC},
    "text": pa.string(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "null": pa.null(),
}
_NAMES = {
    **{type: name for name, type in _SIMPLE.items()},
    **dict.fromkeys([pa.large_string(), pa.string_view()], "text"),
    **dict.fromkeys([pa.large_binary(), pa.binary_view()], "bytes"),
    pa.date64(): "date",
}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class UnsupportedType(Exception):
    """Its argument ends the sentence "The column ..."."""


def value_type(type: pa.DataType, depth: int = 0) -> ValueType:
    if depth > MAX_NESTING:
        raise UnsupportedType(f"is nested more deeply than the limit of {MAX_NESTING} levels")
    if isinstance(type, pa.BaseExtensionType):
        return value_type(type.storage_type, depth)
    if isinstance(type, pa.DictionaryType):
        return value_type(type.value_type, depth)
    if isinstance(type, pa.MapType):
        return {"map": [value_type(part, depth + 1) for part in (type.key_type, type.item_type)]}
    if isinstance(type, _LISTS):
        return {"list": value_type(type.value_type, depth + 1)}
    if isinstance(type, pa.StructType):
        if len({part.name for part in type}) < type.num_fields:
            raise UnsupportedType("has a struct in which a name repeats")
        return {"struct": [[part.name, value_type(part.type, depth + 1)] for part in type]}
    return _leaf_name(type)


def _leaf_name(type: pa.DataType) -> str:
    if pa.types.is_decimal(type):
        return f"decimal[{type.precision},{type.scale}]"
    if pa.types.is_timestamp(type):
        return f"timestamp[{type.unit},{type.tz}]" if type.tz else f"timestamp[{type.unit}]"
    if pa.types.is_time(type) or pa.types.is_duration(type):
        return f"{'time' if pa.types.is_time(type) else 'duration'}[{type.unit}]"
    if pa.types.is_fixed_size_binary(type):
        return "bytes"
    if type not in _NAMES:
        raise UnsupportedType(f"has the type {type}, which cannot be stored")
    return str(_NAMES[type])


def arrow_type(type: ValueType, *, plain: bool = False) -> pa.DataType:
    """With `plain`, times are integers and decimals are text, as in a block."""
    match type:
        case {"list": item}:
            return pa.list_(arrow_type(item, plain=plain))
        case {"map": parts}:
            return pa.map_(*(arrow_type(part, plain=plain) for part in parts))
        case {"struct": list(named)}:
            return pa.struct([(name, arrow_type(part, plain=plain)) for name, part in named])
    leaf = _leaf_type(str(type))
    if plain and pa.types.is_temporal(leaf):
        return pa.int32() if leaf.bit_width == 32 else pa.int64()
    if plain and pa.types.is_float16(leaf):
        return pa.float32()
    return pa.string() if plain and pa.types.is_decimal(leaf) else leaf


def _leaf_type(name: str) -> pa.DataType:
    match split_type(name):
        case "decimal", [digits, scale]:
            return (pa.decimal128 if int(digits) <= 38 else pa.decimal256)(int(digits), int(scale))
        case "timestamp", arguments:
            return pa.timestamp(*arguments)
        case "time", [unit]:
            return pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
        case "duration", [unit]:
            return pa.duration(unit)
    return _SIMPLE[name]


def packed(values: pa.Array, type: ValueType) -> pa.Array:
    """Return each value as msgpack, so that its size is known and it is cheap to move."""
    plain: list[Any] = values.cast(arrow_type(type)).cast(arrow_type(type, plain=True)).to_pylist()
    packer = msgpack.Packer(use_single_float="'float64'" not in repr(type))
    return pa.array(map(packer.pack, plain), pa.large_binary())


def type_name(type: ValueType) -> str:
    return type if isinstance(type, str) else str(arrow_type(type))
