"""Several datasets as one, each with its share of every epoch."""

import math
import operator
import os
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate
from numbers import Real
from typing import SupportsIndex

from shardkit.dataset.dataset import Dataset, view_of
from shardkit.dataset.units import StoredSamples
from shardkit.dataset.view import OutOfRangeError, View
from shardkit.errors import InputError, ShardkitError, UsageError
from shardkit.format.samples import Sample
from shardkit.plan.interleave import kind_at
from shardkit.plan.mix import MOST_SAMPLES, Shares
from shardkit.shards.cache.ranges import share_caches
from shardkit.threads import ThreadPool
from shardkit.units import listed, plural, whole_number

SOURCE = "__source__"
Source = Dataset | str | os.PathLike[str]


class Mix:
    """Datasets or views by name, for `Stream`. Each sample gets its source's name as `__source__`.

    An epoch has `samples`, by default as many as the sources together, shared by `weights`, by
    default the sources' lengths. Each source goes through its own passes, across the epochs.
    """

    _packs_only_with_fn = True

    def __init__(
        self,
        sources: Mapping[str, Source],
        *,
        weights: Mapping[str, float] | None = None,
        samples: int | None = None,
    ) -> None:
        if not (isinstance(sources, Mapping) and sources and all(type(n) is str for n in sources)):
            raise UsageError("A Mix takes a dict of datasets by name, such as {'web': web}.")
        names = sorted(sources)
        with ThreadPool(16) as pool:
            views = list(pool.map(_opened, names, (sources[name] for name in names)))
        self._views = dict(zip(names, views, strict=True))
        _check_codes(self._views)
        share_caches([view.catalog for view in views])
        self._weights = dict(weights) if isinstance(weights, Mapping) else weights
        self._samples = None if samples is None else whole_number(samples, "samples", least=1)
        self._shares = self._shares_of(self._views)
        self._ends = list(accumulate(self._shares.quotas(len(self)).tolist(), initial=0))

    def __repr__(self) -> str:
        return f"<Mix of {plural(len(self), 'sample')} from {listed(list(self._views))}>"

    def __len__(self) -> int:
        return self._shares.samples

    def __getitem__(self, index: SupportsIndex) -> Sample:
        """Return a sample of an unshuffled epoch, which is what `pack` takes."""
        if isinstance(index, slice):
            raise UsageError("A Mix has no slices. Give it fewer `samples`, or slice its sources.")
        if not -len(self) <= (number := operator.index(index)) < len(self):
            raise OutOfRangeError(f"There is no sample {number:,} in a mix of {len(self):,}.")
        source, at = kind_at(self._ends, number % len(self), 0)
        name = str(self._shares.names[source])
        view = self._views[name]
        return {**view.units.sample(view.position(at % len(view))), SOURCE: name}

    def _shares_of(self, views: Mapping[str, View]) -> Shares:
        sizes = {name: len(view) for name, view in views.items()}
        if (count := self._samples or sum(sizes.values())) >= MOST_SAMPLES:
            raise UsageError(f"samples is {count:,}, expected fewer than {MOST_SAMPLES:,}.")
        weights = sizes if self._weights is None else self._weights
        return Shares(count, tuple(sizes), _whole_weights(list(sizes), weights))


def contents_of(mix: Mix, views: Mapping[str, View] | None) -> tuple[Mapping[str, View], Shares]:
    """Open a mix up to the rest of the package: as it is, or as it would be with other views."""
    return (views, mix._shares_of(views)) if views else (mix._views, mix._shares)


def _opened(name: str, source: Source) -> View:
    if not isinstance(source, Dataset | str | os.PathLike):
        raise UsageError(
            f"The source {name!r} is a {type(source).__name__}, expected a URL, a Dataset or a "
            "view. Stages go on the Stream of the mix."
        )
    try:
        view = view_of(source if isinstance(source, Dataset) else Dataset(source))
    except ShardkitError as error:
        raise type(error)(f"The source {name!r}: {error}") from None
    if not len(view):
        raise InputError(f"The source {name!r} has no sample. Leave it out.")
    return view


def _whole_weights(names: Sequence[str], weights: Mapping[str, float]) -> tuple[int, ...]:
    """Return the smallest whole numbers in the ratios of the weights as they are written."""
    if not isinstance(weights, Mapping):
        raise UsageError(f"weights is {weights!r:.60}, expected a dict by the sources' names.")
    if odd := sorted(set(names) ^ set(weights), key=str):
        raise UsageError(
            "The weights and the sources must have the same names, but they differ in "
            f"{listed(odd)}. A weight of 0 pauses a source."
        )
    for name, weight in weights.items():
        is_number = isinstance(weight, Real | Decimal) and not isinstance(weight, bool)
        if not (is_number and math.isfinite(weight) and weight >= 0):
            raise UsageError(f"The weight of {name!r} is {weight!r}, expected a number from 0 on.")
    exact = [Fraction(str(weights[name])) for name in names]
    if not any(exact):
        raise UsageError(f"The weights of {listed(names)} are all 0.")
    scale = math.lcm(*(each.denominator for each in exact))
    whole = [int(each * scale) for each in exact]
    divisor = math.gcd(*whole)
    return tuple(each // divisor for each in whole)


def _check_codes(views: Mapping[str, View]) -> None:
    """Refuse sources in which one number would stand for several things."""
    longest: dict[str, tuple[str, list[object]]] = {}
    for name, view in views.items():
        if not isinstance(view.units, StoredSamples):
            continue
        manifest, fields = view.catalog.manifest, view.units.fields
        for field, words in {
            "cls": manifest.classes,
            **manifest.source.get("vocabularies", {}),
        }.items():
            if fields is not None and field not in fields:
                continue
            other, known = longest.setdefault(field, (name, list(words)))
            if list(words)[: len(known)] != known[: len(words)]:
                raise InputError(
                    f"The sources {other!r} and {name!r} number the values of {field!r} "
                    "differently. Pack one of them again with --like the other."
                )
            if len(words) > len(known):
                longest[field] = name, list(words)
