"""The forms of the values inside a manifest's lists and objects.

Keys that this version does not know pass unchecked, since nothing reads them.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from shardkit.errors import CorruptDataError
from shardkit.format.names import is_field
from shardkit.format.rows_schema import INTEGERS, KEY, NULL, NUMERIC, holds

Form = Callable[[Any], bool]

_MOST_NESTING = 200
_TYPE_NAME = re.compile(
    r"""
      (?!decimal|time|duration)\w+(\[[\w,]*\])?
    | decimal\[[1-9]\d?,-?\d{1,9}\]
    | (time|duration|timestamp)\[[mun]?s\]
    | timestamp\[[mun]?s,[^\]\x00-\x1f]*\]
    """,
    re.VERBOSE,
)


def check_forms(values: Mapping[str, Any], *, is_table: bool) -> None:
    """Raise for the first value of a manifest that has the wrong form."""
    forms = {**_MANIFEST, "schema": _is_schema if is_table else _is_empty}
    wrong = [key for key, fits in forms.items() if not fits(values[key])]
    source = values["source"]
    wrong += [f"source.{key}" for key, fits in _SOURCE.items() if not _may(source, key, fits)]
    if wrong:
        raise CorruptDataError(f"`{wrong[0]}` has the wrong form")


def check_layer_forms(values: Mapping[str, Any], *, is_table: bool) -> None:
    """Do the same for what a manifest says of a layer, or of the base beneath it."""
    forms: dict[str, Form] = {
        "fields": _list_of(lambda name: _is_text(name) and is_field(name)),
        "schema": _is_schema if is_table else _is_empty,
        "tags": _list_of(_is_text),
    }
    if wrong := [key for key, fits in forms.items() if not _may(values, key, fits)]:
        raise CorruptDataError(f"the `{wrong[0]}` of a layer or of the base has the wrong form")


def _may(value: Mapping[str, Any], key: str, fits: Form) -> bool:
    return key not in value or fits(value[key])


def _list_of(fits: Form) -> Form:
    return lambda value: type(value) is list and all(map(fits, value))


def _object_of(fits: Form) -> Form:
    return lambda value: type(value) is dict and all(map(fits, value.values()))


def _is_empty(value: Any) -> bool:
    return not value


def _is_text(value: Any) -> bool:
    return type(value) is str


def _is_optional_text(value: Any) -> bool:
    return value is None or type(value) is str


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**62


def _is_vocabulary(values: Any) -> bool:
    """Whether the values are all of one simple type."""
    kinds = set(map(type, values)) if type(values) is list else {list}
    return len(kinds) <= 1 and kinds <= {str, int, float, bool}


def _is_scene(value: Any) -> bool:
    return type(value) is dict and _is_text(value.get("name"))


def _is_shallow(value: Any, levels: int = _MOST_NESTING) -> bool:
    """Whether a value is shallow enough for any code that walks it by recursion."""
    if type(value) not in (list, dict):
        return True
    parts = value.values() if type(value) is dict else value
    return levels > 0 and all(_is_shallow(part, levels - 1) for part in parts)


def _is_schema(schema: Mapping[str, Any]) -> bool:
    fields: Any = schema.get("fields")
    if not (_is_shallow(schema) and _list_of(_is_table_field)(fields)):
        return False
    names = {field["name"] for field in fields} - {KEY, NULL}
    return schema.get("key") in ("number", "text") and len(names) == len(fields)


def _is_table_field(field: Any) -> bool:
    if type(field) is not dict or not _is_value_type(value_type := field.get("type")):
        return False
    return (
        _is_text(field.get("name"))
        and type(field.get("nulls")) is bool
        and _may(field, "stack", lambda stack: value_type in NUMERIC and _is_stack(stack))
        and _may(field, "range", lambda bounds: _is_range(bounds, value_type))
    )


def _is_stack(columns: Any) -> bool:
    return bool(columns) and _list_of(_is_text)(columns)


def _is_range(bounds: Any, value_type: Any) -> bool:
    match bounds:
        case [int(low), int(high)] if value_type in INTEGERS:
            return low <= high and holds(value_type, low, high)
    return False


def _is_value_type(value: Any) -> bool:
    """An unknown type passes, so that reading its column can ask for a later version."""
    match value:
        case {"list": item}:
            return _is_value_type(item)
        case {"map": pair}:
            return _list_of(_is_value_type)(pair) and len(pair) == 2
        case {"struct": members}:
            return _list_of(_is_struct_member)(members)
        case str():
            return bool(_TYPE_NAME.fullmatch(value))
    return type(value) is dict and bool(value)


def _is_struct_member(member: Any) -> bool:
    match member:
        case [str(), value_type]:
            return _is_value_type(value_type)
    return False


_MANIFEST: dict[str, Form] = {
    "format_version": lambda version: version > 0,
    "fields": lambda fields: all(map(is_field, fields)) and _object_of(_is_count)(fields),
    "tags": _list_of(_is_text),
    "classes": _list_of(_is_text),
    "source": _is_shallow,
    "shuffled": lambda value: value in ("none", "buffer", "whole"),
}
_SOURCE: dict[str, Form] = {
    "kind": _is_optional_text,
    "key_field": _is_optional_text,
    "files": _list_of(_is_text),
    "columns": _list_of(_is_text),
    "rows_read": _is_count,
    "vocabularies": _object_of(_is_vocabulary),
    "scenes": _list_of(_is_scene),
    "tiles": _is_count,
}
