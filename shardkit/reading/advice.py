"""Warnings about settings that work, but not as well as the user will expect."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

import numpy as np

from shardkit.dataset.fetching import Arrival
from shardkit.dataset.view import Positions
from shardkit.errors import CorruptDataError, warn
from shardkit.format.manifest import SAMPLES_LAYOUT
from shardkit.reading.supply import Supply
from shardkit.units import GB, format_size

# Fewer changes of class than this could be absent by chance.
_FEWEST_EXPECTED_CHANGES = 32


def warn_of_poor_order(supply: Supply) -> None:
    if supply.own_order is not None and supply.raw_bytes > supply.mixing.shuffle_bytes:
        warn(
            "This view is read in the order of its indices, which are not sorted, so blocks will "
            "be fetched many times. Sort the indices that you pass to `subset`."
        )
    if _may_mix_poorly(supply) and _is_sorted_by_class(supply):
        _warn_of_sorted_classes(supply)


def judging_first_window(
    supply: Supply, gather: Callable[[Positions], Arrival], windows: Iterator[Positions]
) -> Iterator[Arrival]:
    """Gather the windows. With no tag to go by, the first shows whether classes are sorted."""
    manifest = supply.view.shards.manifest
    untagged = "cls" in manifest.fields and "cls" not in manifest.tags
    if untagged and manifest.layout == SAMPLES_LAYOUT and _may_mix_poorly(supply):
        for positions in islice(windows, 1):
            yield _judged(supply, positions, gather(positions))
    yield from map(gather, windows)


def warn_of_memory(supply: Supply, lanes_a_worker: int) -> None:
    held = 2 * lanes_a_worker * supply.mixing.shuffle_bytes
    if min(held, supply.raw_bytes) > GB:
        warn(
            f"Each worker will hold up to {format_size(held)}: two windows of shuffle_bytes for "
            f"each of its lanes, and it has {lanes_a_worker}. Lower shuffle_bytes or lanes, or use "
            "more workers."
        )


def _may_mix_poorly(supply: Supply) -> bool:
    windowed = supply.mixing.shuffle and not supply.population.is_permuted_whole(supply.mixing)
    return windowed and supply.view.shards.manifest.shuffled != "whole"


def _warn_of_sorted_classes(supply: Supply) -> None:
    warn(
        f"{supply.view.shards.store.url} was packed unshuffled and is sorted by class, so "
        "batches will be poorly mixed. Pack it again with shuffling, or raise shuffle_bytes."
    )


def _judged(supply: Supply, positions: Positions, window: Arrival) -> Arrival:
    """Warn if stored neighbours differ in class far less often than shuffled ones would."""
    parcel = window.whole()
    stored = parcel.kept()[0][np.argsort(positions[parcel.present])]
    labels = [sample["cls"] for sample in stored if "cls" in sample]
    expected = sum(count * (1 - count / len(labels)) for count in Counter(labels).values())
    changes = sum(a != b for a, b in pairwise(labels))
    if expected >= max(_FEWEST_EXPECTED_CHANGES, 4 * changes):
        _warn_of_sorted_classes(supply)
    return window


def _is_sorted_by_class(supply: Supply) -> bool:
    """Judge by the tags of the first shard, which costs one small request."""
    shards = supply.view.shards
    if "cls" not in shards.manifest.tags:
        return False
    try:
        labels = shards.open(0).tags().get("cls", [])
    except CorruptDataError:
        return False  # The training loop will hear of it, where the handler has its say.
    if len(labels) < 2 or len(shards.manifest.classes) == 1:
        return False
    runs = 1 + sum(a != b for a, b in pairwise(labels))
    return runs <= 2 * len(set(labels)) and len(labels) >= 4 * runs
