"""What a reader needs to know about a layout: how blocks become columns, and columns samples.

Columns are arrays with one entry a sample along their first axis, so one piece of code shuffles,
cuts and joins the samples of every layout.
"""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

from numpy.typing import NDArray

from shardkit.format.manifest import ROWS_LAYOUT, Manifest
from shardkit.format.rows import RowsLayout
from shardkit.format.rows_schema import Schema
from shardkit.format.samples import Sample
from shardkit.format.samples_layout import Fields, SamplesLayout

Columns = list[NDArray[Any]]


class Layout(Protocol):
    least_sample_bytes: int
    """The memory that a sample takes however well it is stored. Checkpoints rely on this figure."""
    has_values: bool
    """Whether fields may be values already, rather than bytes to decode."""
    form: Hashable
    """Equal for layouts whose columns can be joined, and then read by either."""

    def samples(self, columns: Columns) -> list[Sample]:
        """Return samples that the caller may change."""

    def batch(self, columns: Columns) -> dict[str, Any] | None:
        """Return the samples collated into arrays and lists, if that needs no loop over them."""


class BlockLayout(Layout, Protocol):
    """That of stored samples."""

    def empty(self, count: int) -> Columns:
        """Return room for `count` samples."""

    def blank(self, count: int) -> Columns:
        """Return `count` samples that have nothing yet, for `overlay`."""

    def overlay(self, columns: Columns, slots: NDArray[Any], other: Any, given: Columns) -> None:
        """Set the keys and fields at `slots` to those `given` in `other`, a layout of this kind."""

    def decode(self, raw: memoryview, count: int, chosen: NDArray[Any] | None = None) -> Columns:
        """Return a block's samples, or the chosen ones. They share no memory with `raw`."""

    def pick(self, columns: Columns, chosen: NDArray[Any]) -> Columns:
        """Return some of a block's samples, which do not keep the others' memory in use."""

    def keep(self, raw: memoryview, count: int) -> tuple[Callable[[int], Sample], int]:
        """Return what decodes any one sample of a block later on, and the memory that it holds."""


def layout_of(manifest: Manifest, fields: Fields = None) -> BlockLayout:
    if manifest.layout == ROWS_LAYOUT:
        return RowsLayout(Schema.from_json(manifest.schema), fields)
    return SamplesLayout(fields)
