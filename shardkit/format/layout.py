"""What a reader needs to know about a layout: how blocks become columns, and columns samples.

Columns are arrays with one entry a sample along their first axis, so one piece of code shuffles,
cuts and joins the samples of every layout.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from shardkit.format.manifest import ROWS_LAYOUT, Manifest
from shardkit.format.rows import RowsLayout
from shardkit.format.rows_schema import Schema
from shardkit.format.samples import Sample, decode_samples

Columns = list[NDArray[Any]]


class Layout(Protocol):
    least_sample_bytes: int
    """The memory that a sample takes however well it is stored. Checkpoints rely on this figure."""
    has_values: bool
    """Whether fields may be values already, rather than bytes to decode."""

    def samples(self, columns: Columns) -> list[Sample]:
        """Return samples that the caller may change."""

    def batch(self, columns: Columns) -> dict[str, Any] | None:
        """Return the samples collated into arrays and lists, if that needs no loop over them."""


class BlockLayout(Layout, Protocol):
    """That of stored samples."""

    def empty(self, count: int) -> Columns:
        """Return room for `count` samples."""

    def decode(self, raw: memoryview, count: int) -> Columns:
        """Return a block's samples. The columns may point into `raw`."""


class SamplesLayout:
    """One column, whose entries are the samples."""

    least_sample_bytes = 0
    has_values = False

    def empty(self, count: int) -> Columns:
        return [np.empty(count, object)]

    def decode(self, raw: memoryview, count: int) -> Columns:
        return [np.fromiter(decode_samples(raw, count), object, count)]

    def samples(self, columns: Columns) -> list[Sample]:
        return list(map(dict.copy, columns[0].tolist()))

    def batch(self, columns: Columns) -> None:
        return None


def layout_of(manifest: Manifest) -> BlockLayout:
    if manifest.layout == ROWS_LAYOUT:
        return RowsLayout(Schema.from_json(manifest.schema))
    return SamplesLayout()
