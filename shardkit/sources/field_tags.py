"""Tags that mirror a field, such as `cls`, and so must change when a function changes the field."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardkit.errors import InputError
from shardkit.format.index import Tag
from shardkit.format.samples import Record
from shardkit.format.values import to_tag
from shardkit.sources.jsonl.fields import look_up

_ABSENT = object()


def followed_tags(old: Record, new: Record) -> dict[str, Tag]:
    """Return the tags of `old`, of which each that mirrored a field now mirrors that of `new`.

    A tag mirrors the field of its name, or that key of the field `json`, if their values agree.
    It stays as it is where the new sample lacks the field.
    """
    tags = dict(old.tags or {})
    for name, tag in tags.items():
        if all(new.fields.get(field) is old.fields.get(field) for field in (name, "json")):
            continue
        value = _mirrored(new.fields, name, tag)
        if value is not _ABSENT and _mirrored(old.fields, name, tag) == tag:
            tags[name] = value
    return tags


def has_value_for(fields: Mapping[str, Any], name: str) -> bool:
    """Whether a tag of this name could mirror one of these fields."""
    return _mirrored(fields, name, None) is not _ABSENT


def _mirrored(fields: Mapping[str, Any], name: str, like: Tag) -> Any:
    """Return the tag that a sample's fields call for, which is None if no tag can hold it."""
    value = fields[name] if name in fields else _in_json(fields.get("json"), name)
    if value is _ABSENT:
        return value
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
        if not isinstance(like, str):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
    try:
        return to_tag(name, value)
    except InputError:
        return None


def _in_json(data: Any, path: str) -> Any:
    try:
        return look_up(json.loads(data), path, "--tag-field")
    except (InputError, ValueError, TypeError, RecursionError):
        return _ABSENT
