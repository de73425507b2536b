"""Checking that a record is JSON within the limits, and saying where it is not."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shardkit.units import MiB

MAX_RECORD_BYTES = 64 * MiB
MAX_NESTING = 256
MAX_TINY_CONTAINERS = 1_000_000
"""Parsed, an array or object takes some 70 bytes, however short its text is."""

_TINY_BYTES = 8
_STRING = re.compile(r'"(?>[^"\\]++|\\.)*+"?')
_NOT_JSON = {
    **dict.fromkeys(["//", "/*", "#"], "a comment"),
    **dict.fromkeys(["'", "None", "True", "False"], "Python's repr; write with json.dumps"),
    "```": "a Markdown fence",
}

ParsedRecord = tuple[int, bytes, Any]
"""A record's line, its text, and its value or else a `BadRecord`."""

scan: Callable[[str, int], tuple[Any, int]] = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
"""Parses the value at a position and returns its end, at half the cost of `json.loads`."""
SCAN_ERRORS = (ValueError, StopIteration, RecursionError)


@dataclass(frozen=True, slots=True)
class BadRecord:
    reason: str
    column: int = 1

    def at(self, url: str, line: int) -> str:
        return f"{url}, line {line}, column {self.column}: {self.reason}."


TOO_LONG = BadRecord(f"the record is longer than the limit of {MAX_RECORD_BYTES // MiB} MiB")
TOO_DEEP = BadRecord(f"the record is nested deeper than the limit of {MAX_NESTING} levels")
TOO_DENSE = BadRecord(
    f"the record passes the limit of {MAX_TINY_CONTAINERS:,} arrays and objects that are nearly "
    "empty, which would take too much memory"
)
NOT_DECODED = (
    "a character is in another encoding than the file is read in, which is UTF-8 unless "
    "--encoding names one, such as cp1252 or gbk"
)


def explain(error: Exception, text: str, start: int) -> tuple[str, int]:
    """Return what stopped a `scan` from `start`, and where."""
    if isinstance(error, RecursionError):
        return TOO_DEEP.reason, start
    if isinstance(error, StopIteration):
        return unexpected("a value", text, error.value), error.value
    if not isinstance(error, json.JSONDecodeError):
        return "a number has too many digits to be read back", start
    if error.msg.startswith("Expecting "):
        return unexpected(error.msg.removeprefix("Expecting "), text, error.pos), error.pos
    if error.msg.startswith("Illegal trailing comma"):  # Since Python 3.13, placed at the comma.
        closing = len(text) - len(text[error.pos + 1 :].lstrip())
        return unexpected("a value", text, closing), closing
    what = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"this is not JSON: {what[0].lower()}{what[1:]}", error.pos


def unexpected(expected: str, text: str, position: int) -> str:
    found = text[position : position + 20]
    if (
        found.startswith(("]", "}"))
        and text[max(0, position - 200) : position].rstrip()[-1:] == ","
    ):
        return f"this is not JSON: it allows no comma before {found[0]!r}"
    cause = next((f" ({name})" for start, name in _NOT_JSON.items() if found.startswith(start)), "")
    shown = repr(found) if found else "the end"
    return f"this is not JSON: expected {expected}, found {shown}{cause}"


def count_openings(text: str) -> int:
    return text.count("[") + text.count("{")


def is_too_dense(text: str) -> bool:
    """Whether parsing a record, or the start of one, would take many times its size in memory."""
    most = max(MAX_TINY_CONTAINERS, len(text) // _TINY_BYTES)
    return count_openings(text) > most and count_openings(_STRING.sub("", text)) > most


def is_too_deep(data: bytes, value: Any) -> bool:
    level = [value] if may_be_too_deep(data) else []
    for _ in range(MAX_NESTING + 1):
        level = [each for each in level if type(each) is dict or type(each) is list]
        if not level:
            return False
        level = [item for each in level for item in (each.values() if type(each) is dict else each)]
    return True


def may_be_too_deep(data: bytes) -> bool:
    """Rule out nearly every record without walking its value."""
    if len(data) <= 2 * MAX_NESTING or (data.find(b"{", 1) < 0 and data.find(b"[") < 0):
        return False
    return data.count(b"{") + data.count(b"[") > MAX_NESTING
