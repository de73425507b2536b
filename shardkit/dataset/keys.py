"""Finding samples by their keys, from the indexes alone."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardkit.dataset.view import View
from shardkit.errors import InputError, warn
from shardkit.format.revisions import key_digest
from shardkit.units import plural


class UnknownKeyError(InputError, KeyError):
    """A KeyError too, as Python expects of a mapping."""

    __str__ = InputError.__str__


def read_keys(view: View) -> list[str]:
    return list(view.collect(lambda shard: np.array(view.units.keys(shard), object)).tolist())


def with_keys(view: View, keys: Iterable[str]) -> View:
    """Return the one sample that has each key. It holds only these keys in memory.

    Removed keys are left out with a warning, so that a list of keys outlives a removal.
    """
    if (former := view.before_removals()) is None:
        return View(view.units, np.array(_positions_of(view, list(keys)), np.int64))
    positions = _positions_of(former, keys := list(keys))
    chosen = View.without_removed(view.units, np.array(positions, np.int64))
    if missing := len(keys) - len(chosen):
        warn(f"The subset lacks {plural(missing, 'key')}, removed from {view.url}.")
    return chosen


def _positions_of(view: View, keys: list[str]) -> list[int]:
    wanted, found, starts = set(keys), {}, view.units.starts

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
    removed, purged = set(view.catalog.removed.tolist()), set(view.catalog.manifest.purged_keys)
    positions = []
    for key in keys:
        if live := [index for position, index in holders[key].items() if position not in removed]:
            positions.append(view.position(only_holder(view, key, live)))
        elif holders[key]:
            positions.append(min(holders[key]))
        elif key_digest(key) not in purged:
            only_holder(view, key, [])
    return positions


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
