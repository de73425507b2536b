"""HDF5, and NetCDF 4 and MATLAB 7.3, which are made of it.

h5py returns what is stored, where GDAL would flip rows and apply `_Unsigned`.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from shardkit.errors import InputError
from shardkit.extras import require
from shardkit.sources.inputs import InputFile
from shardkit.sources.raster.cf_metadata import choose_array
from shardkit.sources.raster.named_arrays import ArrayOptions, Axes, Variable, text
from shardkit.sources.raster.raster import Raster, Read, is_number_type, reading
from shardkit.sources.raster.raw import RawLayout, raw_raster

_PLUMBING = frozenset({"DIMENSION_LIST", "REFERENCE_LIST", "CLASS", "NAME"})
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


@dataclass(frozen=True, kw_only=True)
class Hdf5Raster(Raster):
    variable: str
    axes: Axes

    @contextmanager
    def open(self) -> Iterator[Read]:
        import h5py

        with (
            self.file.local_path() as path,
            reading(self.file, "HDF5"),
            open(path, "rb") as stream,  # Given a path, h5py takes a lock, which can fail.
            h5py.File(stream) as root,
        ):
            yield partial(self.axes.read, root[self.variable])


def describe_hdf5(file: InputFile, options: ArrayOptions, from_matlab: bool) -> Raster:
    require("raster", "h5py", purpose=f"Reading {file.url}")
    import h5py

    with file.open() as stream, reading(file, "HDF5"), h5py.File(stream) as root:
        names: list[str] = []
        root.visit(names.append)
        datasets = (root[name] for name in names if not name.startswith("#"))
        arrays = [
            _variable(each, from_matlab)
            for each in datasets
            if isinstance(each, h5py.Dataset) and _is_array(each)
        ]
        variable, axes, metadata = choose_array(file, arrays, options, lambda v: root[v.name][()])
        if from_matlab:
            axes = Axes(tuple(axes.count - 1 - place for place in axes.places), axes.count)
        return _raster(file, root[variable.name], axes, metadata)


def _raster(file: InputFile, dataset: Any, axes: Axes, metadata: dict[str, Any]) -> Raster:
    if dataset.is_virtual or dataset.external:
        raise InputError(
            f"{file.url}: {dataset.name} lies in other files, and would read as zeros where one is "
            "missing. Pack those files, or copy the array into one."
        )
    shape, dtype = axes.pick(dataset.shape), dataset.dtype
    if dataset.chunks is None and (layout := _raw_layout(dataset, axes)):
        return raw_raster(file, layout, metadata)
    chunk = axes.pick(dataset.chunks or dataset.shape)
    return Hdf5Raster(
        file=file,
        shape=shape,
        dtype=dtype,
        chunk=chunk,
        metadata=metadata,
        variable=dataset.name,
        axes=axes,
    )


def _raw_layout(dataset: Any, axes: Axes) -> RawLayout | None:
    """An array without chunks is read faster directly, if its type needs no conversion."""
    from h5py import h5t

    is_plain = dataset.id.get_type().equal(h5t.py_create(dataset.dtype))
    if not is_plain or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    if (offset := dataset.id.get_offset()) is None:
        return None
    return RawLayout.packed(axes.pick(dataset.shape), dataset.dtype, offset, axes.order)


def _is_array(dataset: Any) -> bool:
    with suppress(TypeError):  # h5py has no type for some.
        attributes = dataset.attrs
        return (
            dataset.shape is not None
            and (is_number_type(dataset.dtype) or not dataset.shape)
            and text(attributes.get("MATLAB_class", "")) != "char"
            and not text(attributes.get("NAME", "")).startswith(_BARE_DIMENSION)
        )
    return False


def _variable(dataset: Any, from_matlab: bool) -> Variable:
    name = dataset.name.lstrip("/")
    if from_matlab:  # It stores the axes in reverse.
        return Variable(name, dataset.shape[::-1])
    attributes = {}
    for key in dataset.attrs:
        if key not in _PLUMBING and not key.startswith("_Netcdf4"):
            with suppress(OSError, TypeError):
                attributes[key] = dataset.attrs[key]
    return Variable(name, dataset.shape, [_dimension(each) for each in dataset.dims], attributes)


def _dimension(axis: Any) -> str:
    with suppress(RuntimeError, KeyError, OSError, AttributeError):  # Copies leave these dangling.
        return str(axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else ""))
    return ""
