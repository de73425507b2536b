"""Classic NetCDF. SciPy says where an array lies, and it is read from there."""

import traceback
import warnings
from typing import Any

import numpy as np

from shardkit.extras import require
from shardkit.sources.inputs import InputFile
from shardkit.sources.raster.cf_metadata import choose_array
from shardkit.sources.raster.named_arrays import ArrayOptions, Variable
from shardkit.sources.raster.raster import Raster, is_number_type, reading
from shardkit.sources.raster.raw import RawLayout, raw_raster


def describe_netcdf3(file: InputFile, options: ArrayOptions) -> Raster:
    require("raster", "scipy", purpose=f"Reading {file.url}")
    from scipy.io import netcdf_file

    with (
        file.local_path() as path,
        reading(file, "NetCDF, so it may be cut off"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Cannot close a netcdf_file")
        try:
            root = netcdf_file(path, mmap=True)
        except Exception as error:
            # The half-opened file warns when it is freed, so that must happen under the filter.
            traceback.clear_frames(error.__traceback__)
            raise
        with root:
            return _describe(file, root.variables, options)


def _describe(file: InputFile, stored: dict[str, Any], options: ArrayOptions) -> Raster:
    variables = [
        Variable(name, each.shape, each.dimensions, each._attributes)
        for name, each in stored.items()
        if is_number_type(each.data.dtype) or not each.shape
    ]
    variable, axes, metadata = choose_array(
        file, variables, options, lambda each: np.array(stored[each.name].data)
    )
    mapped = stored[variable.name].data
    layout = RawLayout(
        axes.pick(mapped.shape), mapped.dtype, _offset(mapped), axes.pick(mapped.strides)
    )
    return raw_raster(file, layout, metadata)


def _offset(mapped: Any) -> int:
    """Return where a view starts in the array that maps the whole file."""
    whole = mapped
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    return int(mapped.ctypes.data - whole.ctypes.data)
