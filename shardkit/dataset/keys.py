"""Finding a sample by its key, at 16 bytes of memory a sample."""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardkit.dataset.view import View
from shardkit.errors import InputError


class UnknownKeyError(InputError, KeyError):
    """A KeyError too, as Python expects of a mapping."""

    __str__ = InputError.__str__


class KeyIndex:
    def __init__(self, view: View) -> None:
        def hashed_keys(number: int) -> NDArray[np.uint64]:
            return np.fromiter(map(_hashed, view.shards.open(number).keys()), np.uint64)

        numbers = view.shard_numbers()
        with view.shards.pool() as pool:
            by_shard = dict(zip(numbers, pool.map(hashed_keys, numbers), strict=True))
        hashes = view.pick(by_shard) if numbers else np.empty(0, np.uint64)
        self._indices = np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._indices]

    def candidates(self, key: str) -> list[int]:
        """Return the samples that have this key or, very rarely, another with the same hash."""
        wanted = np.uint64(_hashed(key))
        first, stop = (np.searchsorted(self._hashes, wanted, side) for side in ("left", "right"))
        return list(self._indices[first:stop].tolist())


def _hashed(key: str) -> int:
    return xxh3_64_intdigest(key.encode(errors="surrogatepass"))
