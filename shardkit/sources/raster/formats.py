"""Which inputs are scenes, and which reader each one needs."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from re import finditer

from shardkit.errors import InputError
from shardkit.sources.inputs import InputFile, Inputs
from shardkit.sources.protocols import Log
from shardkit.sources.raster import envi
from shardkit.sources.raster.gdal import describe_image
from shardkit.sources.raster.hdf5 import describe_hdf5
from shardkit.sources.raster.matlab import describe_matlab
from shardkit.sources.raster.named_arrays import ArrayOptions
from shardkit.sources.raster.netcdf3 import describe_netcdf3
from shardkit.sources.raster.npy import describe_npy
from shardkit.sources.raster.raster import Raster
from shardkit.sources.raster.zarr import describe_zarr, is_zarr

TIFF_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff")
OWN_SUFFIXES = (
    *TIFF_SUFFIXES,
    ".h5",
    ".hdf5",
    ".he5",
    ".hdf",
    ".nc",
    ".nc4",
    ".cdf",
    ".mat",
    ".npy",
)
"""The suffixes of formats that need no header file."""
SUFFIXES = (*OWN_SUFFIXES, *envi.DATA_SUFFIXES, ".zarr", ".png")
SIDE_SUFFIXES = (".aux.xml", ".ovr", ".msk", ".tfw", ".pgw", ".wld", ".prj", ".sta", ".enp")

_TIFF_MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_HDF5_OFFSETS = (0, 512, 1024, 2048, 4096)
_TO_CONVERT = {
    b"CDF\x05": "NetCDF of the CDF-5 kind; convert it with `nccopy -k nc4`",
    b"\x0e\x03\x13\x01": "HDF4; convert it with `h4toh5`",
    b"<VRTDataset": "a VRT, which may point to the network; convert it with `gdal_translate`",
}


def gather(inputs: Inputs) -> Iterator[tuple[InputFile, list[InputFile]]]:
    """Yield each input with the scenes' files that it stands for, which may be none.

    An ENVI header stands for its data, and a chunk of a Zarr store for the store's folder.
    """
    is_store = cache(lambda folder: is_zarr(InputFile(inputs.store, folder)))
    for file in inputs:
        folders = ["", *(file.name[: slash.start()] for slash in finditer("/", file.name))]
        if (store := next(filter(is_store, folders), None)) is not None:
            yield file, [InputFile(inputs.store, store)]
            continue
        scenes = [file]
        with suppress(InputError):  # Describing it will say what is wrong.
            if envi.is_header(file):
                scenes = envi.data_of(file)
            elif not file.name.lower().endswith(OWN_SUFFIXES) and not envi.header_of(file):
                scenes = []
        yield file, scenes


def describe(file: InputFile, options: ArrayOptions, log: Log) -> Raster:
    if is_zarr(file):
        return describe_zarr(file, options, log)
    if not file.name.lower().endswith(OWN_SUFFIXES) and (header := envi.header_of(file)):
        return envi.describe_envi(file, header, log)
    with file.open() as stream:
        head = stream.read(_HDF5_OFFSETS[-1] + len(_HDF5_MAGIC))
    if head.startswith(_TIFF_MAGICS):
        return describe_image(file, "GTiff", log)
    if head.startswith(b"\x89PNG"):
        return describe_image(file, "PNG", log)
    if head.startswith(b"\x93NUMPY"):
        return describe_npy(file, options)
    if head.startswith((b"CDF\x01", b"CDF\x02")):
        return describe_netcdf3(file, options)
    if any(head.startswith(_HDF5_MAGIC, offset) for offset in _HDF5_OFFSETS):
        return describe_hdf5(file, options, from_matlab=head.startswith(b"MATLAB"))
    if head.startswith(b"MATLAB") or file.name.lower().endswith(".mat"):
        return describe_matlab(file, options)
    raise InputError(f"{file.url} is {_what_else(head)}.")


def _what_else(head: bytes) -> str:
    for magic, advice in _TO_CONVERT.items():
        if head.lstrip().startswith(magic):
            return advice
    return "not TIFF, PNG, HDF5, NetCDF, MATLAB or .npy, and has no ENVI header beside it"
