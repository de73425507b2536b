"""--key-field and --tag-field, looked up in a record."""

import json
from dataclasses import dataclass
from typing import Any

from shardkit.errors import InputError
from shardkit.format.samples import Record
from shardkit.format.values import to_tag
from shardkit.sources.inputs import first_few

FIELD = "json"


@dataclass(frozen=True, slots=True)
class RecordFields:
    key: str | None
    tags: tuple[str, ...]

    def record(self, default_key: str, data: bytes, value: Any) -> Record:
        key = _as_key(self.key, look_up(value, self.key, "--key-field")) if self.key else None
        tags = {name: to_tag(name, look_up(value, name, "--tag-field")) for name in self.tags}
        return Record(key or default_key, {FIELD: data}, tags)


def look_up(record: Any, name: str, option: str) -> Any:
    """Return the value of a key, or else at a path such as `meta.source`."""
    if type(record) is not dict:
        raise InputError(f"the record is {_shown(record)}, and {option} needs an object.")
    if name in record:
        return record[name]
    value = record
    for step in name.split("."):
        if type(value) is not dict or step not in value:
            keys = first_few(map(repr, record), 8) or "none"
            raise InputError(f"the record has no key {name!r} for {option}; its keys are {keys}.")
        value = value[step]
    return value


def _as_key(name: str, value: Any) -> str:
    if type(value) not in (str, int) or value == "":
        raise InputError(
            f"the key `{name}` is {_shown(value)}, expected text that is not empty, or an integer."
        )
    return str(value)


def _shown(value: Any) -> str:
    return json.dumps(value)[:60]
