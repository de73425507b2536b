"""A buffer holds windows as places on canvases. They are cut out only as they are handed out."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from shardkit.dataset.windows.options import WindowOptions
from shardkit.format.layout import Columns
from shardkit.format.samples import Sample


class WindowLayout:
    """Its columns: each window's canvas, position, top row, left column and class."""

    least_sample_bytes = 0
    has_values = True

    def __init__(self, options: WindowOptions, class_type: np.dtype[Any]) -> None:
        self._size, self._at = options.size, options.at
        self.form: Hashable = "windows", options.size, options.at, class_type

    def keys(
        self, scenes: list[str], positions: list[int], rows: list[int], columns: list[int]
    ) -> list[str]:
        """A random window's place changes with the epoch, so its key is its position."""
        if self._at == "random":
            return list(map(str, positions))
        return [f"{s}/{row}_{col}" for s, row, col in zip(scenes, rows, columns, strict=True)]

    def samples(self, columns: Columns) -> list[Sample]:
        metadata = self._metadata(columns)
        values = [each if isinstance(each, list) else each.tolist() for each in metadata.values()]
        return [
            dict(zip(metadata, own, strict=True))
            | {name: pixels[part].copy() for name, pixels in canvas.arrays.items()}
            for canvas, part, *own in zip(columns[0], self._parts(columns), *values, strict=True)
        ]

    def batch(self, columns: Columns) -> dict[str, Any] | None:
        canvases = columns[0].tolist()
        forms = {canvas.form for canvas in set(canvases)}
        if len(forms) > 1:
            return None
        batch, parts = self._metadata(columns), self._parts(columns)
        for name, dtype, bands in forms.pop():
            stacked = batch[name] = np.empty((len(parts), self._size, self._size, *bands), dtype)
            for slot, (canvas, part) in enumerate(zip(canvases, parts, strict=True)):
                stacked[slot] = canvas.arrays[name][part]
        return batch

    def _metadata(self, columns: Columns) -> dict[str, Any]:
        canvases, positions, rows, lefts, classes = columns
        scenes = [canvas.scene.name for canvas in canvases.tolist()]
        keys = self.keys(scenes, positions.tolist(), rows.tolist(), lefts.tolist())
        fields = {"__key__": keys, "scene": scenes, "row": rows.copy(), "col": lefts.copy()}
        return {**fields, "cls": classes.copy()} if self._at == "labels" else fields

    def _parts(self, columns: Columns) -> list[tuple[slice, slice]]:
        size, places = self._size, (columns[n].tolist() for n in (0, 2, 3))
        return [
            (
                slice(top := row - canvas.top, top + size),
                slice(left := col - canvas.left, left + size),
            )
            for canvas, row, col in zip(*places, strict=True)
        ]
