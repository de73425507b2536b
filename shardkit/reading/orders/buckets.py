"""The order of a view whose batches each hold one value of a tag, or like lengths."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.buffers import FetchContext, SampleBuffer
from shardkit.dataset.keys import read_keys
from shardkit.dataset.shared_blocks import SharedBlocks
from shardkit.dataset.tags import coded, read_tag
from shardkit.dataset.view import View
from shardkit.errors import InputError, UsageError
from shardkit.plan import checkpoint
from shardkit.plan.batches import BatchLayout
from shardkit.plan.buckets import BucketPlan, longest_by_bucket
from shardkit.plan.cursor import Cursor
from shardkit.reading.lanes import Lane
from shardkit.reading.orders.protocol import Order
from shardkit.reading.orders.view import ViewOrder, check_buckets

_MOST_BUCKETS = 1024


class BucketOrder:
    start = Cursor()

    def __init__(
        self, whole: Order, tag: str | None, budget: float | None, batch_size: int
    ) -> None:
        if not isinstance(tag, str) or not tag:
            raise UsageError(f"bucket_by is {tag!r}, expected the name of a tag.")
        if budget is not None:
            _check_budget(budget, batch_size)
        if not isinstance(whole, ViewOrder):
            raise UsageError(
                "bucket_by needs one dataset: a Mix has fixed which source each slot is from. "
                "Append the datasets into one, or pad each batch with a collate_fn."
            )
        self._whole, self._tag, self._budget = whole, tag, float(budget or 0)
        self.shuffle, self.name = whole.shuffle, whole.name
        self.catalogs, self.has_values, self.views = whole.catalogs, whole.has_values, whole.views
        values = read_tag(whole.view, tag)
        if budget is None:
            codes, self._longest = _by_value(tag, values), np.empty(0)
        else:
            lengths = _lengths(whole.view, tag, values, budget)
            self._longest = longest_by_bucket(lengths)
            codes = self._longest.searchsorted(lengths)
        self._samples = np.bincount(codes)
        members = np.split(np.argsort(codes, kind="stable"), self._samples.cumsum()[:-1])
        self._buckets = [ViewOrder(whole.view.subset(m), self.shuffle, True) for m in members]

    def __len__(self) -> int:
        return len(self._whole)

    def raw_bytes(self) -> float:
        return self._whole.raw_bytes()

    def fingerprint(self) -> str:
        return self._whole.fingerprint()

    def with_views(self, views: Mapping[str, View]) -> "BucketOrder":
        return BucketOrder(self._whole.with_views(views), self._tag, self._budget or None, 1)

    def continued(self, cursor: Cursor, layout: BatchLayout, ranks: int) -> Cursor:
        layout = replace(layout, bucket_by=self._tag, budget=self._budget)
        check_buckets(cursor, layout)
        return cursor.continued(layout, ranks)

    def plan(self, cursor: Cursor) -> BucketPlan:
        return BucketPlan(self._samples, self._longest, self.shuffle, cursor)

    def save(self, cursor: Cursor) -> checkpoint.State:
        return self._whole.save(cursor)

    def load(self, state: Mapping[str, Any]) -> Cursor:
        cursor = self._whole.load(state)
        if cursor.stretches:
            self.continued(cursor, cursor.stretches[-1].layout, 1)
            if not self.plan(cursor).is_possible:
                raise checkpoint.malformed("done")
        return cursor

    def open_lane(self, plan: BucketPlan, context: FetchContext, batches: range) -> "_BucketLane":
        shared = SharedBlocks(self._whole.view.catalog, 2 * self.shuffle.shuffle_bytes)
        return _BucketLane(self._batches(plan, replace(context, shared_blocks=shared), batches))

    def _batches(
        self, plan: BucketPlan, context: FetchContext, batches: range
    ) -> Iterator[SampleBuffer]:
        own = range(batches.start, min(batches.stop, plan.batches.filled), batches.step)
        lanes = [
            Lane(bucket.windows_of(pieces, context), context.planner)
            for bucket, pieces in zip(self._buckets, plan.pieces(own.start), strict=True)
            if own
        ]
        for bucket, size in map(plan.batches.bucket_and_size, own):
            yield lanes[bucket].take(size)
        for _ in batches[len(own) :]:  # Padding repeats a sample of the last batch that has any.
            last = plan.batches.filled - 1
            bucket, _ = plan.batches.bucket_and_size(last)
            yield Lane(
                self._buckets[bucket].windows_of(plan.pieces(last)[bucket], context), None
            ).take(1)


class _BucketLane:
    """It knows the size of each batch by itself."""

    def __init__(self, batches: Iterator[SampleBuffer]) -> None:
        self._batches = batches

    def take(self, count: int) -> SampleBuffer:
        return next(self._batches)

    def take_some(self) -> SampleBuffer:
        return next(self._batches)


def _check_budget(budget: object, batch_size: int) -> None:
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < float(budget) < math.inf:
        raise UsageError(f"budget is {budget!r}, expected a positive number.")
    if batch_size != 1:
        raise UsageError("Give batch_size or budget, not both: the budget sizes each batch.")


def _by_value(tag: str, values: NDArray[Any]) -> NDArray[np.int64]:
    codes, distinct = coded(values)
    if len(distinct) > _MOST_BUCKETS:
        raise InputError(
            f"The tag {tag!r} has {len(distinct):,} values; the limit for buckets is "
            f"{_MOST_BUCKETS:,}. If they are lengths, give budget= in place of batch_size."
        )
    return codes


def _lengths(view: View, tag: str, values: NDArray[Any], budget: float) -> NDArray[np.float64]:
    if values.dtype.kind in "iuf":
        lengths = values.astype(float)
    else:
        lengths = np.array(
            [v if type(v) in (int, float) else math.nan for v in values.tolist()], float
        )
    if len(wrong := np.flatnonzero(~((lengths >= 0) & (lengths <= budget)))):
        [key], value = read_keys(view.subset(wrong[:1])), values[wrong[:1]].tolist()[0]
        raise InputError(
            f"Sample {key!r} has {tag} = {value!r}, expected a number from 0 to the budget of "
            f"{budget:g}; {len(wrong):,} in all have not. Leave them out with `ds.subset`, or "
            "raise the budget."
        )
    return lengths
