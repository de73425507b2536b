"""Open each scene with its labels, and check that the options fit it."""

from collections.abc import Sequence

from shardkit.errors import InputError, warn
from shardkit.format.limits import MAX_SAMPLE_BYTES
from shardkit.sources.inputs import InputFile, first_few
from shardkit.sources.protocols import Request
from shardkit.sources.raster.formats import SUFFIXES, describe
from shardkit.sources.raster.grid import Grid
from shardkit.sources.raster.labels import LabelFile, describe_labels, find_labels, pair_labels
from shardkit.sources.raster.named_arrays import ArrayOptions
from shardkit.sources.raster.scene import Scene, dropped_bands, parse_bands
from shardkit.sources.raster.scene_files import scene_files
from shardkit.sources.stems import distinct_stems, stem_of
from shardkit.units import format_size


def open_scenes(
    request: Request, grid: Grid | None, taken: Sequence[str]
) -> tuple[list[Scene], bytes]:
    """Return the scenes, under names that are not yet taken, and the stamp of their files."""
    options, log = request.options, request.log
    to_drop = parse_bands(options.drop_bands)
    files, labels = _files_and_labels(request)
    request.snapshot.add([*files, *(each.file for each in labels if each)])
    stamps = [file.stamp() for file in request.inputs]
    scenes = []
    for name, file, label_file in zip(_names(files, taken), files, labels, strict=True):
        try:
            raster = describe(file, ArrayOptions(options.variable, options.axes), log)
            own = describe_labels(label_file, raster, options.axes, log) if label_file else None
            scene = Scene(name, raster, own, dropped_bands(to_drop, raster))
            _check_size(scene, grid)
        except InputError as error:
            if len(files) == 1:
                raise
            log.bad(str(error))
        else:
            scenes.append(scene)
            stamps += [raster.stamp() for raster in scene.rasters]
    # A header's data lies in another file, and a Zarr store's in many.
    request.snapshot.add(raster.file for scene in scenes for raster in scene.rasters)
    stores = tuple(f"{file.name}/".lstrip("/") for file in files)
    request.snapshot.add(file for file in request.inputs if file.name.startswith(stores))
    if not scenes:
        why = f" The first bad one: {log.skipped[0]}" if log.skipped else ""
        raise InputError(f"There is no raster to pack in {request.inputs.store.url}.{why}")
    return scenes, b"".join(stamps)


def _files_and_labels(request: Request) -> tuple[list[InputFile], Sequence[LabelFile | None]]:
    files = scene_files(request.inputs, request.log)
    if not request.options.labels:
        return files, [None] * len(files)
    labels = find_labels(request)
    # Labels may lie among the scenes, or inside the scenes' own files.
    label_urls = {each.file.url for each in labels}
    files = [file for file in files if file.url not in label_urls] or files
    one_by_one = not request.inputs.folders and len(labels) == len(request.options.labels)
    return files, pair_labels(files, labels, one_by_one)


def _names(files: Sequence[InputFile], taken: Sequence[str]) -> list[str]:
    # A Zarr store that is the only input has no name below the inputs' folder.
    names = [file.name or file.url.rstrip("/").rpartition("/")[2] for file in files]
    if again := sorted({stem_of(name, SUFFIXES) for name in names}.intersection(taken)):
        warn(
            f"The dataset has scenes named {first_few(again)} already, so the new ones get a "
            "number. If they are the same scenes, folds will now share pixels."
        )
    return distinct_stems(names, SUFFIXES, taken)


def _check_size(scene: Scene, grid: Grid | None) -> None:
    shape, url = scene.raster.shape, scene.raster.file.url
    if grid and min(shape.height, shape.width) < grid.smallest:
        raise InputError(
            f"{url} is read as {shape} (height x width x bands), which has no room for "
            f"--patch {grid.patch}."
        )
    size = min(scene.pixel_bytes * grid.patch**2, scene.size) if grid else scene.size
    if size > MAX_SAMPLE_BYTES:
        raise InputError(
            f"{url} would give samples of {format_size(size)}; the limit is "
            f"{MAX_SAMPLE_BYTES:,} bytes. Cut it smaller with --tile or --patch."
        )
