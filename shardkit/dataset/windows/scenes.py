"""Which tile of which scene each sample is, from the indexes alone."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.positions import Positions
from shardkit.dataset.tags import coded, read_tag
from shardkit.dataset.view import View
from shardkit.dataset.windows.geometry import Boxes, Mask, MaskSums, Numbers, groups, pixels_read
from shardkit.dataset.windows.options import WindowOptions
from shardkit.errors import InputError
from shardkit.format.tiles import TILE_TAGS, scene_facts
from shardkit.units import MiB

MISSING = -1

# Larger cells decode fewer of their neighbours' tiles, and fewer of them fit in a shuffle window.
_CELL_BYTES = 4 * MiB
_MOST_TILES, _MOST_PIXELS_A_SIDE = 2**26, 2**31


@dataclass(frozen=True, eq=False)
class TiledScene:
    """The arrays have an entry for each tile, by its row and column in the scene."""

    name: str
    height: int
    width: int
    tile_side: int
    pixel_bytes: int
    positions: Positions
    """Of the tile's sample, or MISSING."""
    numbers: Numbers
    """Its tag `tile`."""
    chosen: Mask
    """Whether the view that windows were asked of holds it."""

    @property
    def cell_tiles(self) -> int:
        """The side of a *cell*: a square of tiles whose windows are fetched together."""
        return max(1, math.isqrt(_CELL_BYTES // (self.tile_side**2 * self.pixel_bytes)))

    @cached_property
    def missing_tiles(self) -> MaskSums:
        return MaskSums(self.positions == MISSING)

    @cached_property
    def chosen_tiles(self) -> MaskSums:
        return MaskSums(self.chosen)

    @cached_property
    def other_tiles(self) -> MaskSums:
        return MaskSums(~self.chosen)

    def pixels_read(self, rows: Numbers, columns: Numbers, options: WindowOptions) -> Boxes:
        """Return the part of the scene that each window shows, given their top left pixels."""
        top, bottom = pixels_read(rows, options.size, self.height, options.fill is None)
        left, right = pixels_read(columns, options.size, self.width, options.fill is None)
        return Boxes(top, left, bottom, right)


class _Extent(NamedTuple):
    height: int
    width: int
    tile_side: int

    @property
    def in_tiles(self) -> tuple[int, int]:
        return -(-self.height // self.tile_side), -(-self.width // self.tile_side)


class _Tiles(NamedTuple):
    """Some tiles, with an entry for each in every array. The first five are their tags."""

    numbers: Numbers
    rows: Numbers
    columns: Numbers
    heights: Numbers
    widths: Numbers
    positions: Positions
    chosen: Mask
    raw_bytes: Numbers

    def extent(self) -> _Extent:
        """Return the smallest scene that holds them."""
        bottom, right = (self.rows + self.heights).max(), (self.columns + self.widths).max()
        return _Extent(int(bottom), int(right), int(max(1, self.heights.max(), self.widths.max())))

    def fit(self, extent: _Extent) -> bool:
        """Whether each is one square of this grid, and no two are the same one."""
        height, width, side = extent
        axes = (self.rows, self.heights, height), (self.columns, self.widths, width)
        are_squares = all(
            starts.min() >= 0
            and sizes.min() > 0
            and not (starts % side).any()
            and (sizes == np.minimum(side, length - starts)).all()
            for starts, sizes, length in axes
        )
        are_distinct = len(groups(self.rows, self.columns)) == len(self.rows)
        return are_squares and are_distinct and math.prod(extent.in_tiles) <= _MOST_TILES


def read_scenes(view: View) -> list[TiledScene]:
    """Return the scenes of which the view has any tile, with all their tiles."""
    whole = View(view.units)
    positions = whole.positions(np.arange(len(whole)))
    names = coded(_tile_tag(whole, "scene", "U"))
    tags = [_tile_tag(whole, name, "i") for name in TILE_TAGS[1:]]
    chosen = np.isin(positions, view.positions(np.arange(len(view))))
    raw_bytes = whole.collect(lambda shard: _sample_bytes(view, shard))
    packed, scenes = _packed_extents(view.catalog.manifest.source), []
    for name, own in zip(names.values, groups(names.codes), strict=True):
        if chosen[own].any():
            tiles = _Tiles(*(each[own] for each in (*tags, positions, chosen, raw_bytes)))
            scenes.append(_scene(name, tiles, packed.get(name)))
    return scenes


def _packed_extents(source: Any) -> dict[str, _Extent]:
    """Return each scene's size as it was first packed, before any function was applied."""
    while isinstance(source.get("input"), dict):
        source = source["input"]
    extents = {}
    with suppress(TypeError):  # Nothing has checked the form of an `input`.
        for facts in scene_facts(source):
            match facts:
                case {"name": str(name), "height": int(h), "width": int(w), "tile": int(side)}:
                    if 0 < min(h, w, side) <= max(h, w) < _MOST_PIXELS_A_SIDE:
                        extents[name] = _Extent(h, w, min(side, max(h, w)))
    return extents


def _tile_tag(view: View, name: str, kind: str) -> NDArray[Any]:
    if name not in view.units.tag_names or (tag := read_tag(view, name)).dtype.kind != kind:
        raise InputError(
            f"Windows are cut from tiles, and {view.url} has samples that are none: they lack the "
            f"tag {name!r}. Pack the scenes with --tile and no --patch."
        )
    return tag


def _sample_bytes(view: View, shard: int) -> Numbers:
    samples, raw_bytes = view.units.block_sizes(shard, tolerant=False)
    return (raw_bytes // samples).repeat(samples)


def _scene(name: str, tiles: _Tiles, packed: _Extent | None) -> TiledScene:
    # Without its last tiles a scene would look smaller, and be mirrored at an edge that is none.
    extents = filter(None, (packed, tiles.extent()))
    if (extent := next(filter(tiles.fit, extents), None)) is None:
        raise InputError(
            f"The tiles of the scene {name!r} overlap, or do not lie on one grid. "
            "Pack the scene once, with --tile."
        )

    def laid_out(values: NDArray[Any], blank: int) -> NDArray[Any]:
        grid = np.full(extent.in_tiles, blank, values.dtype)
        grid[tiles.rows // extent.tile_side, tiles.columns // extent.tile_side] = values
        return grid

    return TiledScene(
        name,
        *extent,
        pixel_bytes=int(-(-tiles.raw_bytes.sum() // (tiles.heights @ tiles.widths))),
        positions=laid_out(tiles.positions, MISSING),
        numbers=laid_out(tiles.numbers, MISSING),
        chosen=laid_out(tiles.chosen, False),
    )
