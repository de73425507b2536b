"""Cut a region of a scene into samples."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from typing import TypeVar

from shardkit.format.index import Tag
from shardkit.format.samples import Record
from shardkit.shuffling import permutation
from shardkit.sources.raster.grid import Grid
from shardkit.sources.raster.raster import Pixels, Read, Shape
from shardkit.sources.raster.raw import RawRaster
from shardkit.sources.raster.regions import Region, region_size
from shardkit.sources.raster.scene import Scene
from shardkit.sources.raster.staging import staged
from shardkit.units import MiB

Item = TypeVar("Item")

_LARGEST_PIECE_BYTES = 32 * MiB
_PIECE_PIXELS = 1024


def whole_scene(scene: Scene) -> Record:
    height, width, _ = scene.raster.shape
    with ExitStack() as stack:
        reads = [stack.enter_context(raster.open()) for raster in scene.rasters]
        layers = _read(scene, reads, range(height), range(width))
    return Record(scene.name, scene.fields(*layers), {"scene": scene.name})


def patches(region: Region, grid: Grid, seed: int | None) -> Iterator[Record]:
    """Yield the patches that start in a region, row by row if there is no seed."""
    scene = region.scene
    rows, columns = _starts(region, grid)
    if not rows or not columns:
        return
    with ExitStack() as stack:
        extent = _extent(scene, rows, columns, grid)
        reads = [stack.enter_context(staged(raster, *extent)) for raster in scene.rasters]
        for piece in _mixed(_pieces(region, grid, seed is None), seed, region):
            yield from _cut(piece, reads, grid, seed)


def _pieces(region: Region, grid: Grid, in_order: bool) -> list[Region]:
    """Return parts of a region that fit in memory, and that keep the order if that is wanted."""
    scene = region.scene
    if region.size <= _LARGEST_PIECE_BYTES:
        return [region]
    is_upright = isinstance(scene.raster, RawRaster) and scene.raster.chunk.height > 1
    run = Shape(_PIECE_PIXELS, 1, 1) if is_upright else Shape(1, _PIECE_PIXELS, 1)
    down, across = region_size(scene, run, grid)
    return region.split(*((1, _PIECE_PIXELS) if in_order else (down, across)))


def _cut(piece: Region, reads: list[Read], grid: Grid, seed: int | None) -> Iterator[Record]:
    scene, size = piece.scene, grid.patch
    rows, columns = _starts(piece, grid)
    if not rows or not columns:
        return
    layers = _read(scene, reads, *_extent(scene, rows, columns, grid))
    tiles_across = grid.tiles(scene.raster.shape.width)
    for row, column in _mixed(list(product(rows, columns)), seed, piece):
        top, left = row - rows[0], column - columns[0]
        parts = [each[top : top + size, left : left + size] for each in layers]
        tile = scene.first_tile + row // grid.tile * tiles_across + column // grid.tile
        tags: dict[str, Tag] = {"scene": scene.name, "tile": tile, "row": row, "col": column}
        if grid.keeps_edges:
            tags["height"], tags["width"] = parts[0].shape[:2]
        yield Record(f"{scene.name}/{row}_{column}", scene.fields(*parts), tags)


def _read(scene: Scene, reads: list[Read], rows: range, columns: range) -> list[Pixels]:
    pairs = zip(scene.rasters, reads, strict=True)
    values, *labels = (read(raster.window(rows, columns)) for raster, read in pairs)
    return [scene.without_dropped(values), *labels]


def _starts(region: Region, grid: Grid) -> tuple[list[int], list[int]]:
    height, width, _ = region.scene.raster.shape
    return grid.starts(region.rows, height), grid.starts(region.columns, width)


def _extent(scene: Scene, rows: list[int], columns: list[int], grid: Grid) -> tuple[range, range]:
    height, width, _ = scene.raster.shape
    bottom, right = min(height, rows[-1] + grid.patch), min(width, columns[-1] + grid.patch)
    return range(rows[0], bottom), range(columns[0], right)


def _mixed(items: Sequence[Item], seed: int | None, region: Region) -> Iterator[Item]:
    if seed is None:
        return iter(items)
    place = (region.scene.name, region.rows.start, region.columns.start)
    return (items[at] for at in permutation(len(items), seed, "patches", *place).tolist())
