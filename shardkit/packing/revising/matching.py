"""Which sample of a dataset each sample of a join's input is meant for."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from shardkit.dataset.keys import read_keys
from shardkit.dataset.positions import Positions
from shardkit.dataset.view import View
from shardkit.errors import InputError
from shardkit.format.revisions import key_digest
from shardkit.packing.revising.join_input import repeated_key
from shardkit.progress import Progress
from shardkit.shards.catalog import Catalog
from shardkit.sources.protocols import Log
from shardkit.units import plural


class KeyMatches(NamedTuple):
    positions: Positions
    """In the dataset, ascending."""
    indices: Positions
    """In the input, for each of those."""


def match_keys(given: View, catalog: Catalog, log: Log, progress: Progress) -> KeyMatches:
    """Read only indexes, and hold a hash of each of the input's keys."""
    hashes = given.collect(lambda shard: _hashed(given.units.keys(shard)))
    order = np.argsort(hashes, kind="stable")
    hashes = hashes[order]
    for key in read_keys(given.subset(order[1:][hashes[1:] == hashes[:-1]][:1])):
        raise repeated_key(key)

    def search(shard: int) -> Positions:
        own = _hashed(catalog.open(shard).keys())
        nearest = hashes.searchsorted(own).clip(max=len(hashes) - 1)
        found = np.flatnonzero(hashes[nearest] == own)
        progress.advance(1)
        return np.stack([found + catalog.starts[shard], order[nearest[found]]])

    progress.start("Matching keys", len(catalog), "shards")
    with catalog.pool() as pool:
        pairs = np.hstack([np.empty((2, 0), np.int64), *pool.map(search, range(len(catalog)))])
    is_stored = np.bincount(pairs[1], minlength=len(given)) > 0
    positions, indices = pairs[:, ~catalog.is_removed(pairs[0])]
    holders = np.bincount(indices, minlength=len(given))
    purged = set(catalog.manifest.purged_keys)
    absent = read_keys(given.subset(~is_stored))
    unknown = [key for key in absent if key_digest(key) not in purged]
    _report_unknown(unknown, len(given), catalog, log)
    for key in read_keys(given.subset(holders > 1)):
        log.bad(f"Several samples of {catalog.store.url} have the input's key {key!r}.")
    if removed := int((holders == 0).sum()) - len(unknown):
        progress.note(f"Leaving out the fields of {plural(removed, 'removed sample')}.")
    is_clear = holders[indices] == 1
    if not is_clear.any():
        raise InputError(f"None of the input is for a sample of {catalog.store.url}.")
    return KeyMatches(positions[is_clear], indices[is_clear])


def _hashed(keys: Iterable[str]) -> NDArray[Any]:
    digests = (xxh3_128_digest(key.encode(errors="surrogatepass")) for key in keys)
    return np.frombuffer(b"".join(digests), "S16")


def _report_unknown(keys: list[str], total: int, catalog: Catalog, log: Log) -> None:
    url = catalog.store.url
    if len(keys) == total and len(catalog):
        raise InputError(
            f"{url} has none of the input's keys, such as {keys[0]!r}. Its own look like "
            f"{catalog.open(0).keys()[0]!r}."
        )
    for number, key in enumerate(keys):
        others = f", nor {len(keys) - 1:,} more of its keys" if len(keys) > 1 and not number else ""
        log.bad(f"No sample of {url} has the input's key {key!r}{others}.")
