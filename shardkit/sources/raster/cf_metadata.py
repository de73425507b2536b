"""A named array with its metadata, which the CF conventions keep in and beside it."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardkit.sources.inputs import InputFile
from shardkit.sources.raster import named_arrays
from shardkit.sources.raster.named_arrays import ArrayOptions, Axes, Variable, text

Values = Callable[[Variable], Any]
"""Reads a small array whole."""

_ATTRIBUTES = {
    "nodata": ("_FillValue", "missing_value", "nodata", "Data_Ignore_Value"),
    "scale": ("scale_factor",),
    "offset": ("add_offset",),
    "units": ("units",),
    "unsigned": ("_Unsigned",),
    "wavelengths": ("wavelengths", "wavelength"),
    "wavelength_units": ("wavelength_units",),
}
_WAVELENGTHS = re.compile(r"(.*[/_])?(wave?len(gth)?s?|wavelength_\w+|wl|wvl)", re.IGNORECASE)
_MOST_MAPPING_ITEMS = 16


def choose_array(
    file: InputFile, variables: Sequence[Variable], options: ArrayOptions, values: Values
) -> tuple[Variable, Axes, dict[str, Any]]:
    """Return the array to read among a file's, with its axes and its metadata."""
    variable = named_arrays.choose_variable(file, variables, options)
    axes = named_arrays.find_axes(file, variable, options)
    metadata: dict[str, Any] = {"variable": variable.name}
    for ours, names in _ATTRIBUTES.items():
        metadata[ours] = next(
            (variable.attributes[n] for n in names if n in variable.attributes), None
        )
    bands = axes.pick(variable.shape).bands
    for other in variables:
        if _WAVELENGTHS.fullmatch(other.name) and math.prod(other.shape) == bands > 1:
            metadata["wavelengths"] = np.ravel(values(other))
            metadata["wavelength_units"] = other.attributes.get("units")
            break
    folder = variable.name[: variable.name.rfind("/") + 1]
    beside = {each.name.removeprefix(folder): each for each in variables}
    if mapping := beside.get(text(variable.attributes.get("grid_mapping", ""))):
        attributes = mapping.attributes
        metadata["crs"] = attributes.get("crs_wkt", attributes.get("spatial_ref"))
        if metadata["crs"] is None:
            small = (name for name in attributes if np.size(attributes[name]) < _MOST_MAPPING_ITEMS)
            metadata["grid_mapping"] = {name: attributes[name] for name in small}
    if variable.dimensions:
        y, x = (beside.get(variable.dimensions[place]) for place in axes.places[:2])
        if (down := _spacing(y, values)) and (across := _spacing(x, values)):
            metadata["transform"] = [across[1], 0.0, across[0], 0.0, down[1], down[0]]
    return variable, axes, metadata


def _spacing(coordinate: Variable | None, values: Values) -> tuple[float, float] | None:
    """Return the first pixel's edge and the step, if the pixels' centres are evenly spaced."""
    if coordinate is None or len(coordinate.shape) != 1 or coordinate.shape[0] < 2:
        return None
    scale, offset = (
        np.ravel(coordinate.attributes.get(name, neutral))[0]
        for name, neutral in (("scale_factor", 1), ("add_offset", 0))
    )
    centres = np.asarray(values(coordinate), np.float64) * float(scale) + float(offset)
    step = (centres[-1] - centres[0]) / (len(centres) - 1)
    is_even = step and np.allclose(np.diff(centres), step, rtol=0.01, atol=0)
    return (centres[0] - step / 2, step) if is_even else None
