"""Canvases for some windows, filled from tiles that are each fetched once and then let go."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardkit.dataset.buffers import FetchContext, PendingWindow
from shardkit.dataset.units import Units
from shardkit.dataset.windows.canvas import Canvas, TilePixels, TilePlace
from shardkit.dataset.windows.geometry import Boxes, Mask, Numbers, groups
from shardkit.dataset.windows.options import WindowOptions
from shardkit.dataset.windows.places import LocatedWindows
from shardkit.dataset.windows.scenes import TiledScene
from shardkit.units import MiB

# Enough to keep a remote store's threads busy.
_FETCHED_AT_ONCE_BYTES, _FETCHED_AT_ONCE_REMOTE_BYTES = 4 * MiB, 24 * MiB
# A shared canvas is so much quicker that it may take this many times its windows' memory.
_MOST_SPARE = 1.5


class _Use(NamedTuple):
    canvas: Canvas
    place: TilePlace


class Painting:
    """A cell's windows share a canvas, unless they are so few that each is better off alone."""

    def __init__(
        self, scenes: Sequence[TiledScene], located: LocatedWindows, options: WindowOptions
    ) -> None:
        self._options, self._located = options, located
        self.canvases = np.empty(len(located.rows), object)
        """Of each window."""
        self.present: Mask = np.ones(len(located.rows), bool)
        self.uses: dict[int, list[_Use]] = defaultdict(list)
        """By the position of a tile."""
        self._slots: dict[Canvas, Numbers] = {}
        self._overhanging: list[tuple[Canvas, tuple[int, int, int, int]]] = []
        for slots in groups(located.cells):
            self._plan_cell(scenes[located.scenes[slots[0]]], slots)

    def fetch(self, tiles: Units, context: FetchContext) -> None:
        for positions, fetched in self._fetched(tiles, context):
            buffer = fetched.whole()
            samples = iter(buffer.without_lost().samples())
            for position, is_present in zip(positions, buffer.present.tolist(), strict=True):
                if is_present:
                    self.paste(position, TilePixels.of(next(samples)))
                else:
                    self._lose(position)

    def paste(self, position: int, tile: TilePixels) -> None:
        for canvas, place in self.uses[position]:
            canvas.paste(tile, place)

    def finish(self) -> None:
        """Pad the canvases whose windows reach beyond the scene."""
        for canvas, bounds in self._overhanging:
            canvas.pad(*bounds, self._options)

    def _plan_cell(self, scene: TiledScene, slots: Numbers) -> None:
        rows, columns = self._located.rows[slots], self._located.columns[slots]
        size = self._options.size
        read = scene.pixels_read(rows, columns, self._options)
        shown = Boxes(rows, columns, rows + size, columns + size)
        top, left, bottom, right = read.bounds()
        if (bottom - top) * (right - left) <= _MOST_SPARE * len(slots) * size**2:
            self._add(Canvas(scene, top, left, bottom, right), shown.bounds(), slots)
            return
        for at, sides in enumerate(np.stack([*read, *shown], axis=1).tolist()):
            self._add(Canvas(scene, *sides[:4]), tuple(sides[4:]), slots[at : at + 1])

    def _add(self, canvas: Canvas, shown: tuple[int, int, int, int], slots: Numbers) -> None:
        self.canvases[slots], self._slots[canvas] = canvas, slots
        if min(shown[:2]) < 0 or shown[2] > canvas.scene.height or shown[3] > canvas.scene.width:
            self._overhanging.append((canvas, shown))
        for position, place in canvas.tiles():
            self.uses[position].append(_Use(canvas, place))

    def _fetched(
        self, tiles: Units, context: FetchContext
    ) -> Iterator[tuple[list[int], PendingWindow]]:
        """Yield the tiles a few at a time, with the next few on their way."""
        positions = sorted(self.uses)
        scenes = (self.uses[position][0].canvas.scene for position in positions)
        ends = np.cumsum([scene.tile_side**2 * scene.pixel_bytes for scene in scenes])
        most = _FETCHED_AT_ONCE_REMOTE_BYTES if tiles.catalog.remote else _FETCHED_AT_ONCE_BYTES
        started = deque[tuple[list[int], PendingWindow]]()
        for part in groups(ends // most):
            wanted = np.take(positions, part)
            started.append((wanted.tolist(), tiles.fetch(wanted, context, epoch=0)))
            if len(started) > 1:
                yield started.popleft()
        yield from started

    def _lose(self, position: int) -> None:
        """Mark the windows that show any pixel of this tile as lost."""
        for canvas, (top, left, height, width) in self.uses[position]:
            slots = self._slots[canvas]
            rows, columns = self._located.rows[slots], self._located.columns[slots]
            read = canvas.scene.pixels_read(rows, columns, self._options)
            lost = read.within(top, left, top + height, left + width)
            self.present[slots[(lost.top < lost.bottom) & (lost.left < lost.right)]] = False
