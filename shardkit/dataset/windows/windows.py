"""Windows of scenes as units. In an epoch's order, scenes stand for shards and cells for blocks.

Elsewhere in the package a *window* is a shuffle window, as in `PendingWindow`.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from shardkit.dataset.buffers import FetchContext, PendingWindow, SampleBuffer
from shardkit.dataset.positions import Positions
from shardkit.dataset.units import Epochs, Units
from shardkit.dataset.view import View
from shardkit.dataset.windows.canvas import TilePixels
from shardkit.dataset.windows.geometry import Boxes, Numbers, groups
from shardkit.dataset.windows.labels import TileLabels
from shardkit.dataset.windows.layout import WindowLayout
from shardkit.dataset.windows.options import WindowOptions
from shardkit.dataset.windows.painting import Painting
from shardkit.dataset.windows.places import LocatedWindows, WindowPlaces
from shardkit.dataset.windows.scenes import read_scenes
from shardkit.errors import InputError, warn
from shardkit.format.samples import Sample
from shardkit.shards.lru import LruCache
from shardkit.shuffling import random_numbers
from shardkit.units import MB, listed

_RECENT_TILES_BYTES = 128 * MB


def windows_of(view: View, options: WindowOptions) -> View:
    if not view.is_stored:
        raise InputError("`windows` cuts stored tiles, and these samples are made from others.")
    scenes = read_scenes(view) if len(view) else []
    labels = TileLabels(view) if options.at == "labels" else None
    places = WindowPlaces(scenes, options, labels)
    if options.at == "random" and not len(places):
        raise InputError(
            f"No window of {options.size} x {options.size} lies wholly inside the tiles that were "
            f"chosen of {view.url}. Choose neighbouring tiles, or a smaller size."
        )
    if gappy := [scene.name for scene in scenes if not scene.missing_tiles.is_empty]:
        warn(f"{view.url} lacks tiles of {listed(gappy)}. Windows that show those are left out.")
    return View(SceneWindows(view.units, places, options, labels))


class SceneWindows:
    keeps_neighbours = True

    def __init__(
        self, tiles: Units, places: WindowPlaces, options: WindowOptions, labels: TileLabels | None
    ) -> None:
        self._tiles, self._places, self._labels = tiles, places, labels
        self.options, self.catalog, self.variant = options, tiles.catalog, tiles.variant
        self.layout = WindowLayout(options, places.class_type)
        self.tag_names: Sequence[str] = {
            "labels": ("scene", "tile", "cls"),
            "grid": ("scene", "tile"),
        }.get(options.at, ())
        self._cell_starts = places.cell_starts
        if options.at == "random":  # Each cell has its share of `count`.
            firsts = (
                -(-first * options.count // len(places)) for first in places.cell_starts.tolist()
            )
            self._cell_starts = np.fromiter(firsts, np.int64)
        self.starts = self._cell_starts[places.first_cells]
        scenes = range(len(places.scenes))
        self.raw_bytes = np.array([self.block_sizes(n, False)[1].sum() for n in scenes], np.int64)
        self.lone_bytes = options.size**2 * max((s.pixel_bytes for s in places.scenes), default=1)
        self._recent_tiles = LruCache[TilePixels](_RECENT_TILES_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        return SceneWindows, (self._tiles, self._places, self.options, self._labels)

    def fingerprint(self, selection: bytes, shards: int | None) -> str:
        digest = xxh3_128(self.options.stamp())
        end = self.catalog.starts[: None if shards is None else shards + 1][-1]
        for scene in self._places.scenes:
            if scene.positions.max() < end:
                digest.update(scene.positions.astype("<i8").tobytes() + scene.chosen.tobytes())
                if self._labels:
                    digest.update(self._labels.digest(scene.positions[scene.chosen]))
        return self.catalog.fingerprint(digest.digest() + selection, shards)

    def block_sizes(self, shard: int, tolerant: bool) -> tuple[Positions, Positions]:
        first, stop = self._places.first_cells[shard : shard + 2]
        counts, scene = np.diff(self._cell_starts[first : stop + 1]), self._places.scenes[shard]
        counts, size = counts[counts > 0], self.options.size
        side = scene.cell_tiles * scene.tile_side
        canvas = (min(side, scene.height) + size) * (min(side, scene.width) + size)
        return counts, np.minimum(counts * size**2, canvas) * scene.pixel_bytes

    def keys(self, shard: int) -> Sequence[str]:
        positions = np.arange(*self.starts[shard : shard + 2])
        located, names = self._locate(positions, 0), [self._places.scenes[shard].name]
        places = located.rows.tolist(), located.columns.tolist()
        return self.layout.keys(names * len(positions), positions.tolist(), *places)

    def tags(self, shard: int) -> dict[str, NDArray[Any]]:
        located = self._locate(np.arange(*self.starts[shard : shard + 2]), 0)
        scenes = np.broadcast_to(self._places.scenes[shard].name, len(located.rows))
        return dict(zip(self.tag_names, (scenes, located.tiles, located.classes), strict=False))

    def pixels_read(self, positions: Positions) -> tuple[Numbers, Boxes]:
        """Return each window's scene, and the part of it that the window shows."""
        located, sides = self._locate(positions, 0), np.empty((4, len(positions)), np.int64)
        for own in groups(located.scenes):
            scene = self._places.scenes[located.scenes[own[0]]]
            sides[:, own] = scene.pixels_read(located.rows[own], located.columns[own], self.options)
        return located.scenes, Boxes(*sides)

    def sample(self, position: int) -> Sample:
        located = self._locate(positions := np.array([position]), 0)
        painting = Painting(self._places.scenes, located, self.options)
        for tile in painting.uses:
            painting.paste(tile, self._recent_tiles.get(tile, partial(self._read_tile, tile)))
        return self._buffer(painting, located, positions).samples()[0]

    def fetch(self, positions: Positions, context: FetchContext, epoch: Epochs) -> PendingWindow:
        located = self._locate(positions, epoch)
        painting = Painting(self._places.scenes, located, self.options)
        painting.fetch(self._tiles, context)
        return PendingWindow(self._buffer(painting, located, positions), (), context)

    def _buffer(
        self, painting: Painting, located: LocatedWindows, positions: Positions
    ) -> SampleBuffer:
        painting.finish()
        columns = [painting.canvases, positions, located.rows, located.columns, located.classes]
        size = len(positions) * self.lone_bytes
        return SampleBuffer(self.layout, columns, painting.present, positions, size)

    def _locate(self, positions: Positions, epoch: Epochs) -> LocatedWindows:
        if self.options.at != "random":
            return self._places.locate(positions)
        # Each window draws from its own even share of the places. So all places are equally
        # likely, and yet a cell's number of windows is known beforehand.
        epochs, draws = np.broadcast_to(epoch, len(positions)), np.empty(len(positions))
        for own in groups(epochs):
            draws[own] = random_numbers(positions[own], int(epochs[own[0]]), "windows") / 2.0**64
        numbers = ((positions + draws) * (len(self._places) / self.options.count)).astype(np.int64)
        return self._places.locate(np.minimum(numbers, len(self._places) - 1))

    def _read_tile(self, position: int) -> tuple[TilePixels, int]:
        tile = TilePixels.of(self._tiles.sample(position))
        return tile, sum(values.nbytes for values in tile.arrays.values())
