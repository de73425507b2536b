"""Zarr folders. Their JSON says which arrays there are, and GDAL decodes the chunks."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shardkit.errors import InputError
from shardkit.sources.inputs import InputFile
from shardkit.sources.protocols import Log
from shardkit.sources.raster.cf_metadata import choose_array
from shardkit.sources.raster.gdal import GdalRaster, georeference, open_dataset
from shardkit.sources.raster.named_arrays import ArrayOptions, Variable
from shardkit.sources.raster.raster import Raster, Shape, reading
from shardkit.sources.zips import ZARR_MARKERS


def is_zarr(folder: InputFile) -> bool:
    if folder.store.remote:
        return folder.url.rstrip("/").lower().endswith(".zarr")
    return any(os.path.isfile(os.path.join(folder.url, name)) for name in ZARR_MARKERS)


def describe_zarr(root: InputFile, options: ArrayOptions, log: Log) -> Raster:
    if root.store.remote:
        raise InputError(f"{root.url} is a Zarr store; copy it to a local disk to pack it.")
    with reading(root, "Zarr"):
        documents = dict(_arrays(root.url, ""))
        variables = [_variable(name, document) for name, document in documents.items()]
        variable, axes, metadata = choose_array(root, variables, options, partial(_values, root))
        document = documents[variable.name]
        chunks = document.get("chunks") or document["chunk_grid"]["configuration"]["chunk_shape"]
    array = _below(root, variable)
    dimensions: dict[str, Any] = {"DIM_Y": axes.places[0], "DIM_X": axes.places[1]}
    with open_dataset(array, array.url, "Zarr", **dimensions) as dataset:
        shape = axes.pick(variable.shape)
        if Shape(dataset.height, dataset.width, dataset.count) != shape:
            raise InputError(f"GDAL does not read {array.url} as {shape}. Upgrade rasterio.")
        found = {"nodata": dataset.nodata, "crs": georeference(dataset)["crs"]}
        dtype = np.dtype(dataset.dtypes[0])
    _warn_of_missing_chunks(array, variable, chunks, log)
    return GdalRaster(
        file=array,
        shape=shape,
        dtype=np.dtype(document.get("dtype", dtype)).newbyteorder("="),
        chunk=axes.pick(chunks),
        metadata=found | {name: value for name, value in metadata.items() if value is not None},
        driver="Zarr",
        options=dimensions,
    )


def _arrays(folder: str, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    document = _json(folder, ".zarray") or _json(folder, "zarr.json")
    if "shape" in document:
        yield name, {"attributes": _json(folder, ".zattrs"), **document}
        return
    for child in sorted(os.listdir(folder)):
        if any(os.path.isfile(os.path.join(folder, child, marker)) for marker in ZARR_MARKERS):
            yield from _arrays(os.path.join(folder, child), f"{name}/{child}".lstrip("/"))


def _json(folder: str, name: str) -> dict[str, Any]:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}


def _variable(name: str, document: dict[str, Any]) -> Variable:
    attributes = document["attributes"]
    names = document.get("dimension_names") or attributes.get("_ARRAY_DIMENSIONS") or ()
    return Variable(name, tuple(document["shape"]), [each or "" for each in names], attributes)


def _below(root: InputFile, variable: Variable) -> InputFile:
    return replace(root, name=f"{root.name}/{variable.name}".strip("/"))


def _values(root: InputFile, variable: Variable) -> Any:
    array = _below(root, variable)
    with open_dataset(array, array.url, "Zarr") as dataset:
        return dataset.read().ravel()


def _warn_of_missing_chunks(array: InputFile, variable: Variable, chunks: Any, log: Log) -> None:
    expected = math.prod(
        -(-size // step) for size, step in zip(variable.shape, chunks, strict=True)
    )
    names = (name for _, _, names in os.walk(array.url) for name in names)
    if (found := sum(name.lstrip("c.")[:1].isdigit() for name in names)) < expected:
        log.warn(
            f"{array.url} has {found:,} of its {expected:,} chunks, and the others read as the "
            "fill value. That is right if they were empty, and wrong if a copy was cut short."
        )
