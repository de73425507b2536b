"""The columns of a table as JSON objects and tags, for samples that are not rows."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time, timedelta
from json.encoder import encode_basestring
from typing import Any

from shardkit.format.index import Tag
from shardkit.format.values import to_tag


def python_values(column: Any) -> list[Any]:
    """Return the values of a pyarrow array."""
    try:
        return list(column.to_pylist())
    except (ValueError, OverflowError):  # Python's times hold neither nanoseconds nor year 10000.
        return list(column.cast("string").to_pylist())


def as_tag(name: str, value: object) -> Tag:
    return to_tag(name, value.isoformat() if isinstance(value, date | time) else value)


def json_rows(columns: Mapping[str, Sequence[Any]]) -> list[bytes]:
    """Encode a column at a time, which is several times faster than `json.dumps` on each row."""
    members = (encode_basestring(name).replace("%", "%%") + ": %s" for name in columns)
    template = "{" + ", ".join(members) + "}"
    rows = zip(*map(_encoded, columns.values()), strict=True)
    return [(template % row).encode() for row in rows]


def _encoded(values: Sequence[Any]) -> Iterable[object]:
    types = set(map(type, values))
    if types == {int}:
        return values
    return map(encode_basestring if types == {str} else _ENCODER.encode, values)


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date | time):
        return value.isoformat()
    return value.item() if hasattr(value, "item") else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_plain)
