"""`pack --join`: new fields for existing samples, as a layer of shards beside theirs."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, Protocol

from shardkit.dataset.block_map import BlockMap, runs
from shardkit.dataset.positions import Positions, split_sorted
from shardkit.dataset.records import RecordBatch, read_batches
from shardkit.dataset.units import StoredSamples
from shardkit.dataset.view import View
from shardkit.errors import InputError, warn
from shardkit.format.index import encode_gaps
from shardkit.format.manifest import ROWS_LAYOUT, Manifest
from shardkit.format.revisions import JOIN, Contents, Layer, LayerShard
from shardkit.format.shard import layer_name
from shardkit.packing.revising.join_input import JoinInput, as_columns, read_input
from shardkit.packing.revising.joined_rows import JoinedRows
from shardkit.packing.revising.joined_samples import JoinedSamples
from shardkit.packing.revising.matching import match_keys
from shardkit.packing.revising.reviser import Reviser
from shardkit.packing.shards import PackedShard
from shardkit.packing.steps import PackOutcome
from shardkit.progress import Progress
from shardkit.sources.drafts import Draft
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log
from shardkit.storage.opening import Url
from shardkit.units import format_size, listed, plural


class JoinedContent(Protocol):
    """What a join does with its input, which depends on the dataset's layout."""

    shard_schema: dict[str, Any]
    replaced: dict[str, int]
    """For each field, how many samples had it before."""
    stale_tags: list[str]
    """The dataset's tags that may mirror a field which is joined."""

    def drafts(self, batch: RecordBatch, positions: Positions) -> Iterator[Draft]:
        """Encode the input's next samples, which are for these positions."""

    def describe(self, shards: Sequence[PackedShard]) -> tuple[Contents, dict[str, Any]]:
        """Return what the layer holds, and what changes in the manifest."""


def join(given: Any, dest: Url, options: PackOptions, log: Log, progress: Progress) -> PackOutcome:
    with Reviser(dest, "join", options, progress) as reviser:
        read = read_input(given, reviser, log)
        try:
            layer = _add_layer(read, reviser, log)
        except InputError:
            reviser.discard_join_input()
            raise
        reviser.discard_join_input()
        entries, total = [shard.entry for shard in layer.shards], reviser.manifest.samples
    return PackOutcome(reviser.store.url, read.job, entries, total, read.kept_shards, read.left_out)


def _add_layer(read: JoinInput, reviser: Reviser, log: Log) -> Layer:
    old, catalog = reviser.manifest, reviser.catalog()
    positions, indices = match_keys(read.view, catalog, log, reviser.progress)
    values = keyed = read.view.subset(indices)
    content: JoinedContent
    if old.layout == ROWS_LAYOUT:
        if read.job.layout != ROWS_LAYOUT:
            values = as_columns(read.view, reviser).subset(indices)
        content = JoinedRows(values, keyed, catalog, reviser.options)
    else:
        content = JoinedSamples(values, positions, catalog, reviser.options)
    reviser.begin()
    shards = _write(values, positions, content, reviser)
    contents, changes = content.describe(list(shards.values()))
    tags = sorted({tag for shard in shards.values() for tag in shard.tags})
    layer = Layer(
        contents, tags, tuple(LayerShard(n, each.entry, each.fields) for n, each in shards.items())
    )
    if old.layers and _identity(old.layers[-1]) == _identity(layer):
        reviser.progress.note("The last join added just this, so nothing changes.")
        return old.layers[-1]
    layers, every_tag = (*old.layers, layer), sorted({*old.tags, *tags})
    new = old.revised(JOIN, layers=layers, base=old.base_contents, tags=every_tag, **changes)
    reviser.publish(new)
    _warn_of_effects(content, new, layer)
    return layer


def _write(
    values: View, positions: Positions, content: JoinedContent, reviser: Reviser
) -> dict[int, PackedShard]:
    """Cut the layer where the base's blocks are cut, so that a window reads only its own."""
    base, revision = reviser.catalog().base(), len(reviser.manifest.revisions) + 1
    blocks = BlockMap.of(View(StoredSamples(base), positions)).blocks
    compressed, shards = reviser.options.zstd_level is not None, {}
    reviser.progress.start("Joining", len(positions), "samples")

    def drafts(batches: _BatchCutter, part: slice) -> Iterator[Draft]:
        for block in runs(blocks[part]):
            own = positions[part][block]
            for batch in batches.take(len(own)):
                yield from content.drafts(batch, own[: len(batch)])
                own = own[len(batch) :]
                reviser.progress.advance(len(batch))

    with closing(read_batches(values)) as every:
        batches = _BatchCutter(every)
        for number, part in split_sorted(positions, base.starts):
            held = positions[part] - base.starts[number]
            gaps = encode_gaps(held) if len(held) < base.manifest.shards[number].samples else {}
            name, schema = layer_name(revision, number, compressed), content.shard_schema | gaps
            shards[number] = reviser.write_shard(name, schema, drafts(batches, part))
    return shards


class _BatchCutter:
    def __init__(self, batches: Iterator[RecordBatch]) -> None:
        self._batches = batches
        self._rest: RecordBatch | None = None

    def take(self, count: int) -> Iterator[RecordBatch]:
        """Yield the next `count` samples, in one batch or more."""
        while count:
            batch = self._rest or next(self._batches)
            first, self._rest = batch.take(slice(count)), batch.take(slice(count, None))
            count -= len(first)
            yield first


def _identity(layer: Layer) -> list[tuple[int, str]]:
    return [(shard.base, shard.entry.footer_checksum) for shard in layer.shards]


def _warn_of_effects(content: JoinedContent, manifest: Manifest, layer: Layer) -> None:
    for name, count in content.replaced.items():
        if count:
            warn(f"The join replaced the field {name!r} of {plural(count, 'sample')}.")
    if stale := [name for name in content.stale_tags if name not in layer.tags]:
        warn(
            f"The join brought new values for {listed(stale)}, and left the tag of that name as "
            "it was. To update it too, join again with --tag-field."
        )
    base = sum(entry.raw_bytes for entry in manifest.shards)
    if (added := sum(entry.raw_bytes for entry in manifest.all_shards) - base) > 4 * base:
        warn(
            f"The joined fields now take {format_size(added)}, beside {format_size(base)} that "
            "were packed. A stream sizes its windows by the latter, so lower its shuffle_bytes, "
            "or pack the dataset anew."
        )
