"""Samples of several sources in one buffer, and in one batch."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.buffers import SampleBuffer
from shardkit.dataset.positions import Positions
from shardkit.errors import InputError
from shardkit.format.layout import Columns, Layout
from shardkit.format.rows_schema import NULL
from shardkit.format.samples import Sample
from shardkit.reading.mix import SOURCE


class MixLayout:
    """Its last column has the sources' numbers.

    Where their layouts are alike, the others are theirs. Otherwise there are two: the buffer that
    a sample came in, and its row there.
    """

    least_sample_bytes = 0
    form: Hashable = None

    def __init__(self, layouts: Mapping[str, Layout]) -> None:
        self._names = np.array(list(layouts), object)
        self.has_values = any(layout.has_values for layout in layouts.values())
        first, *others = layouts.values()
        self._common = first if all(other.form == first.form for other in others) else None

    def interleave(self, parts: Mapping[int, SampleBuffer], sources: Positions) -> SampleBuffer:
        """Put the samples of each source, in their order, into the slots that are its own."""
        joined = SampleBuffer.join([self._joinable(part) for part in parts.values()])
        rows = np.empty(len(sources), np.int64)
        rows[np.argsort(sources.astype(np.uint32), kind="stable")] = np.arange(len(sources))
        *columns, present, ids = (a[rows] for a in (*joined.columns, joined.present, joined.ids))
        return SampleBuffer(self, [*columns, sources], present, ids, joined.raw_bytes)

    def source_names(self, columns: Columns) -> list[str]:
        return list(self._names[columns[-1]].tolist())

    def samples(self, columns: Columns) -> list[Sample]:
        if self._common:
            samples = self._common.samples(columns[:-1])
        else:
            samples = [{}] * len(columns[-1])
            for slots, layout, own in _by_buffer(columns):
                for slot, sample in zip(slots, layout.samples(own), strict=True):
                    samples[slot] = sample
        for sample, name in zip(samples, self.source_names(columns), strict=True):
            sample[SOURCE] = name
        return samples

    def batch(self, columns: Columns) -> dict[str, Any] | None:
        if self._common:
            batch = self._common.batch(columns[:-1])
        else:
            parts = [(slots, layout.batch(own)) for slots, layout, own in _by_buffer(columns)]
            order = np.argsort(np.concatenate([slots for slots, _ in parts]))
            batch = _merged([part for _, part in parts], [len(slots) for slots, _ in parts], order)
        return batch and {**batch, SOURCE: self.source_names(columns)}

    def _joinable(self, part: SampleBuffer) -> SampleBuffer:
        if self._common:
            return part
        buffers = np.empty(len(part), object)
        buffers.fill(part)
        return SampleBuffer(
            self, [buffers, np.arange(len(part))], part.present, part.ids, part.raw_bytes
        )


def _by_buffer(columns: Columns) -> Iterator[tuple[list[int], Layout, Columns]]:
    buffers, rows, _ = columns
    slots = defaultdict(list)
    for slot, buffer in enumerate(buffers.tolist()):
        slots[id(buffer)].append(slot)
    for own in slots.values():
        buffer = buffers[own[0]]
        yield own, buffer.layout, [column[rows[own]] for column in buffer.columns]


def _merged(
    batches: Sequence[dict[str, Any] | None], sizes: Sequence[int], order: NDArray[np.intp]
) -> dict[str, Any] | None:
    """Join batches that have the same fields and shapes. Numbers of two types get a wider one."""
    parts = [batch for batch in batches if batch]
    if len(parts) < len(batches) or len({frozenset(part.keys() - {NULL}) for part in parts}) > 1:
        return None
    merged: dict[str, Any] = {}
    for name in (name for name in parts[0] if name != NULL):
        values = [part[name] for part in parts]
        if all(isinstance(each, list) for each in values):
            joined = [item for each in values for item in each]
            merged[name] = [joined[at] for at in order.tolist()]
        elif len({_shape_and_kind(each) for each in values}) == 1:
            merged[name] = np.concatenate(values)[order]
        else:
            return None
    for name in dict.fromkeys(name for part in parts for name in part.get(NULL, ())):
        masks = [p.get(NULL, {}).get(name, np.zeros(p[name].shape, bool)) for p in parts]
        merged.setdefault(NULL, {})[name] = np.concatenate(masks)[order]
    return merged


def _shape_and_kind(values: Any) -> Hashable:
    """Integers and floats are not joined, since large ones would not keep their values."""
    if not isinstance(values, np.ndarray):
        return None
    kind = "uint64" if values.dtype == np.uint64 else values.dtype.kind.replace("u", "i")
    return values.shape[1:], kind


class SourceComparison:
    """Finds sources that are each regular, and so unlike that their batches would be mere lists."""

    def __init__(self) -> None:
        self._forms: dict[object, dict[str, Counter[str]]] = {}
        self._irregular: set[object] = set()

    def check(self, samples: Sequence[Any], sources: Sequence[str], batch: Any) -> None:
        if all(map(_is_regular, _fields(batch).values())):
            return
        fields = list(map(_fields, samples))
        for name in {name for each in fields for name in each} - self._irregular - {NULL}:
            seen = self._forms.setdefault(name, {})
            for source, each in zip(sources, fields, strict=True):
                seen.setdefault(source, Counter())[_form(each[name]) if name in each else "no"] += 1
            if any(len(forms) > 1 or "null" in forms for forms in seen.values()):
                self._irregular.add(name)
                continue
            # One sample says nothing of whether its source is regular.
            found = {next(iter(seen[s])): s for s in sorted(set(sources)) if seen[s].total() > 1}
            if len(found) > 1:
                (form, source), (other_form, other), *_ = found.items()
                raise InputError(
                    f"The sources {source!r} and {other!r} cannot share a batch: one has {form} "
                    f"{name!r}, and the other {other_form} {name!r}. Make them alike with "
                    "`fields=`, `rename` or `map`, or give the Loader a collate_fn."
                )


def _is_regular(column: Any) -> bool:
    if not isinstance(column, list):
        return True
    return len(set(map(type, column))) == 1 and isinstance(column[0], str | bytes)


def _fields(sample: Any) -> Mapping[Any, Any]:
    if isinstance(sample, Mapping):
        return sample
    return {f"item {n}": v for n, v in enumerate(sample if isinstance(sample, tuple) else [sample])}


def _form(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, int | float | np.number | np.bool_):
        return "a number as"
    if hasattr(value, "shape"):
        return f"{value.dtype} of shape {tuple(value.shape)} as"
    return f"{type(value).__name__} as"
