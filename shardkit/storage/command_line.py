"""`storage_options` as the arguments of a command, in both directions."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from shardkit.errors import UsageError


def parse_settings(settings: Iterable[str], flag: str) -> dict[str, Any]:
    """Read each KEY=VALUE. A value that is JSON is read as JSON, and any other as text."""
    parsed = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (equals and key.isidentifier()):
            # It is not quoted, since it could be a secret.
            raise UsageError(f"{flag} takes KEY=VALUE, such as requester_pays=true.")
        parsed[key] = _parse_value(value)
    return parsed


def as_arguments(options: Mapping[str, Any]) -> list[str]:
    """Return the flags that give a command these options."""
    arguments = []
    for key, value in options.items():
        is_plain_text = isinstance(value, str) and _parse_value(value) == value
        text = value if is_plain_text else json.dumps(value, default=str)
        if key == "endpoint_url" and is_plain_text:
            arguments += ["--endpoint-url", text]
        elif key == "anon" and value is True:
            arguments.append("--anon")
        else:
            arguments += ["--storage-option", f"{key}={text}"]
    return arguments


def _parse_value(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)  # NaN and Infinity are no JSON.
    except (ValueError, RecursionError):
        return text
