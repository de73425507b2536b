"""MATLAB files before version 7.3, whose arrays can only be loaded whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from shardkit.extras import require
from shardkit.sources.inputs import InputFile
from shardkit.sources.raster.cf_metadata import choose_array
from shardkit.sources.raster.named_arrays import ArrayOptions, Axes, Variable
from shardkit.sources.raster.raster import Pixels, Raster, Read, reading

_NUMBER_CLASSES = ("double", "single", "logical", "int", "uint")


@dataclass(frozen=True, kw_only=True)
class MatlabRaster(Raster):
    variable: str
    axes: Axes

    reads_cheaply = True

    @contextmanager
    def open(self) -> Iterator[Read]:
        yield partial(self.axes.read, _load(self.file, self.variable))


def describe_matlab(file: InputFile, options: ArrayOptions) -> Raster:
    require("raster", "scipy", purpose=f"Reading {file.url}")
    from scipy.io import whosmat

    with file.open() as stream, reading(file, "a MATLAB file"):
        listed = whosmat(stream)
    variables = [
        Variable(name, shape) for name, shape, kind in listed if kind.startswith(_NUMBER_CLASSES)
    ]
    variable, axes, metadata = choose_array(file, variables, options, lambda v: _load(file, v.name))
    return MatlabRaster(
        file=file,
        shape=axes.pick(variable.shape),
        # The class does not tell: MATLAB stores whole numbers in the smallest type that fits.
        dtype=_load(file, variable.name).dtype,
        chunk=axes.pick(variable.shape),
        metadata=metadata,
        variable=variable.name,
        axes=axes,
    )


def _load(file: InputFile, name: str) -> Pixels:
    from scipy.io import loadmat
    from scipy.sparse import issparse

    with file.open() as stream, reading(file, "a MATLAB file"):
        loaded = loadmat(stream, variable_names=[name])[name]
    values: Pixels = loaded.toarray() if issparse(loaded) else loaded
    return values
