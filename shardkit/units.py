"""Sizes, durations and counts, as people write and read them."""

import operator
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import SupportsIndex

from shardkit.errors import UsageError

KB, MB, GB = 10**3, 10**6, 10**9
KiB, MiB, GiB = 2**10, 2**20, 2**30

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SIZE = re.compile(rf"{_NUMBER} *(?:([kmgt])(i)?)?b?", re.IGNORECASE)
_DURATION = re.compile(rf"{_NUMBER} *(ms|s|m|min|h|d)?")
_SECONDS = {None: 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def parse_size(size: int | str, option: str) -> int:
    """Return a positive number of bytes: `64m` and `64MB` count in 1000s, `64MiB` in 1024s."""
    if match := _SIZE.fullmatch(str(size).strip()):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if count := int(Decimal(number) * (1024 if binary else 1000) ** power):
            return count
    raise UsageError(f"{option} is {size!r}, expected a size above zero such as 256MB or 1GiB.")


def parse_duration(duration: float | str, option: str) -> float:
    """Return seconds, which is also what a bare number means."""
    if match := _DURATION.fullmatch(str(duration).strip().lower()):
        return float(match[1]) * _SECONDS[match[2]]
    raise UsageError(f"{option} is {duration!r}, expected a duration such as 50ms, 30s or 15m.")


def whole_number(value: SupportsIndex, option: str, *, least: int | None = None) -> int:
    """Return `value` as a plain int, refusing floats, booleans and anything below `least`."""
    if isinstance(value, SupportsIndex) and not isinstance(value, bool):
        number = operator.index(value)
        if least is None or number >= least:
            return number
    bound = "" if least is None else f" of {least} or more"
    raise UsageError(f"{option} is {value!r}, expected a whole number{bound}.")


def format_size(count: float) -> str:
    if count < 999.5:
        return f"{count:.0f} B"
    for unit in ("kB", "MB", "GB", "TB"):
        count /= 1000
        if count < 999.95:
            return f"{count:.1f} {unit}"
    return f"{count / 1000:.1f} PB"


def format_duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    return f"{minutes // 60} h {minutes % 60} min"


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def listed(values: Sequence[object], most: int = 10, show: Callable[[object], str] = repr) -> str:
    rest = len(values) - most
    return ", ".join(map(show, values[:most])) + (f" and {rest:,} more" if rest > 0 else "")
