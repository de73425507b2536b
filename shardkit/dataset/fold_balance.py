"""Dealing groups to folds, so that the folds match in size and in their share of each class.

A group is a vector: its share of each class, and of all samples. The folds are even when the sum
of their squared lengths is least. Groups are dealt greedily, large ones first, and then swapped
while that helps. Shares are whole numbers and every sum is exact, so no NumPy release, BLAS or
processor can change the result.
"""

from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.shuffling import permutation

Numbers = NDArray[np.int64]

# All of one class, were it the only one. Sums of products stay below 2**53, exact in a double.
_WHOLE = 2**23
_SIZE_WEIGHT = 2
_UNBUNDLED_GROUPS, _BUNDLES_A_FOLD = 2000, 200
_SWAPPED_GROUPS, _MOST_SWAPS = 300, 200


class _Vectors(NamedTuple):
    """A sparse matrix with a row for each group."""

    starts: Numbers
    columns: Numbers
    values: Numbers

    def row(self, group: int) -> tuple[Numbers, Numbers]:
        part = slice(self.starts[group], self.starts[group + 1])
        return self.columns[part], self.values[part]


def deal(groups: Numbers, classes: Numbers, k: int, seed: int) -> Numbers:
    """Return each group's fold, given each sample's group and class, both numbered from 0."""
    sizes = np.bincount(groups)
    strata = _telling_classes(groups, classes)
    shuffled = permutation(len(sizes), seed, "folds")
    if len(sizes) == len(groups):
        folds = np.empty(len(sizes), np.int64)
        folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(sizes)) % k
        return folds
    bundles = _bundle(shuffled[np.argsort(sizes[shuffled], kind="stable")], strata, k)
    vectors = _vectors(bundles[groups], classes)
    order = _large_first(vectors, seed)
    folds, sums = _deal_greedily(vectors, order, k)
    chosen = order[:: -(-len(order) // _SWAPPED_GROUPS)]
    folds[chosen] = _swap(vectors, chosen, folds[chosen], sums)
    return folds[bundles]


def _count(groups: Numbers, classes: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Return the group, the class and the samples of each pair that occurs, sorted by group."""
    width = int(classes.max()) + 1
    pairs, counts = np.unique(groups * width + classes, return_counts=True)
    return pairs // width, pairs % width, counts


def _telling_classes(groups: Numbers, classes: Numbers) -> Numbers:
    """Return for each group the class of which it has the largest share."""
    group, kind, count = _count(groups, classes)
    by_share = np.lexsort((count / np.bincount(classes)[kind], group))
    return kind[by_share[np.cumsum(np.bincount(group)) - 1]]


def _bundle(small_first: Numbers, strata: Numbers, k: int) -> Numbers:
    """Return a bundle for each group, so that a million groups are dealt in thousands of steps.

    The largest groups stay alone. Of the rest of a stratum, the larger half makes some bundles,
    the next quarter as many, and so on down to single groups that even out what is left.
    """
    small = small_first[: -max(_UNBUNDLED_GROUPS, k)]
    small = small[np.argsort(strata[small], kind="stable")]
    rank = np.arange(len(small)) - np.searchsorted(strata[small], strata[small])
    width = k * max(1, _BUNDLES_A_FOLD // (int(strata.max()) + 1))
    level = np.frexp(rank // width)[1]
    names = -1 - np.arange(len(small_first))
    names[small] = (strata[small] * 64 + level) * width + rank % width
    return np.unique(names, return_inverse=True)[1].astype(np.int64, copy=False)


def _vectors(groups: Numbers, classes: Numbers) -> _Vectors:
    group, kind, count = _count(groups, classes)
    totals, sizes = np.bincount(classes), np.bincount(groups)
    class_shares = count * (_WHOLE // isqrt(len(totals))) // totals[kind]
    size_shares = sizes * (_WHOLE * _SIZE_WEIGHT) // len(groups)
    rows = np.concatenate([group, np.arange(len(sizes))])
    order = np.argsort(rows, kind="stable")
    return _Vectors(
        starts=np.concatenate([[0], np.cumsum(np.bincount(rows))]),
        columns=np.concatenate([kind + 1, np.zeros_like(sizes)])[order],
        values=np.maximum(np.concatenate([class_shares, size_shares]), 1)[order],
    )


def _large_first(vectors: _Vectors, seed: int) -> Numbers:
    """Only roughly so, or groups of different sizes would fall alike under every seed."""
    lengths = np.add.reduceat(vectors.values**2, vectors.starts[:-1])
    blur = 1 + 3 * permutation(len(lengths), seed, "blur") / len(lengths)
    return np.argsort(-(lengths * blur), kind="stable")


def _deal_greedily(vectors: _Vectors, order: Numbers, k: int) -> tuple[Numbers, Numbers]:
    """Return each group's fold, and the folds' sums as columns."""
    folds = np.empty(len(order), np.int64)
    sums = np.zeros((vectors.columns.max() + 1, k), np.int64)
    for group in order.tolist():
        columns, values = vectors.row(group)
        fold = folds[group] = (values @ sums[columns]).argmin()
        sums[columns, fold] += values
    return folds, sums


def _swap(vectors: _Vectors, chosen: Numbers, folds: Numbers, sums: Numbers) -> Numbers:
    """Return better folds for the `chosen` groups, by the best move or swap at each step."""
    count, k = len(chosen), sums.shape[1]
    if k > _SWAPPED_GROUPS:
        return folds
    # A move is a swap with the empty group that each fold is given here.
    dense, folds = np.zeros((count + k, len(sums))), np.concatenate([folds, np.arange(k)])
    for row, group in zip(dense, chosen.tolist(), strict=False):
        columns, values = vectors.row(group)
        row[columns] = values
    products, with_folds = dense @ dense.T, dense @ sums.astype(float)
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    for _ in range(_MOST_SWAPS):
        gains = with_folds[:, folds] - with_folds[np.arange(len(folds)), folds][:, None]
        changes = (gains + gains.T + distances)[:count]
        first, second = divmod(int(changes.argmin()), len(folds))
        if changes[first, second] >= 0:
            break
        source, target = folds[first], folds[second]
        with_folds[:, source] -= products[first] - products[second]
        with_folds[:, target] += products[first] - products[second]
        folds[first] = target
        folds[second] = source if second < count else target
    return folds[:count]
