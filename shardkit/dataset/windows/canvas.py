"""A rectangle of a scene in memory, put together from tiles, out of which windows are cut."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.windows.options import WindowOptions
from shardkit.dataset.windows.scenes import MISSING, TiledScene
from shardkit.errors import InputError
from shardkit.format.samples import Sample
from shardkit.format.tiles import LABELS, PIXELS, array_in

Arrays = dict[str, NDArray[Any]]
Form = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]
"""The name, type and bands of each array."""


class TilePlace(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class TilePixels(NamedTuple):
    key: str
    arrays: Arrays
    form: Form

    @classmethod
    def of(cls, sample: Sample) -> Self:
        key = sample["__key__"]
        try:
            arrays = {name: array_in(sample[name]) for name in (PIXELS, LABELS) if name in sample}
        except ValueError as error:
            raise InputError(f"The tile {key!r} does not hold arrays: {error}") from None
        form = ((name, v.dtype.newbyteorder("="), v.shape[2:]) for name, v in arrays.items())
        return cls(key, arrays, tuple(form))


class Canvas:
    __slots__ = ("_bottom", "_is_blank", "_right", "arrays", "form", "left", "scene", "top")

    def __init__(self, scene: TiledScene, top: int, left: int, bottom: int, right: int) -> None:
        """The bounds lie inside the scene, until `pad` moves `top` and `left` beyond it."""
        self.scene, self.arrays = scene, Arrays()
        self.top, self.left, self._bottom, self._right = top, left, bottom, right
        self.form: Form = ()
        self._is_blank = True

    def tiles(self) -> list[tuple[int, TilePlace]]:
        """Return the position and the place of each tile that it needs."""
        scene, side = self.scene, self.scene.tile_side
        return [
            (
                position,
                TilePlace(top, left, min(side, scene.height - top), min(side, scene.width - left)),
            )
            for top in range(self.top // side * side, self._bottom, side)
            for left in range(self.left // side * side, self._right, side)
            if (position := scene.positions.item(top // side, left // side)) != MISSING
        ]

    def paste(self, tile: TilePixels, place: TilePlace) -> None:
        if self._is_blank:
            self._is_blank, self.form = False, tile.form
            size = self._bottom - self.top, self._right - self.left
            self.arrays = {name: np.empty(size + bands, dtype) for name, dtype, bands in self.form}
        self._check(tile, place)
        top, bottom = max(self.top, place.top), min(self._bottom, place.top + place.height)
        left, right = max(self.left, place.left), min(self._right, place.left + place.width)
        own = np.s_[top - self.top : bottom - self.top, left - self.left : right - self.left]
        part = np.s_[top - place.top : bottom - place.top, left - place.left : right - place.left]
        for name, values in tile.arrays.items():
            self.arrays[name][own] = values[part]

    def pad(self, top: int, left: int, bottom: int, right: int, options: WindowOptions) -> None:
        """Add what windows with these bounds show beyond the scene."""
        above, before = max(0, -top), max(0, -left)
        below, after = max(0, bottom - self.scene.height), max(0, right - self.scene.width)
        for name, values in self.arrays.items():
            widths = [(above, below), (before, after), *[(0, 0)] * (values.ndim - 2)]
            if options.fill is None:
                self.arrays[name] = np.pad(values, widths, "reflect")
            else:
                fill = options.fill if name == PIXELS else options.ignore or 0
                _check_fill(fill, values.dtype, name)
                self.arrays[name] = np.pad(values, widths, constant_values=fill)
        self.top, self.left = self.top - above, self.left - before

    def _check(self, tile: TilePixels, place: TilePlace) -> None:
        if tile.form != self.form or any(v.shape[:2] != place[2:] for v in tile.arrays.values()):
            found = ", ".join(f"{name} of {v.dtype} {v.shape}" for name, v in tile.arrays.items())
            raise InputError(
                f"The tile {tile.key!r} has {found or 'no array'}, expected {place.height} x "
                f"{place.width} pixels, with the fields, type and bands of its neighbours."
            )


def _check_fill(number: float, dtype: np.dtype[Any], field: str) -> None:
    """NumPy would wrap it, round it to a whole number or make it infinite."""
    if dtype.kind in "fc":
        fits = not float(np.finfo(dtype).max) < abs(number) < math.inf
    else:
        least, most = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0, 1)
        fits = isinstance(number, int) and least <= number <= most
    if not fits:
        option = "fill" if field == PIXELS else "ignore, which pads the labels,"
        raise InputError(f"{option} is {number}, which {field} of {dtype} cannot hold.")
