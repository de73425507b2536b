"""What a dataset holds, as far as its manifest tells. That takes one request."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

from shardkit.format.manifest import Manifest
from shardkit.shards.manifest import read_manifest
from shardkit.storage.opening import StorageOptions, Url, open_store
from shardkit.units import GB, MB, format_size

# A shard ends a little below its bound, so one packed at 64 MB must not count as small.
_SMALL_SHARD_BYTES = 0.9 * 64 * MB
_LARGE_SHARD_BYTES = 1.1 * GB
_MOST_NAMED_FIELDS = 5


@dataclass(frozen=True, slots=True)
class LayerSummary:
    fields: Sequence[str]
    tags: Sequence[str]
    samples: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Description:
    url: str
    layout: str
    samples: int
    shuffled: str
    fields: Mapping[str, int]
    """How many samples have each field."""
    schema: Mapping[str, Any]
    classes: Sequence[str]
    tags: Sequence[str]
    source: Mapping[str, Any]
    shards: int
    blocks: int
    bytes: int
    raw_bytes: int
    shard_bytes: Mapping[str, int]
    """`least`, `median` and `most`."""
    compression: str
    fingerprint: str
    indexed_tars: int
    """How many of the shards are tars that are used where they lie."""
    layers: Sequence[LayerSummary]
    removed: int
    """How many samples are removed and not yet purged. `fields` counts them too."""
    warnings: Sequence[str]


def describe(url: Url, *, storage_options: StorageOptions = None) -> Description:
    store = open_store(url, storage_options)
    manifest = read_manifest(store)
    shards = manifest.shards
    sizes = [(shard.tar or shard).bytes for shard in shards] or [0]
    packed = [shard.bytes for shard in shards if not shard.tar]
    codecs = {"zstd" if shard.name.endswith(".zst") else "none" for shard in shards}
    return Description(
        url=store.url,
        layout=manifest.layout,
        samples=manifest.samples,
        shuffled=manifest.shuffled,
        fields=dict(manifest.fields),
        schema=dict(manifest.schema),
        classes=list(manifest.classes),
        tags=list(manifest.tags),
        source=dict(manifest.source),
        shards=len(shards),
        blocks=sum(shard.blocks for shard in shards),
        bytes=sum(sizes),
        raw_bytes=sum(shard.raw_bytes for shard in shards),
        shard_bytes={"least": min(sizes), "median": median_low(sizes), "most": max(sizes)},
        compression=" and ".join(sorted(codecs, reverse=True)) or "none",
        fingerprint=manifest.fingerprint(),
        indexed_tars=sum(shard.tar is not None for shard in shards),
        layers=[
            LayerSummary(
                layer.contents.names,
                list(layer.tags),
                sum(shard.entry.samples for shard in layer.shards),
                sum(shard.entry.bytes for shard in layer.shards),
            )
            for layer in manifest.layers
        ],
        removed=manifest.stored_samples - manifest.samples,
        warnings=[*_content_warnings(manifest), *_size_warnings(packed or [0])],
    )


def _content_warnings(manifest: Manifest) -> Iterator[str]:
    total = manifest.stored_samples
    # Alternatives, such as `jpg` or `png`, add up to every sample and need no warning.
    partial = {name: count for name, count in manifest.fields.items() if count < manifest.samples}
    if partial and sum(partial.values()) != total:
        named = ", ".join(list(partial)[:_MOST_NAMED_FIELDS])
        more = " and others" if len(partial) > _MOST_NAMED_FIELDS else ""
        yield f"Some samples lack a field that others have: {named}{more}."
    if len(manifest.classes) > 1 and manifest.shuffled == "none":
        yield (
            "The samples were packed unshuffled. If they are sorted by class, batches will be "
            "poorly mixed: pack again without --no-shuffle."
        )


def _size_warnings(sizes: Sequence[int]) -> Iterator[str]:
    if len(sizes) > 1 and (usual := median_low(sizes[:-1])) < _SMALL_SHARD_BYTES:
        yield (
            f"Most shards have about {format_size(usual)}. Each shard costs a request and a "
            "manifest entry, so a --shard-size from 64MB to 1GB serves better."
        )
    if max(sizes) > _LARGE_SHARD_BYTES:
        yield (
            f"The largest shard has {format_size(max(sizes))}. A damaged shard is replaced "
            "whole, so a --shard-size from 64MB to 1GB serves better."
        )
