"""What the manifest and the summary say about scenes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardkit.errors import warn
from shardkit.format.tiles import scene_facts
from shardkit.sources.inputs import first_few
from shardkit.sources.raster.band_checks import Facts, check_like, warn_of_differences
from shardkit.sources.raster.grid import Grid
from shardkit.sources.raster.named_arrays import text
from shardkit.sources.raster.scene import Scene
from shardkit.units import MB, format_size, plural

_OF_EACH_BAND = ("wavelengths", "fwhm", "band_names", "scale", "offset")
_OF_EACH_SCENE = ("name", "height", "width", "transform", "first_tile")
_OVERLAP_TO_WARN_OF = 1.5
_SAMPLE_BYTES_TO_WARN_OF = 256 * MB


def manifest_entry(
    scenes: Sequence[Scene],
    grid: Grid | None,
    tiles: int,
    before: Mapping[str, Any],
    like: Facts | None,
) -> dict[str, Any]:
    """Give what all scenes agree on once, and the rest with each scene, with null at the top."""
    added = [_facts(scene, grid) for scene in scenes]
    if like:
        check_like(added, like)
    facts = [*scene_facts(before), *added]
    warn_of_differences(facts)
    names = dict.fromkeys(name for each in facts for name in each if each[name] is not None)
    own = [
        name
        for name in names
        if name in _OF_EACH_SCENE or any(each.get(name) != facts[0].get(name) for each in facts)
    ]
    return {
        **{n: None if n in own else facts[0][n] for n in names if n not in _OF_EACH_SCENE},
        "tiles": tiles,
        "scenes": [{name: each.get(name) for name in own} for each in facts],
    }


def _facts(scene: Scene, grid: Grid | None) -> dict[str, Any]:
    height, width, bands = scene.raster.shape
    facts = {"name": scene.name, "height": height, "width": width, "bands": scene.bands}
    facts |= {"dtype": scene.raster.dtype.name, **_plain(scene.raster.metadata)}
    for name in _OF_EACH_BAND:
        if isinstance(values := facts.get(name), list) and len(values) == bands:
            facts[name] = [each for band, each in enumerate(values) if band not in scene.dropped]
    facts["dropped_bands"] = [band + 1 for band in scene.dropped] or None
    if labels := scene.labels:
        facts["label_nodata"] = _plain(labels.metadata.get("nodata"))
        facts["label_names"] = _plain(labels.metadata.get("class_names"))
    if grid:
        facts |= {} if grid.keeps_edges else {"patch": grid.patch, "stride": grid.stride}
        facts |= {"tile": grid.tile, "first_tile": scene.first_tile}
    return facts


def _plain(value: Any) -> Any:
    """Return a value as JSON has it. A number that JSON lacks becomes text, such as "nan"."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if (
        value is None
        or isinstance(value, int)
        or (isinstance(value, float) and math.isfinite(value))
    ):
        return value
    return text(value).encode(errors="replace").decode()


def summary(scenes: Sequence[Scene], grid: Grid | None) -> list[str]:
    shapes = dict.fromkeys(f"{each.raster.shape} {each.raster.dtype.name}" for each in scenes)
    variables = dict.fromkeys(
        filter(None, (each.raster.metadata.get("variable") for each in scenes))
    )
    source = f", from the array {first_few(variables)}" if variables else ""
    lines = [
        f"{plural(len(scenes), 'scene')} of {first_few(shapes)} (height x width x bands){source}"
    ]
    if dropped := len(scenes[0].dropped):
        lines.append(f"{plural(dropped, 'band')} dropped")
    elif bad := scenes[0].raster.metadata.get("bad_bands"):
        lines.append(f"The header marks bad bands; --drop-bands {_as_ranges(bad)} leaves them out")
    if not grid and (size := max(scene.size for scene in scenes)) > _SAMPLE_BYTES_TO_WARN_OF:
        warn(
            f"A scene of {format_size(size)} is packed as one sample, which takes several times "
            "that in memory. To cut it up, pass --tile or --patch."
        )
    if grid and grid.keeps_edges:
        sides = (scene.raster.shape[:2] for scene in scenes)
        tiles = sum(grid.tiles(height) * grid.tiles(width) for height, width in sides)
        return [*lines, f"{plural(tiles, 'tile')} of up to {grid.tile} x {grid.tile}"]
    return lines + (_patch_summary(scenes, grid) if grid else [])


def _patch_summary(scenes: Sequence[Scene], grid: Grid) -> list[str]:
    pixels = covered = patches = tiles = size = 0
    for scene in scenes:
        height, width, _ = scene.raster.shape
        count = len(grid.starts(range(height), height)) * len(grid.starts(range(width), width))
        pixels += height * width
        covered += grid.covered(height) * grid.covered(width)
        patches += count
        tiles += grid.tiles(height) * grid.tiles(width)
        size += count * grid.patch**2 * scene.bands * scene.raster.dtype.itemsize
    if (times := patches * grid.patch**2 / covered) >= _OVERLAP_TO_WARN_OF:
        warn(
            f"Patches of {grid.patch} with --stride {grid.stride} overlap, so each pixel is stored "
            f"{times:.1f} times: {format_size(size)} before compression. To store it once, pack "
            "with --tile and no --patch, and cut `ds.windows` as you train."
        )
    between = " or between patches" if grid.stride > grid.patch else ""
    return [
        f"{plural(patches, 'patch', 'patches')} of {grid.patch} x {grid.patch} in "
        f"{plural(tiles, 'tile')} of {grid.tile} x {grid.tile}",
        f"{plural(pixels - covered, 'pixel')} ({1 - covered / pixels:.1%}) at the edges{between} "
        "in no patch",
    ]


def _as_ranges(numbers: Sequence[int]) -> str:
    runs = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) != 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
