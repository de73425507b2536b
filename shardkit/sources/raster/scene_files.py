"""Whether inputs are rasters, and which of their files to pack."""

from collections import Counter
from itertools import islice

from shardkit.errors import InputError
from shardkit.sources import images
from shardkit.sources.inputs import InputFile, Inputs, first_few, is_documentation, warn_of_left_out
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log
from shardkit.sources.raster import envi
from shardkit.sources.raster.formats import OWN_SUFFIXES, SIDE_SUFFIXES, TIFF_SUFFIXES, gather
from shardkit.sources.raster.npy import read_header
from shardkit.sources.raster.zarr import is_zarr

_OPTIONS = ("patch", "stride", "tile", "labels", "variable", "axes", "drop_bands")
_FILES_TO_LOOK_AT = 8


def recognise(inputs: Inputs, options: PackOptions) -> str | None:
    if any(getattr(options, name) for name in _OPTIONS) and any(
        name.lower().endswith(OWN_SUFFIXES) for name in inputs.names()
    ):
        return "the options are for rasters"
    try:
        if _has_envi_or_zarr(inputs):
            return "it holds ENVI or Zarr scenes"
        if not inputs.all_end_in(OWN_SUFFIXES + SIDE_SUFFIXES):
            return None
        names = [name for name in inputs.names() if name.lower().endswith(OWN_SUFFIXES)]
        if not names or _share_stems(names) or not _arrays_are_images(inputs):
            return None
    except InputError:
        return None
    if any(name.lower().endswith(TIFF_SUFFIXES) for name in names):
        return None if images.recognise(inputs, options) else "each file is a scene"
    return "each file is a scene"


def _has_envi_or_zarr(inputs: Inputs) -> bool:
    """Only these can be part of no other kind of sample, so other files may lie around them."""
    first = inputs[0]
    folders = {"", *inputs.folders, first.name.rpartition("/")[0]}
    for name in inputs.names():
        if (end := name.lower().find(".zarr/")) >= 0:
            folders.add(name[: end + len(".zarr")])
    if any(is_zarr(InputFile(inputs.store, folder.rstrip("/"))) for folder in folders):
        return True
    headers = (at for at, name in enumerate(inputs.names()) if name.lower().endswith(".hdr"))
    if any(envi.is_header(inputs[at]) for at in islice(headers, _FILES_TO_LOOK_AT)):
        return True
    return envi.header_of(first) is not None


def _share_stems(names: list[str]) -> bool:
    """Whether files look like the fields of one sample, as a.tif and a.npy do."""
    return len({name.rpartition(".")[0] for name in names}) < len(names)


def _arrays_are_images(inputs: Inputs) -> bool:
    """Many arrays with two axes are more likely to be features than scenes of one band."""
    arrays = (at for at, name in enumerate(inputs.names()) if name.lower().endswith(".npy"))
    counts = {len(read_header(inputs[at])[0]) for at in islice(arrays, _FILES_TO_LOOK_AT)}
    return counts <= ({2, 3} if len(inputs) == 1 else {3})


def scene_files(inputs: Inputs, log: Log, others_too: tuple[str, ...] = ()) -> list[InputFile]:
    """Return each scene's file once, and warn of the inputs that belong to none."""
    scenes: dict[str, InputFile] = {}
    strays: list[InputFile] = []
    stems = Counter(name.rpartition(".")[0] for name in inputs.names())
    for file, found in gather(inputs):
        name, is_alone = file.name.lower(), stems[file.name.rpartition(".")[0]] == 1
        if len(found) == 1:
            scenes.setdefault(found[0].name, found[0])
        elif is_alone and (found or envi.is_header(file)):
            log.bad(_no_single_data_file(file, found))
        elif name.endswith(others_too):
            scenes[file.name] = file
        elif not found and not name.endswith(SIDE_SUFFIXES):
            strays.append(file)
    if not scenes:
        # These are tried by their content, and what is wrong with each is said.
        return [file for file in strays if not is_documentation(file.name)]
    headers = {name.rpartition(".")[0] + ".hdr" for name in scenes}
    warn_of_left_out([file.name for file in strays if file.name not in headers], "no raster")
    return list(scenes.values())


def _no_single_data_file(header: InputFile, found: list[InputFile]) -> str:
    if found:
        names = first_few(file.name for file in found)
        return f"{header.url} could be the header of {names}; name the data file instead."
    return (
        f"{header.url} has no data file beside it; expected its name without .hdr, or with one of "
        f"{', '.join(envi.DATA_SUFFIXES)}. If it has another suffix, name the data file."
    )
