"""A tag's values, read from the indexes alone."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.view import View
from shardkit.errors import InputError
from shardkit.format.index import Tag


class CodedTag(NamedTuple):
    codes: NDArray[np.int64]
    values: list[Any]
    """By code, in an order that does not depend on the order of the samples."""


def read_tag(view: View, name: str) -> NDArray[Any]:
    units = view.units
    if name not in units.tag_names:
        known = ", ".join(map(repr, units.tag_names))
        if not (known or view.is_stored):
            raise InputError("This view has no tags. Ask the dataset that it was made from.")
        raise InputError(
            f"{view.url} has no tag {name!r}. "
            + (f"Its tags are {known}." if known else "It has none; pack it with --tag-field.")
        )
    sizes = np.diff(units.starts).tolist()
    return view.collect(lambda n: _as_array(units.tags(n).get(name), sizes[n]))


def coded(tag: NDArray[Any]) -> CodedTag:
    """Number the distinct values. None comes first, and NaN counts as None."""
    if tag.dtype != object and not (tag.dtype.kind == "f" and np.isnan(tag).any()):
        distinct, codes = np.unique(tag, return_inverse=True)
        return CodedTag(codes.astype(np.int64, copy=False), distinct.tolist())
    values = [value if value == value else None for value in tag.tolist()]
    ordered = sorted(set(values), key=lambda v: (v is not None, isinstance(v, str), v))
    code_of = {value: code for code, value in enumerate(ordered)}
    return CodedTag(np.fromiter(map(code_of.__getitem__, values), np.int64, len(values)), ordered)


def _as_array(values: Sequence[Tag] | NDArray[Any] | None, count: int) -> NDArray[Any]:
    """Return values of one type in that type, and any others as the objects that they are."""
    if isinstance(values, np.ndarray):
        return values
    values = values or [None] * count
    kinds = set(map(type, values))
    if len(kinds) == 1 and None not in values:
        with suppress(OverflowError):
            return np.array(values, dtype=kinds.pop())
    return np.array(values, dtype=object)
