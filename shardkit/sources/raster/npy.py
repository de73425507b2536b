"""NumPy's `.npy` files."""

from typing import Any

import numpy as np
from numpy.lib import format as npy

from shardkit.errors import InputError
from shardkit.sources.inputs import InputFile
from shardkit.sources.raster.named_arrays import ArrayOptions, Variable, find_axes
from shardkit.sources.raster.raster import Raster, is_number_type, reading
from shardkit.sources.raster.raw import RawLayout, raw_raster


def read_header(file: InputFile) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    """Return the shape, whether the first axis runs fastest, the type, and the values' offset."""
    with file.open() as stream, reading(file, "a .npy file"):
        is_first_version = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        return *read(stream), stream.tell()


def describe_npy(file: InputFile, options: ArrayOptions) -> Raster:
    shape, is_fortran, dtype, offset = read_header(file)
    if not is_number_type(dtype):
        raise InputError(f"{file.url} holds values of the type {dtype}, expected numbers.")
    axes = find_axes(file, Variable("", shape), options)
    order = axes.order[::-1] if is_fortran else axes.order
    return raw_raster(file, RawLayout.packed(axes.pick(shape), dtype, offset, order), {})
