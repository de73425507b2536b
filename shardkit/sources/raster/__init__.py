"""`raster`: scenes with any number of bands, whole or cut into patches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardkit.errors import InputError
from shardkit.format.samples import Record
from shardkit.sources.protocols import About, Log, OrderedSource, Request
from shardkit.sources.raster.band_checks import model_scene
from shardkit.sources.raster.grid import Grid
from shardkit.sources.raster.manifest_entry import manifest_entry, summary
from shardkit.sources.raster.open_scenes import open_scenes
from shardkit.sources.raster.patches import patches, whole_scene
from shardkit.sources.raster.regions import Region, regions_of
from shardkit.sources.raster.scene_files import recognise

__all__ = ["open_source", "recognise"]


def open_source(request: Request) -> "RasterSamples":
    options, grid = request.options, Grid.of(request.options)
    before = request.base.source if request.base else {}
    like = model_scene(request.like) if request.like else None
    if like and not options.drop_bands:
        dropped = tuple(map(str, like.get("dropped_bands") or ()))
        request = replace(request, options=replace(options, drop_bands=dropped))
    scenes, stamp = open_scenes(request, grid, [each["name"] for each in before.get("scenes", ())])
    tiles = before.get("tiles", 0)
    if grid:
        for number, scene in enumerate(scenes):
            scenes[number] = replace(scene, first_tile=tiles)
            tiles += grid.tiles(scene.raster.shape.height) * grid.tiles(scene.raster.shape.width)
    regions = [each for scene in scenes for each in regions_of(scene, grid, not options.shuffle)]
    source = RasterSamples(regions, stamp, grid, options.seed if options.shuffle else None)
    source.about = About(
        metadata=manifest_entry(scenes, grid, tiles, before, like),
        summary=summary(scenes, grid),
    )
    return source


class RasterSamples(OrderedSource[Region]):
    def __init__(
        self, parts: Sequence[Region], stamp: bytes, grid: Grid | None, seed: int | None
    ) -> None:
        self.parts, self.stamp, self._grid, self._seed = parts, stamp, grid, seed

    def records(self, part: Region, log: Log) -> Iterator[Record]:
        try:
            if self._grid:
                yield from patches(part, self._grid, self._seed)
            else:
                yield whole_scene(part.scene)
        except InputError as error:
            rows, columns = part.rows, part.columns
            log.bad(
                f"{error} (Rows {rows[0]} to {rows[-1]}, columns {columns[0]} to {columns[-1]}.)"
            )
        log.advance(part.size)
