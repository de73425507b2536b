"""Which shards hold a view's tokens, when they may have been joined to it."""

from collections.abc import Sequence

import numpy as np

from shardkit.dataset.layers import LayerSamples
from shardkit.dataset.positions import Positions, split_sorted
from shardkit.dataset.view import View
from shardkit.errors import InputError
from shardkit.format.manifest import ROWS_LAYOUT, ShardEntry
from shardkit.format.revisions import Contents
from shardkit.shards.catalog import Catalog
from shardkit.units import listed


def shards_with(view: View, fields: Sequence[str]) -> tuple[Catalog, Positions | None]:
    """Return shards without layers that hold `fields`, and the view's sorted positions in them."""
    catalog, manifest = view.catalog, view.catalog.manifest
    selection = None if view.selection is None else np.sort(view.selection)
    layers = [LayerSamples(catalog, number, fields) for number in range(len(manifest.layers))]
    if not layers or not set(fields) <= set(Contents([*manifest.fields], manifest.schema).names):
        return catalog, selection
    if not (layers := [layer for layer in reversed(layers) if layer.names]):
        return catalog.base(), selection
    positions = np.arange(len(view)) if selection is None else selection

    def find(shard: int, part: slice) -> tuple[Contents, ShardEntry, Positions]:
        """Return the latest shard that has the fields, and where the samples lie in it."""
        for layer in layers:
            is_held, own = layer.find(shard, positions[part])
            if is_held.all() and set(layer.names) == set(fields):
                number = layer.numbers[shard]
                inside = own - layer.samples.starts[number]
                return layer.layer.contents, layer.layer.shards[number].entry, inside
            if is_held.any():
                raise _scattered(view, fields)
        return (
            manifest.base_contents,
            manifest.shards[shard],
            positions[part] - catalog.starts[shard],
        )

    with catalog.pool() as pool:
        found = list(pool.map(lambda each: find(*each), split_sorted(positions, catalog.starts)))
    if not found:
        return catalog.base(), selection
    contents, entries, insides = zip(*found, strict=True)
    if manifest.layout == ROWS_LAYOUT and contents.count(contents[0]) < len(contents):
        raise _scattered(view, fields)
    part = catalog.part(entries, contents[0] if manifest.schema else Contents(fields, {}), ())
    chosen = np.concatenate([start + own for start, own in zip(part.starts, insides, strict=False)])
    return part, None if np.array_equal(chosen, np.arange(part.starts[-1])) else chosen


def _scattered(view: View, fields: Sequence[str]) -> InputError:
    return InputError(
        f"Rows of tokens are cut straight from stored blocks, so {listed(fields)} must come from "
        f"one join for all the samples of a shard, and in {view.url} they do not. Join them again "
        f"in one go, or apply the joins with `shardkit pack {view.url} NEW`."
    )
