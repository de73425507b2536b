"""Finding samples by their keys, from the indexes alone."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardkit.dataset.view import View
from shardkit.errors import InputError


class UnknownKeyError(InputError, KeyError):
    """A KeyError too, as Python expects of a mapping."""

    __str__ = InputError.__str__


def read_keys(view: View) -> list[str]:
    return list(view.collect(lambda shard: np.array(view.units.keys(shard), object)).tolist())


def indices_of(view: View, keys: Iterable[str]) -> list[int]:
    """Return the one sample that has each key. It holds only these keys in memory."""
    keys, starts = list(keys), view.units.starts
    wanted, found = set(keys), {}

    def is_wanted(shard: int) -> NDArray[np.bool_]:
        own = view.units.keys(shard)
        mask = np.fromiter(map(wanted.__contains__, own), bool, len(own))
        found.update({int(starts[shard]) + at: own[at] for at in np.flatnonzero(mask).tolist()})
        return mask

    indices = np.flatnonzero(view.collect(is_wanted))
    holders: dict[str, dict[int, int]] = defaultdict(dict)
    # By position, since a view may hold one sample several times.
    for index, position in zip(indices.tolist(), view.positions(indices).tolist(), strict=True):
        holders[found[position]][position] = index
    return [only_holder(view, key, list(holders[key].values())) for key in keys]


def only_holder(view: View, key: str, indices: list[int]) -> int:
    if not indices:
        raise UnknownKeyError(f"No sample of {view.url} has the key {key!r}.")
    if len(indices) > 1:
        raise InputError(
            f"Samples {', '.join(map(str, indices[:10]))} all have the key {key!r}. "
            "Ask for one by its position."
        )
    return indices[0]


class KeyIndex:
    """For many single look-ups, at 16 bytes of memory a sample."""

    def __init__(self, view: View) -> None:
        hashes = view.collect(lambda n: np.fromiter(map(_hashed, view.units.keys(n)), np.uint64))
        self._indices = np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._indices]

    def candidates(self, key: str) -> list[int]:
        """Return the samples that have this key or, very rarely, another with the same hash."""
        wanted = np.uint64(_hashed(key))
        first, stop = (np.searchsorted(self._hashes, wanted, side) for side in ("left", "right"))
        return list(self._indices[first:stop].tolist())


def _hashed(key: str) -> int:
    return xxh3_64_intdigest(key.encode(errors="surrogatepass"))
