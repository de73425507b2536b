"""Warnings about settings that work, but not as well as the user will expect."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from typing import Protocol

import numpy as np

from shardkit.dataset.buffers import PendingWindow
from shardkit.dataset.positions import Positions
from shardkit.dataset.view import View
from shardkit.errors import CorruptDataError, warn
from shardkit.plan.sequence import Population
from shardkit.reading.orders.protocol import Order
from shardkit.units import GB, format_size

# Fewer changes of class than this could be absent by chance.
_FEWEST_EXPECTED_CHANGES = 32


class _ViewOrder(Order, Protocol):
    view: View

    @property
    def population(self) -> Population: ...
    @property
    def has_own_order(self) -> bool: ...


def warn_of_poor_order(order: _ViewOrder) -> None:
    if order.has_own_order and order.raw_bytes() > order.shuffle.shuffle_bytes:
        warn(
            "This view is read in the order of its indices, which are not sorted, so blocks will "
            "be fetched many times. Sort the indices that you pass to `subset`."
        )
    if _may_mix_poorly(order) and _is_sorted_by_class(order):
        _warn_of_sorted_classes(order)


def judging_first_window(
    order: _ViewOrder, fetch: Callable[[Positions], PendingWindow], windows: Iterator[Positions]
) -> Iterator[PendingWindow]:
    """Fetch the windows. With no tag to go by, the first shows whether classes are sorted."""
    manifest = order.view.catalog.manifest
    untagged = "cls" in manifest.fields and "cls" not in manifest.tags
    if untagged and not order.view.units.layout.has_values and _may_mix_poorly(order):
        for positions in islice(windows, 1):
            yield _judged(order, positions, fetch(positions))
    yield from map(fetch, windows)


def warn_of_memory(order: Order, lanes_a_worker: int) -> None:
    held = 2 * lanes_a_worker * order.shuffle.shuffle_bytes
    if min(held, order.raw_bytes()) > GB:
        warn(
            f"Each worker will hold up to {format_size(held)}: two windows of shuffle_bytes for "
            f"each of its lanes, and it has {lanes_a_worker}. Lower shuffle_bytes or lanes, or use "
            "more workers."
        )


def _may_mix_poorly(order: _ViewOrder) -> bool:
    windowed = order.shuffle.shuffle and not order.population.is_permuted_whole(order.shuffle)
    return windowed and order.view.catalog.manifest.shuffled != "whole"


def _warn_of_sorted_classes(order: _ViewOrder) -> None:
    warn(
        f"{order.view.url} was packed unshuffled and is sorted by class, so "
        "batches will be poorly mixed. Pack it again with shuffling, or raise shuffle_bytes."
    )


def _judged(order: _ViewOrder, positions: Positions, window: PendingWindow) -> PendingWindow:
    """Warn if stored neighbours differ in class far less often than shuffled ones would."""
    buffer = window.whole()
    samples = buffer.without_lost().samples()
    stored = (samples[at] for at in np.argsort(positions[buffer.present]).tolist())
    labels = [sample["cls"] for sample in stored if "cls" in sample]
    expected = sum(count * (1 - count / len(labels)) for count in Counter(labels).values())
    changes = sum(a != b for a, b in pairwise(labels))
    if expected >= max(_FEWEST_EXPECTED_CHANGES, 4 * changes):
        _warn_of_sorted_classes(order)
    return window


def _is_sorted_by_class(order: _ViewOrder) -> bool:
    """Judge by the tags of the first shard, which costs one small request."""
    units = order.view.units
    # Windows are not stored, and to list the tags of a scene's would take memory for each.
    if not order.view.is_stored or "cls" not in units.tag_names:
        return False
    try:
        labels = units.tags(0).get("cls", [])
    except CorruptDataError:
        return False  # The training loop will hear of it, where the handler has its say.
    if len(labels) < 2 or len(units.catalog.manifest.classes) == 1:
        return False
    runs = 1 + sum(a != b for a, b in pairwise(labels))
    return runs <= 2 * len(set(labels)) and len(labels) >= 4 * runs
