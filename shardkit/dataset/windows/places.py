"""Where windows may lie. Places are numbered scene by scene, cell by cell, and tile by tile."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.positions import split_sorted
from shardkit.dataset.windows.geometry import Mask, Numbers
from shardkit.dataset.windows.labels import TileLabels
from shardkit.dataset.windows.options import WindowOptions
from shardkit.dataset.windows.scenes import MISSING, TiledScene


class LocatedWindows(NamedTuple):
    """For each window: its scene, its cell, its top left pixel, and its centre's tile and label."""

    scenes: Numbers
    cells: Numbers
    rows: Numbers
    columns: Numbers
    tiles: Numbers
    classes: NDArray[Any]


class _TilePlaces(NamedTuple):
    """Top left pixels: each of these rows with each of these columns, where `allowed`."""

    rows: Numbers
    columns: Numbers
    allowed: Mask | None
    labels: NDArray[Any] | None = None

    def total(self) -> int:
        if self.allowed is None:
            return len(self.rows) * len(self.columns)
        return int(np.count_nonzero(self.allowed))


class WindowPlaces:
    """Only a count is kept for each tile. Its places are worked out again when they are wanted."""

    def __init__(
        self, scenes: Sequence[TiledScene], options: WindowOptions, labels: TileLabels | None
    ) -> None:
        self.scenes, self._options, self._labels = scenes, options, labels
        self.class_type: np.dtype[Any] = np.dtype(np.int64)
        tiles, counts = [], []
        for number, scene in enumerate(scenes):
            for row, column in self._tiles_by_cell(scene):
                places = self._of_tile(scene, row, column)
                if places.labels is not None and places.labels.dtype.kind == "f":
                    self.class_type = np.dtype(np.float64)
                if count := places.total():
                    tiles.append(
                        (number, row // scene.cell_tiles, column // scene.cell_tiles, row, column)
                    )
                    counts.append(count)
        self._tiles = np.array(tiles, np.int64).reshape(-1, 5)
        """For each tile that has places: its scene, its cell's row and column, and its own."""
        self._tile_starts = np.cumsum([0, *counts])
        opens_cell = np.diff(self._tiles[:, :3], axis=0, prepend=-1).any(axis=1)
        self._cell_of_tile = opens_cell.cumsum() - 1
        self.cell_starts = np.append(self._tile_starts[:-1][opens_cell], len(self))
        """The number of each cell's first place, and then the number of places."""
        self.first_cells = self._tiles[opens_cell, 0].searchsorted(np.arange(len(scenes) + 1))
        """Each scene's first cell, and then the number of cells."""

    def __len__(self) -> int:
        return int(self._tile_starts[-1])

    def locate(self, numbers: Numbers) -> LocatedWindows:
        scenes, cells, rows, columns, tiles = np.empty((5, len(numbers)), np.int64)
        classes = np.zeros(len(numbers), self.class_type)
        order = numbers.argsort()
        for tile, part in split_sorted(numbers[order], self._tile_starts):
            (scene, _, _, row, column), slots = self._tiles[tile].tolist(), order[part]
            places = self._of_tile(self.scenes[scene], row, column)
            inside = numbers[slots] - self._tile_starts[tile]
            if places.allowed is not None:
                inside = np.flatnonzero(places.allowed)[inside]
            down, across = np.divmod(inside, len(places.columns))
            scenes[slots], cells[slots] = scene, self._cell_of_tile[tile]
            rows[slots], columns[slots] = places.rows[down], places.columns[across]
            tiles[slots] = self.scenes[scene].numbers[row, column]
            if places.labels is not None:
                classes[slots] = places.labels[down, across]
        return LocatedWindows(scenes, cells, rows, columns, tiles, classes)

    def _tiles_by_cell(self, scene: TiledScene) -> list[list[int]]:
        # A window of the grid that covers a chosen tile may have its centre in another.
        is_grid = self._options.at == "grid"
        tiles = np.argwhere(scene.positions != MISSING if is_grid else scene.chosen)
        cells = tiles // scene.cell_tiles
        return list(tiles[np.lexsort((cells[:, 1], cells[:, 0]))].tolist())

    def _of_tile(self, scene: TiledScene, row: int, column: int) -> _TilePlaces:
        options, side = self._options, scene.tile_side
        rows = self._starts(row * side, side, scene.height)
        columns = self._starts(column * side, side, scene.width)
        masks, labels = [], None
        if self._labels is not None:
            shape = len(rows), len(columns)
            labels = self._labels.of_tile(int(scene.positions[row, column]), shape)
            if options.ignore is not None:
                masks.append((labels != options.ignore) & (labels == labels))  # NaN is no label.
        if not scene.other_tiles.is_empty:
            touched = scene.pixels_read(rows[:, None], columns[None], options).in_tiles(side)
            barred = scene.other_tiles if options.at == "random" else scene.missing_tiles
            masks.append(~barred.touched_by(touched))
            if options.at == "grid":
                masks.append(scene.chosen_tiles.touched_by(touched))
        return _TilePlaces(rows, columns, np.logical_and.reduce(masks) if masks else None, labels)

    def _starts(self, first: int, side: int, length: int) -> Numbers:
        """Return where a tile's windows start, along one axis of its scene."""
        size, stride, stop = self._options.size, self._options.stride, min(first + side, length)
        if self._options.at == "labels":
            return np.arange(first, stop) - size // 2
        if self._options.at == "random":
            return np.arange(first, min(stop, max(1, length - size + 1)))
        # The last tile also has the window whose centre lies beyond the scene.
        count = 1 + max(0, -(-(length - size) // stride))
        least, most = (max(0, -(-(pixel - size // 2) // stride)) for pixel in (first, stop))
        return np.arange(least, count if stop == length else min(most, count)) * stride
