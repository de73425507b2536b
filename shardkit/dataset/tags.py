"""A tag's values, read from the indexes alone."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.view import View
from shardkit.errors import InputError
from shardkit.format.index import Tag


def read_tag(view: View, name: str) -> NDArray[Any]:
    manifest = view.shards.manifest
    if name not in manifest.tags:
        known = ", ".join(map(repr, manifest.tags))
        raise InputError(
            f"{view.shards.store.url} has no tag {name!r}. "
            + (f"Its tags are {known}." if known else "It has none; pack it with --tag-field.")
        )

    def read(number: int) -> NDArray[Any]:
        values = view.shards.open(number).tags().get(name)
        return _as_array(values or [None] * manifest.shards[number].samples)

    numbers = view.shard_numbers()
    if not numbers:
        return np.empty(0, object)
    with view.shards.pool() as pool:
        by_shard = dict(zip(numbers, pool.map(read, numbers), strict=True))
    if len({values.dtype.kind for values in by_shard.values()}) > 1:
        # NumPy would turn the numbers of one shard into the text of another.
        by_shard = {number: values.astype(object) for number, values in by_shard.items()}
    return view.pick(by_shard)


def _as_array(values: Sequence[Tag]) -> NDArray[Any]:
    """Return values of one type in that type, and any others as the objects that they are."""
    kinds = set(map(type, values))
    if len(kinds) == 1 and None not in values:
        with suppress(OverflowError):
            return np.array(values, dtype=kinds.pop())
    return np.array(values, dtype=object)
