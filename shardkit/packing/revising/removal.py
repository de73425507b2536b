"""`remove`: samples leave a dataset by a line in its manifest."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardkit.errors import InputError, ShardkitError, UsageError, warn
from shardkit.format.revisions import REMOVE, key_digest
from shardkit.format.values import to_key
from shardkit.packing.revising import purging
from shardkit.packing.revising.reviser import Reviser
from shardkit.progress import SILENT, Progress
from shardkit.shards.catalog import Catalog
from shardkit.sources.options import PackOptions
from shardkit.storage.opening import StorageOptions, Url
from shardkit.units import listed, plural

_REPEAT_MARK = re.compile(r"~\d+\Z")


@dataclass(frozen=True, slots=True)
class Removed:
    url: str
    samples: int
    """How many this run removed."""
    unknown: Sequence[str]
    already_removed: Sequence[str]
    """The keys that changed nothing."""
    purged: int
    """How many samples' bytes were deleted, those of earlier removals too."""
    total_samples: int
    """How many are left."""


class _KeyHolders(NamedTuple):
    positions: list[int]
    """Of the samples that are still there, ascending."""
    unknown: list[str]
    already_removed: list[str]
    renamed: list[str]
    """The keys, such as `a~2`, that stay and that a wanted one may have become when it repeated."""


def remove(
    url: Url,
    keys: Iterable[str | int] | str | int = (),
    purge: bool = False,
    *,
    storage_options: StorageOptions = None,
    _progress: Progress = SILENT,
) -> Removed:
    """Take every sample that has one of `keys` out of a dataset, for all who open it from now on.

    This rewrites no shard. With `purge`, those that hold any removed sample are written again
    without it. It fails only if none of the keys was ever there.
    """
    several = isinstance(keys, Iterable) and not isinstance(keys, str | bytes)
    wanted = list(dict.fromkeys(map(_as_key, keys if several else [keys])))  # type: ignore[arg-type]
    if not isinstance(purge, bool):
        raise UsageError(f"purge is {purge!r:.60}, expected True or False.")
    if not (wanted or purge):
        raise UsageError("There is nothing to remove. Give keys, or purge earlier removals.")
    options = PackOptions.parse(storage_options=storage_options)
    with Reviser(url, "remove", options, _progress) as reviser:
        found = _find(reviser.catalog(), wanted, _progress)
        if wanted and len(found.unknown) == len(wanted):
            raise InputError(
                f"{reviser.store.url} never had a sample with the key {listed(wanted, 3)}, so "
                "nothing was changed. A file's key is its relative path without the suffix."
            )
        manifest = reviser.manifest
        if found.positions:
            manifest = manifest.revised(REMOVE, removals=(*manifest.removals, found.positions))
        if purge:
            purging.check_possible(reviser, manifest)
        if found.positions:  # At once, since a purge can take hours.
            reviser.publish(manifest)
        try:
            purged = purging.purge(reviser) if purge else 0
        except ShardkitError as error:
            error.args = (f"The samples are removed, but the purge did not finish. {error}",)
            raise
    if unknown := found.unknown:
        warn(f"The dataset never had {plural(len(unknown), 'key')}: {listed(unknown, 3)}.")
    if found.renamed:
        warn(
            f"The dataset still has {listed(found.renamed)}. `pack` names a sample so when its key "
            "repeats; if that is how they came about, remove them too."
        )
    return Removed(
        reviser.store.url,
        len(found.positions),
        unknown,
        found.already_removed,
        purged,
        manifest.samples,
    )


def _as_key(value: object) -> str:
    try:
        return to_key(value)
    except InputError:
        raise UsageError(f"{value!r:.60} is no key, expected text or an integer.") from None


def _find(catalog: Catalog, keys: Sequence[str], progress: Progress) -> _KeyHolders:
    wanted, removed = set(keys), set(catalog.removed.tolist())

    def search(shard: int) -> dict[int, str]:
        own = enumerate(catalog.open(shard).keys(), int(catalog.starts[shard]))
        found = {
            position: key
            for position, key in own
            if key in wanted or ("~" in key and _REPEAT_MARK.sub("", key) in wanted)
        }
        progress.advance(1)
        return found

    progress.start("Searching", len(catalog), "shards")
    with catalog.pool() as pool:
        searched = pool.map(search, range(len(catalog) if keys else 0))
        holders = {position: key for found in searched for position, key in found.items()}
    kept = {position: key for position, key in holders.items() if position not in removed}
    live = {position: key for position, key in kept.items() if key in wanted}
    stored, present = set(holders.values()), set(live.values())
    purged = set(catalog.manifest.purged_keys)
    found = _KeyHolders(list(live), [], [], sorted(set(kept.values()) - wanted))
    for key in keys:
        if key not in present:
            is_known = key in stored or key_digest(key) in purged
            (found.already_removed if is_known else found.unknown).append(key)
    return found
