"""Samples into a batch: numbers and arrays of one shape as arrays, all else as lists."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.buffers import SampleBuffer
from shardkit.format.rows_schema import NULL
from shardkit.reading.mixed_batches import MixLayout, SourceComparison
from shardkit.reading.stages import Stages
from shardkit.shards.counters import Counters

_NUMBERS = (int, float, complex, np.number, np.bool_)


class ArrayCollator:
    def collate(self, samples: Sequence[Any]) -> Any:
        """Keep the shape of a sample. A field that some lack is a list with None for them."""
        if all(isinstance(sample, Mapping) for sample in samples):
            names = dict.fromkeys(name for sample in samples for name in sample)
            columns = {name: [sample.get(name) for sample in samples] for name in names}
            # A table's masks keep the form that they have in a batch gathered without stages.
            return {
                name: (self.collate if name == NULL else self._column)(values)
                for name, values in columns.items()
            }
        first = samples[0]
        if all(isinstance(sample, tuple) and len(sample) == len(first) for sample in samples):
            values = map(self._column, zip(*samples, strict=True))
            return first._make(values) if hasattr(first, "_make") else tuple(values)
        return self._column(samples)

    def convert_all(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Convert the arrays of a batch that a layout has gathered."""
        for name, value in batch.items():
            if isinstance(value, np.ndarray):
                batch[name] = self.convert(value)
            elif isinstance(value, dict):
                self.convert_all(value)
        return batch

    def convert(self, array: NDArray[Any]) -> Any:
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    def stack(self, arrays: Sequence[Any]) -> Any:
        return self.convert(np.stack(arrays))

    def _column(self, values: Sequence[Any]) -> Any:
        first = values[0]
        if all(isinstance(value, _NUMBERS) for value in values):
            array = np.array(values)
            # Integers beyond 64 bits, or beyond 53 beside floats, would not keep their values.
            pairs = zip(values, array.tolist(), strict=True)
            exact = array.dtype != object and all(v == a for v, a in pairs if isinstance(v, int))
            return self.convert(array) if exact else list(values)
        for kind in (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", np.ndarray)):
            if all(
                isinstance(value, kind) and (value.shape, value.dtype) == (first.shape, first.dtype)
                for value in values
            ):
                return self.stack(values)
        return list(values)


@dataclass(frozen=True, slots=True)
class BatchMaker:
    stages: Stages
    collator: ArrayCollator
    collate_fn: Callable[[list[Any]], Any] | None
    _comparison: SourceComparison = field(default_factory=SourceComparison)

    def __call__(self, buffer: SampleBuffer, counters: Counters) -> tuple[Any, int]:
        """Return the batch and its number of samples, which is 0 if none is left."""
        buffer = buffer.without_lost()
        if len(buffer) and not (self.stages.stages or self.collate_fn):
            with counters.timing("collate_seconds"):
                if (gathered := buffer.batch()) is not None:
                    return self.collator.convert_all(gathered), len(buffer)
        origins: list[int] = []
        with counters.timing("decode_seconds"):
            inputs = zip(buffer.ids.tolist(), buffer.samples(), strict=True)
            is_compared = isinstance(buffer.layout, MixLayout) and not self.collate_fn
            samples = self.stages.run(inputs, counters, origins if is_compared else None)
        if not samples:
            return None, 0
        with counters.timing("collate_seconds"):
            batch = (self.collate_fn or self.collator.collate)(samples)
        if origins and isinstance(buffer.layout, MixLayout):
            names = buffer.layout.source_names(buffer.columns)
            self._comparison.check(samples, [names[at] for at in origins], batch)
        return batch, len(samples)
