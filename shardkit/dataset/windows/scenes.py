"""Which tile of which scene each sample is, from the indexes alone."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.fetching import Positions
from shardkit.dataset.tags import coded, read_tag
from shardkit.dataset.view import View
from shardkit.dataset.windows.geometry import Boxes, Mask, MaskSums, Numbers, groups, pixels_read
from shardkit.dataset.windows.options import WindowOptions
from shardkit.errors import InputError
from shardkit.format.tiles import TILE_TAGS
from shardkit.units import MiB

MISSING = -1

# Larger cells decode fewer of their neighbours' tiles, and fewer of them fit in a shuffle window.
_CELL_BYTES = 4 * MiB
_MOST_TILES = 2**26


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


def read_scenes(view: View) -> list[TiledScene]:
    """Return the scenes of which the view has any tile, with all their tiles."""
    whole = View(view.units)
    positions = whole.positions(np.arange(len(whole)))
    names = coded(_tile_tag(whole, "scene", "U"))
    facts = np.stack([_tile_tag(whole, name, "i") for name in TILE_TAGS[1:]])
    chosen = np.isin(positions, view.positions(np.arange(len(view))))
    raw_bytes = whole.collect(lambda shard: _sample_bytes(view, shard))
    return [
        _scene(
            names.values[names.codes[own[0]]],
            positions[own],
            facts[:, own],
            chosen[own],
            raw_bytes[own].sum(),
        )
        for own in groups(names.codes)
        if chosen[own].any()
    ]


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


def _scene(name: str, positions: Positions, facts: Numbers, chosen: Mask, size: int) -> TiledScene:
    numbers, rows, columns, heights, widths = facts
    height, width = int((rows + heights).max()), int((columns + widths).max())
    side = max(1, int(max(heights.max(), widths.max())))
    shape, places = (-(-height // side), -(-width // side)), (rows // side, columns // side)
    is_grid = all(
        starts.min() >= 0
        and sizes.min() > 0
        and not (starts % side).any()
        and (sizes == np.minimum(side, length - starts)).all()
        for starts, sizes, length in ((rows, heights, height), (columns, widths, width))
    )
    if not (is_grid and math.prod(shape) <= _MOST_TILES and len(groups(*places)) == len(rows)):
        raise InputError(
            f"The tiles of the scene {name!r} overlap, or do not lie on one grid. "
            "Pack the scene once, with --tile."
        )

    def laid_out(values: NDArray[Any], blank: int) -> NDArray[Any]:
        grid = np.full(shape, blank, values.dtype)
        grid[places] = values
        return grid

    pixel_bytes = int(-(-size // (heights @ widths)))
    grids = laid_out(positions, MISSING), laid_out(numbers, MISSING), laid_out(chosen, False)
    return TiledScene(name, height, width, side, pixel_bytes, *grids)
