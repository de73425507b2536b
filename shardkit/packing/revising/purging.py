"""`remove --purge`: writing the shards that hold removed samples again, without them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.layers import LayerSamples
from shardkit.dataset.positions import Positions, split_sorted
from shardkit.dataset.records import read_records
from shardkit.dataset.revised import samples_of
from shardkit.dataset.view import View
from shardkit.errors import InputError, StorageError, warn
from shardkit.format.index import encode_gaps
from shardkit.format.manifest import ROWS_LAYOUT, Manifest, ShardEntry
from shardkit.format.revisions import PURGE, Layer, LayerShard, key_digest
from shardkit.format.rows import RowsLayout, block_number
from shardkit.format.rows_schema import Schema
from shardkit.packing.revising.reviser import Reviser
from shardkit.packing.shards import PackedShard
from shardkit.packing.stored_blocks import EncodedRows, samples_draft, stored_blocks
from shardkit.shards.catalog import Catalog
from shardkit.shards.reader import ShardReader
from shardkit.shards.replacement import recover_command
from shardkit.sources.drafts import Draft
from shardkit.threads import ThreadPool
from shardkit.transfer.tasks import run_all
from shardkit.units import listed

_MOST_PURGED_KEYS = 100_000
_SHARDS_AT_ONCE = 4
# The others describe the samples one by one, and are made anew.
_SCHEMA_KEYS = ("layout", "key", "fields")
_NAME_END = re.compile(r"(\.r\d+)?(?=\.tar(\.zst)?\Z)")


class _Rewrite(NamedTuple):
    catalog: Catalog
    number: int
    kept: NDArray[np.bool_]
    """For each sample of the shard."""
    held: Positions | None = None
    """Which samples of the new base shard the kept ones belong to, unless to all in turn."""

    @property
    def name(self) -> str:
        return self.catalog.manifest.shards[self.number].name


def check_possible(reviser: Reviser, manifest: Manifest) -> None:
    catalog = reviser.catalog(manifest)
    numbers = [number for number, _ in split_sorted(catalog.removed, catalog.starts)]
    for tar in filter(None, (manifest.shards[number].tar for number in numbers)):
        raise InputError(
            f"A removed sample lies in the indexed tar {tar.name}, which shardkit never changes, "
            "so nothing was done. Remove without --purge, write what is left with `shardkit pack "
            f"{reviser.store.url} NEW`, and delete the tars."
        )
    # Its receipt names shards, and without that a second run would add its samples again.
    if numbers and any(receipt.appends for receipt in reviser.publication.receipts):
        raise InputError(
            f"An append to {reviser.store.url} was killed after it had published, so nothing was "
            "done. Run that command again first, or if it will never be repeated, "
            f"`{recover_command(reviser.store.url, '--discard')}`."
        )


def purge(reviser: Reviser) -> int:
    """Return how many samples are gone for good."""
    old, catalog = reviser.manifest, reviser.catalog()
    if len(catalog.removed):
        reviser.begin()
        reviser.publish(_without_removed(reviser, catalog))
    # What unfinished writers have left may hold the samples too.
    reviser.publication.has_leftovers = True
    reviser.publication.discard()
    reviser.publication.discard_join_input(in_store=True)
    names = {file.name for file in old.files} - {file.name for file in reviser.manifest.files}
    if left := sorted(filter(reviser.store.stat, names)):
        raise StorageError(
            f"{listed(left)} in {reviser.store.url} could not be deleted. Check the right to "
            "delete there, and run this again."
        )
    if len(catalog.removed) and (words := old.source.get("vocabularies")):
        warn(f"The manifest still lists every value that {listed(list(words))} ever had.")
    return len(catalog.removed)


def _without_removed(reviser: Reviser, catalog: Catalog) -> Manifest:
    old, rewrites = catalog.manifest, list(_rewrites(catalog))
    keys, fields = _describe_removed(reviser, catalog)
    reviser.progress.start("Purging", len(rewrites), "shards")

    def rewrite(each: _Rewrite) -> PackedShard | None:
        shard = _write(reviser, each, len(old.revisions) + 1) if each.kept.any() else None
        reviser.progress.advance(1)
        return shard

    with ThreadPool(_SHARDS_AT_ONCE) as pool:
        written = run_all(pool, rewrite, rewrites, drain_on=(Exception,))
    new = {each.name: shard for each, shard in zip(rewrites, written, strict=True)}
    numbers: dict[int, int] = {}
    shards: list[ShardEntry] = []
    for number, entry in enumerate(old.shards):
        if (shard := new.get(entry.name)) or entry.name not in new:
            numbers[number] = len(shards)
            shards.append(shard.entry if shard else entry)
    return old.revised(
        PURGE,
        shards=tuple(shards),
        layers=tuple(_layer(layer, new, numbers) for layer in old.layers),
        fields=dict(Counter(old.fields) - fields),
        removals=(),
        purged_samples=old.purged_samples + len(catalog.removed),
        purged_keys=(*old.purged_keys, *map(key_digest, keys))[-_MOST_PURGED_KEYS:],
    )


def _layer(layer: Layer, new: dict[str, PackedShard | None], numbers: dict[int, int]) -> Layer:
    shards = []
    for old in layer.shards:
        if shard := new.get(old.entry.name):
            shards.append(LayerShard(numbers[old.base], shard.entry, shard.fields))
        elif old.entry.name not in new:
            shards.append(replace(old, base=numbers[old.base]))
    return replace(layer, shards=tuple(shards))


def _describe_removed(reviser: Reviser, catalog: Catalog) -> tuple[Sequence[str], Counter[str]]:
    """Return the removed samples' keys, and how many of them have each field."""
    before = reviser.catalog(replace(catalog.manifest, removals=()))
    is_table = catalog.manifest.layout == ROWS_LAYOUT
    keys, fields = [], Counter[str]()
    for record in read_records(View(samples_of(before, () if is_table else None), catalog.removed)):
        keys.append(record.key)
        fields.update(record.fields.keys())
    return keys, fields


def _rewrites(catalog: Catalog) -> Iterator[_Rewrite]:
    """Yield one for each shard, of the base or of a layer, that holds a removed sample."""
    layers = [LayerSamples(catalog, n, None) for n in range(len(catalog.manifest.layers))]
    for number, part in split_sorted(catalog.removed, catalog.starts):
        kept = np.ones(catalog.manifest.shards[number].samples, bool)
        kept[catalog.removed[part] - catalog.starts[number]] = False
        yield _Rewrite(catalog, number, kept)
        for layer in layers:
            held = layer.held(number)
            moved = (kept.cumsum() - 1)[held[kept[held]]]
            is_dense = len(moved) == kept.sum()
            if len(held) and not (np.array_equal(moved, held) and kept[held].all()):
                own = layer.numbers[number]
                yield _Rewrite(layer.samples.catalog, own, kept[held], None if is_dense else moved)


def _write(reviser: Reviser, rewrite: _Rewrite, revision: int) -> PackedShard:
    shard = rewrite.catalog.open(rewrite.number)
    schema = {name: each for name, each in shard.schema().items() if name in _SCHEMA_KEYS}
    layout = RowsLayout(Schema.from_json(schema)) if schema["layout"] == ROWS_LAYOUT else None
    if rewrite.held is not None:
        schema |= encode_gaps(rewrite.held)
    name = _NAME_END.sub(f".r{revision}", shard.name, count=1)
    return reviser.write_shard(name, schema, _drafts(shard, rewrite.kept, layout))


def _drafts(
    shard: ShardReader, kept: NDArray[np.bool_], table: RowsLayout | None
) -> Iterator[Draft]:
    blocks = stored_blocks(shard, range(len(shard.blocks)), is_table=bool(table))
    for block, start in zip(blocks, shard.blocks.starts[:-1].tolist(), strict=True):
        rows = np.flatnonzero(kept[start : start + len(block.keys)]).tolist()
        if not rows:
            continue
        if not table:
            draft = samples_draft(block)
            yield replace(draft, records=[draft.records[row] for row in rows])
        elif len(rows) == len(block.keys):
            yield EncodedRows(block)
        else:
            columns = [each[rows] for each in table.decode(memoryview(block.tar), len(block.keys))]
            tags = {name: [values[row] for row in rows] for name, values in block.tags.items()}
            number, compressed = block_number(block.tar), shard.blocks.compressed
            yield EncodedRows(table.encode(number, columns, tags, compressed))
