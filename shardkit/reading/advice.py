"""Warnings about settings that work, but not as well as the user will expect."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

import numpy as np

from shardkit.dataset.fetching import PendingWindow, Positions
from shardkit.errors import CorruptDataError, warn
from shardkit.reading.config import StreamConfig
from shardkit.units import GB, format_size

# Fewer changes of class than this could be absent by chance.
_FEWEST_EXPECTED_CHANGES = 32


def warn_of_poor_order(config: StreamConfig) -> None:
    if (
        config.own_order is not None
        and config.population.raw_bytes() > config.shuffle.shuffle_bytes
    ):
        warn(
            "This view is read in the order of its indices, which are not sorted, so blocks will "
            "be fetched many times. Sort the indices that you pass to `subset`."
        )
    if _may_mix_poorly(config) and _is_sorted_by_class(config):
        _warn_of_sorted_classes(config)


def judging_first_window(
    config: StreamConfig, fetch: Callable[[Positions], PendingWindow], windows: Iterator[Positions]
) -> Iterator[PendingWindow]:
    """Fetch the windows. With no tag to go by, the first shows whether classes are sorted."""
    manifest = config.view.catalog.manifest
    untagged = "cls" in manifest.fields and "cls" not in manifest.tags
    if untagged and not config.view.units.layout.has_values and _may_mix_poorly(config):
        for positions in islice(windows, 1):
            yield _judged(config, positions, fetch(positions))
    yield from map(fetch, windows)


def warn_of_memory(config: StreamConfig, lanes_a_worker: int) -> None:
    held = 2 * lanes_a_worker * config.shuffle.shuffle_bytes
    if min(held, config.population.raw_bytes()) > GB:
        warn(
            f"Each worker will hold up to {format_size(held)}: two windows of shuffle_bytes for "
            f"each of its lanes, and it has {lanes_a_worker}. Lower shuffle_bytes or lanes, or use "
            "more workers."
        )


def _may_mix_poorly(config: StreamConfig) -> bool:
    windowed = config.shuffle.shuffle and not config.population.is_permuted_whole(config.shuffle)
    return windowed and config.view.catalog.manifest.shuffled != "whole"


def _warn_of_sorted_classes(config: StreamConfig) -> None:
    warn(
        f"{config.view.url} was packed unshuffled and is sorted by class, so "
        "batches will be poorly mixed. Pack it again with shuffling, or raise shuffle_bytes."
    )


def _judged(config: StreamConfig, positions: Positions, window: PendingWindow) -> PendingWindow:
    """Warn if stored neighbours differ in class far less often than shuffled ones would."""
    buffer = window.whole()
    samples = buffer.without_lost().samples()
    stored = (samples[at] for at in np.argsort(positions[buffer.present]).tolist())
    labels = [sample["cls"] for sample in stored if "cls" in sample]
    expected = sum(count * (1 - count / len(labels)) for count in Counter(labels).values())
    changes = sum(a != b for a, b in pairwise(labels))
    if expected >= max(_FEWEST_EXPECTED_CHANGES, 4 * changes):
        _warn_of_sorted_classes(config)
    return window


def _is_sorted_by_class(config: StreamConfig) -> bool:
    """Judge by the tags of the first shard, which costs one small request."""
    units = config.view.units
    if "cls" not in units.tag_names:
        return False
    try:
        labels = units.tags(0).get("cls", [])
    except CorruptDataError:
        return False  # The training loop will hear of it, where the handler has its say.
    if len(labels) < 2 or len(units.catalog.manifest.classes) == 1:
        return False
    runs = 1 + sum(a != b for a, b in pairwise(labels))
    return runs <= 2 * len(set(labels)) and len(labels) >= 4 * runs
