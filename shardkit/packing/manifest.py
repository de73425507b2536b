"""The manifest of what was packed, and what a user should hear about it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from shardkit.errors import InputError, warn
from shardkit.format.manifest import SAMPLES_LAYOUT, Manifest
from shardkit.format.revisions import APPEND, INDEX, Revision
from shardkit.packing.shards import PackedShard
from shardkit.shards.reader import ShardReader
from shardkit.storage.store import Store
from shardkit.units import MB, GiB, format_size, plural


def check_shard_size(size: int) -> None:
    if size < 64 * MB:
        warn(
            f"--shard-size {format_size(size)} is below 64 MB. That works, but more shards mean "
            "more requests to upload and stream them, and a larger manifest."
        )
    elif size > GiB:
        warn(
            f"--shard-size {format_size(size)} is above 1 GB. That works, but an interrupted pack "
            "loses more work, and a damaged shard takes longer to replace."
        )


def check_appendable(base: Manifest | None, layout: str, url: str) -> None:
    if base and base.layout != layout:
        raise InputError(
            f"{url} has the layout `{base.layout}`, and this input packs to `{layout}`. "
            "Tables and other samples cannot share a dataset, so pack it elsewhere."
        )


def check_takes_rows(base: Manifest | None, url: str) -> None:
    if base and base.layers and base.layout != SAMPLES_LAYOUT:
        raise InputError(
            f"Columns were joined to the table at {url}, so rows cannot be appended to it. First "
            "make the columns its own, by packing it onto itself with --overwrite."
        )


def build_manifest(base: Manifest | None, new: Manifest, shards: Sequence[PackedShard]) -> Manifest:
    """Return `base` followed by `shards`, of which `new` says all that they do not themselves."""
    if not base and not shards:
        raise InputError("There are no samples to pack, so nothing was written.")
    _warn_of_renamed(shards)
    tags = {tag for shard in shards for tag in shard.tags}
    if base and shards:
        missing = set(base.tags) - tags
        if base.classes:
            missing.discard("cls")  # `pack` warns of that before it starts.
        _warn_of_missing_tags(sorted(missing))
    old = base or replace(new, shards=())
    fields = Counter(old.fields)
    for shard in shards:
        fields.update(shard.fields)
    # Appended samples are mixed among themselves at most.
    mixed = "none" if "none" in (old.shuffled, new.shuffled) else "buffer"
    is_indexed = any(shard.entry.tar for shard in shards)
    if base and (base.revisions or is_indexed):
        revised = _next_revision(base, shards)
        new = replace(revised, schema=new.schema, classes=new.classes, source=new.source)
    elif is_indexed:
        new = replace(new, revisions=(Revision(INDEX),))
    return replace(
        new,
        shards=(*old.shards, *(shard.entry for shard in shards)),
        fields=dict(fields),
        tags=sorted({*old.tags, *tags}),
        classes=new.classes or old.classes,
        source={**old.source, **new.source, "kind": old.source.get("kind")},
        shuffled=mixed if base else new.shuffled,
    )


def _next_revision(old: Manifest, shards: Sequence[PackedShard]) -> Manifest:
    if old.base is None:
        return old.revised(APPEND)
    fields = sorted({*old.base.fields, *(name for shard in shards for name in shard.fields)})
    return old.revised(APPEND, base=replace(old.base, fields=fields))


def warn_of_known_keys(store: Store, base: Manifest | None, shards: Sequence[PackedShard]) -> None:
    """Notice the same input being appended twice, which the first new shard is enough for."""
    if not base or base.layout != SAMPLES_LAYOUT:
        return
    new = set(ShardReader.open(store, shards[0].entry).keys())
    removed, first = set(chain.from_iterable(base.removals)), 0
    for entry in base.shards:
        keys = enumerate(ShardReader.open(store, entry).keys(), first)
        first += entry.samples
        if known := {key for position, key in keys if key in new and position not in removed}:
            warn(
                f"The dataset already had some of the appended keys, such as {min(known)!r}. "
                "It now holds both samples for each."
            )
            return


def _warn_of_renamed(shards: Sequence[PackedShard]) -> None:
    if renamed := sum(shard.renamed for shard in shards):
        key = next(shard.first_renamed for shard in shards if shard.renamed)
        warn(
            f"{plural(renamed, 'key')} repeated within a shard and got a number, so that every "
            f"sample is kept: the second {key!r} is now '{key}~2'."
        )


def _warn_of_missing_tags(missing: Sequence[str]) -> None:
    if missing:
        warn(
            f"The appended samples lack the dataset's tag {', '.join(missing)}, so `tag` gives "
            "None for them. Where tags come from --tag-field, an append needs it again."
        )
