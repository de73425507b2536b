"""TIFF, PNG and Zarr chunks, read through rasterio.

By default, GDAL opens any format, and several formats name URLs. So it gets only local paths
and one driver, chosen by the file's content; and while it reads pixels it sees no side files,
since a mask or an overview can be in any format.
"""

import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np

from shardkit.errors import InputError
from shardkit.extras import require
from shardkit.sources.inputs import InputFile
from shardkit.sources.protocols import Log
from shardkit.sources.raster.imagej import stack_layout
from shardkit.sources.raster.raster import (
    Pixels,
    Raster,
    Read,
    Shape,
    Window,
    as_slice,
    cut,
    reading,
)
from shardkit.sources.raster.raw import raw_raster
from shardkit.units import MiB

_SETTINGS = {
    "GDAL_CACHEMAX": 64 * MiB,
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    "GTIFF_IGNORE_READ_ERRORS": False,
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
}
_NAMES = {"GTiff": "TIFF", "PNG": "PNG", "Zarr": "Zarr", "ENVI": "ENVI"}


@contextmanager
def open_dataset(
    file: InputFile, path: str, driver: str, side_files: bool = False, **options: Any
) -> Iterator[Any]:
    require("raster", "rasterio", purpose=f"Reading {file.url}")
    import rasterio

    # Zarr lists its folder. The others look for side files by name, which spares a large folder.
    listing = "FALSE" if driver == "Zarr" else "TRUE" if side_files else "EMPTY_DIR"
    with (
        reading(file, _NAMES[driver]),
        rasterio.Env(**_SETTINGS, GDAL_DISABLE_READDIR_ON_OPEN=listing),
    ):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            dataset = rasterio.open(path, driver=driver, **options)
        with dataset:
            yield dataset


@dataclass(frozen=True, kw_only=True)
class GdalRaster(Raster):
    driver: str
    prefix: str = ""
    """What GDAL wants before the path."""
    options: Mapping[str, Any] = field(default_factory=dict)

    @contextmanager
    def open(self) -> Iterator[Read]:
        with (
            self.file.local_path() as path,
            open_dataset(self.file, self.prefix + path, self.driver, **self.options) as dataset,
        ):
            yield partial(self._read_by_chunks if self.driver == "Zarr" else _read, dataset)

    def _read_by_chunks(self, dataset: Any, window: Window) -> Pixels:
        """The driver goes band by band and keeps one chunk, so it would decode each many times."""
        values = np.empty([len(numbers) for numbers in window], self.dtype)
        for piece in product(*map(cut, window, self.chunk)):
            place = tuple(as_slice(part, of.start) for part, of in zip(piece, window, strict=True))
            values[place] = _read(dataset, Window(*piece))
        return values


@dataclass(frozen=True, kw_only=True)
class TiffPages(Raster):
    """A TIFF with a page for each band."""

    @contextmanager
    def open(self) -> Iterator[Read]:
        with self.file.local_path() as path:
            yield partial(self._read, path)

    def _read(self, path: str, window: Window) -> Pixels:
        values = np.empty((len(window.bands), len(window.rows), len(window.columns)), self.dtype)
        for band, plane in zip(window.bands, values, strict=True):
            with open_dataset(self.file, f"GTIFF_DIR:{band + 1}:{path}", "GTiff") as page:
                plane[:] = _read(page, window._replace(bands=range(1)))[:, :, 0]
        return values.transpose(1, 2, 0)


def _read(dataset: Any, window: Window) -> Pixels:
    rows, columns, bands = window
    bounds = ((rows.start, rows.stop), (columns.start, columns.stop))
    values: Pixels = dataset.read([band + 1 for band in bands], window=bounds)
    return values.transpose(1, 2, 0)


def describe_image(file: InputFile, driver: str, log: Log) -> Raster:
    with file.local_path() as path, open_dataset(file, path, driver, side_files=True) as dataset:
        # GDAL would turn these colour spaces into RGB.
        if dataset.tags(ns="IMAGE_STRUCTURE").get("SOURCE_COLOR_SPACE") in ("CMYK", "CIELAB"):
            with open_dataset(file, "GTIFF_RAW:" + path, driver) as raw:
                return GdalRaster(file=file, driver=driver, prefix="GTIFF_RAW:", **_facts(raw))
        facts: dict[str, Any] = {**_facts(dataset), "metadata": _metadata(dataset)}
        if driver == "GTiff" and _has_mask(file, path):
            log.warn(
                f"{file.url} has a validity mask, which is not packed, so the pixels that it hides "
                "look valid. Give them a nodata value first, or save the mask as a band."
            )
        if layout := stack_layout(file, dataset, log):
            return raw_raster(file, layout, facts["metadata"])
        shape, pages = facts["shape"], _pages(file, path, len(dataset.subdatasets))
    if pages and shape.bands == 1 and set(pages) == {(shape, facts["dtype"])}:
        stacked = {"shape": shape._replace(bands=len(pages)), "chunk": shape}
        return TiffPages(file=file, **facts | stacked)
    if pages:
        log.warn(f"{file.url} has {len(pages)} pages that are not bands. Only the first is read.")
    if driver == "PNG":
        facts["chunk"] = shape
    return GdalRaster(file=file, driver=driver, **facts)


def _has_mask(file: InputFile, path: str) -> bool:
    if file.sibling(os.path.basename(file.name) + ".msk"):
        return True
    with open_dataset(file, path, "GTiff") as dataset:
        flags = {flag.name for flag in dataset.mask_flag_enums[0]}
    return "per_dataset" in flags and "alpha" not in flags


def _pages(file: InputFile, path: str, count: int) -> list[tuple[Shape, np.dtype[Any]]]:
    pages = []
    for number in range(1, count + 1):
        with open_dataset(file, f"GTIFF_DIR:{number}:{path}", "GTiff") as page:
            facts = _facts(page)
            pages.append((facts["shape"], facts["dtype"]))
    return pages


def _facts(dataset: Any) -> dict[str, Any]:
    shape = Shape(dataset.height, dataset.width, dataset.count)
    dtype = "complex64" if dataset.dtypes[0] == "complex_int16" else dataset.dtypes[0]
    by_band = dataset.tags(ns="IMAGE_STRUCTURE").get("INTERLEAVE") == "BAND"
    rows, columns = dataset.block_shapes[0]
    chunk = Shape(rows, columns, 1 if by_band else shape.bands)
    return {"shape": shape, "dtype": np.dtype(dtype), "chunk": chunk}


def _metadata(dataset: Any) -> dict[str, Any]:
    metadata = {"nodata": dataset.nodata, **georeference(dataset)}
    if set(dataset.scales) != {1} or set(dataset.offsets) != {0}:
        metadata |= {"scale": list(dataset.scales), "offset": list(dataset.offsets)}
    if any(dataset.descriptions):
        metadata["band_names"] = list(dataset.descriptions)
    for space, name in ((None, "wavelength"), ("IMAGERY", "CENTRAL_WAVELENGTH_UM")):
        tags = [dataset.tags(band, ns=space) for band in dataset.indexes]
        try:
            wavelengths = [float(each[name]) for each in tags]
        except (KeyError, ValueError):
            continue
        units = "Micrometers" if space else tags[0].get("wavelength_units")
        return metadata | {"wavelengths": wavelengths, "wavelength_units": units}
    return metadata


def georeference(dataset: Any) -> dict[str, Any]:
    return {
        "crs": dataset.crs.to_wkt() if dataset.crs else None,
        "transform": None if dataset.transform.is_identity else list(dataset.transform)[:6],
    }


def is_same_crs(left: str, right: str) -> bool:
    """Compare two coordinate systems, which each program spells in WKT in its own way."""
    if left == right or find_spec("rasterio") is None:
        return left == right
    import rasterio

    with suppress(rasterio.errors.CRSError), rasterio.Env(**_SETTINGS):
        ours, theirs = map(rasterio.CRS.from_wkt, (left, right))
        return bool(ours == theirs or (ours.to_dict() and ours.to_dict() == theirs.to_dict()))
    return False


def envi_georeference(header: InputFile, entries: Mapping[str, str]) -> dict[str, Any]:
    """Have GDAL interpret a header's map entries, as those of a scene of four pixels."""
    require("raster", "rasterio", purpose=f"Reading {header.url}")
    lines = ["ENVI", "samples = 2", "lines = 2", "bands = 1", "data type = 1", "interleave = bsq"]
    lines += [f"{name} = {{{' '.join(value.split())}}}" for name, value in entries.items()]
    with tempfile.TemporaryDirectory(prefix="shardkit-") as folder:
        for name, data in (("scene.hdr", "\n".join(lines) + "\n"), ("scene.img", "....")):
            with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
                file.write(data)
        try:
            with open_dataset(header, f"{folder}/scene.img", "ENVI", side_files=True) as dataset:
                return georeference(dataset)
        except InputError:
            return {"map_info": entries["map info"]}
