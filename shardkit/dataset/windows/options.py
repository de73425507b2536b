"""The arguments of `Dataset.windows`, checked."""

import json
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np

from shardkit.errors import UsageError
from shardkit.units import whole_number

_LARGEST_SIZE = 2**15


@dataclass(frozen=True, slots=True)
class WindowOptions:
    size: int
    at: str
    ignore: float | None
    stride: int
    count: int
    fill: float | None
    """None reflects the scene."""

    @classmethod
    def parse(
        cls, size: int, at: str, ignore: Any, stride: int | None, count: int | None, fill: Any
    ) -> Self:
        size = whole_number(size, "size", least=1)
        if size > _LARGEST_SIZE:
            raise UsageError(f"size is {size:,}; the limit is {_LARGEST_SIZE:,} pixels.")
        if at not in ("labels", "grid", "random"):
            raise UsageError(f"at is {at!r}, expected 'labels', 'grid' or 'random'.")
        for name, value, own in (("stride", stride, "grid"), ("count", count, "random")):
            if value is not None and at != own:
                raise UsageError(f"{name} is for at={own!r}, and at is {at!r}.")
        stride = whole_number(size if stride is None else stride, "stride", least=1)
        if stride > size:
            raise UsageError(
                f"stride is {stride:,}, which would leave pixels between windows of {size:,}. "
                "Pass at most the size, and choose fewer windows with `subset`."
            )
        if at == "random" and count is None:
            raise UsageError("at='random' needs count, the number of windows in an epoch.")
        count = 0 if count is None else whole_number(count, "count", least=1)
        ignore = None if ignore is None else _number(ignore, "ignore", "None")
        reflects = isinstance(fill, str) and fill == "reflect"
        fill = None if reflects else _number(fill, "fill", "'reflect'")
        return cls(size, at, ignore, stride, count, fill)

    def stamp(self) -> bytes:
        return json.dumps(["windows", *astuple(self)]).encode()


def _number(value: Any, option: str, alternative: str) -> float:
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, int | float):
        raise UsageError(f"{option} is {value!r:.60}, expected a number or {alternative}.")
    return int(number) if isinstance(number, int) or number.is_integer() else number
