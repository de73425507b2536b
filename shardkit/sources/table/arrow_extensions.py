"""What Arrow's extension types and pandas's metadata add to the values in a Parquet file."""

import json
from collections.abc import Iterator
from contextlib import suppress
from uuid import UUID

import numpy as np
import pyarrow as pa

from shardkit.sources.table.arrow_types import arrow_type, value_type

_TENSOR, _UUID = "arrow.fixed_shape_tensor", "arrow.uuid"
# The stored values of these say all that there is to say.
_SELF_EXPLANATORY = ("arrow.json", "datasets.")


def plain_type(type: pa.DataType) -> pa.DataType:
    """Return the type of a column's `plain_values`."""
    if _converted_as(type) != _TENSOR:
        return pa.string() if _converted_as(type) == _UUID else type
    nested = type.value_type
    for _ in type.shape:
        nested = pa.list_(nested)
    return nested


def plain_values(values: pa.Array) -> pa.Array:
    """Return a column with tensors as nested lists, UUIDs as text and no dictionary."""
    type = values.type
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
        if _converted_as(type) == _TENSOR:
            values = _nested_lists(values, type.shape, type.permutation)
        elif _converted_as(type) == _UUID:
            texts = [each and str(UUID(bytes=each)) for each in values.to_pylist()]
            values = pa.array(texts, pa.string())
    if isinstance(values, pa.DictionaryArray):
        values = values.dictionary_decode()
    return values.cast(arrow_type(value_type(values.type)))


def lost_types(field: pa.Field) -> Iterator[str]:
    """Yield the extension types in a column of which only the stored values are kept."""
    if not _converted_as(field.type):
        yield from _extension_names(field)


def range_indexes(schema: pa.Schema, rows: int) -> dict[str, range]:
    """Return the named indexes that pandas keeps in the footer alone, as a start and a step."""
    with suppress(ValueError, TypeError, LookupError):
        listed = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        found = {
            str(each["name"]): range(each["start"], each["stop"], each["step"])
            for each in listed
            if isinstance(each, dict) and each["name"] is not None
        }
        # A file that was filtered after pandas wrote it still has the old metadata.
        return {name: index for name, index in found.items() if len(index) == rows}
    return {}


def _converted_as(type: pa.DataType) -> str | None:
    name = getattr(type, "extension_name", None)
    # Writers disagree on which way a permutation points, unless it is its own inverse.
    if name == _TENSOR and (order := type.permutation) and list(np.argsort(order)) != list(order):
        return None
    return name if name in (_TENSOR, _UUID) else None


def _extension_names(field: pa.Field) -> Iterator[str]:
    # A type that no library has registered is only named in the metadata.
    unregistered = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    name = getattr(field.type, "extension_name", unregistered)
    if name and not name.startswith(_SELF_EXPLANATORY):
        yield name
    for n in range(0 if name else field.type.num_fields):
        yield from _extension_names(field.type.field(n))


def _nested_lists(flat: pa.Array, shape: list[int], permutation: list[int] | None) -> pa.Array:
    size = flat.type.list_size
    order = np.arange(size).reshape(shape).transpose(permutation or range(len(shape)))
    starts = np.arange(flat.offset, flat.offset + len(flat)) * size
    nested = flat.values.take(np.add.outer(starts, order.ravel()).ravel())
    for axis in reversed(range(order.ndim)):
        count = len(flat) * int(np.prod(order.shape[:axis]))
        offsets = pa.array(np.arange(count + 1) * order.shape[axis], pa.int32())
        nested = pa.ListArray.from_arrays(offsets, nested, mask=None if axis else flat.is_null())
    return nested
