"""Values that lie uncompressed in a file, as in ENVI, `.npy` and NetCDF 3.

The file is read, not mapped: a mapped file that is cut short kills the process.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shardkit.errors import InputError
from shardkit.sources.inputs import InputFile
from shardkit.sources.raster.raster import Pixels, Raster, Read, Shape, Window, reading

# With less than this for each call of the system, the calls cost more than the bytes.
_RUN_BYTES = 2048


@dataclass(frozen=True, slots=True)
class RawLayout:
    shape: Shape
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...]
    """The bytes from one row, one column and one band to the next."""

    @classmethod
    def packed(cls, shape: Shape, dtype: np.dtype[Any], offset: int, order: str) -> "RawLayout":
        """Return the layout with no gaps whose axes, slowest first, are `order`, such as "chw"."""
        strides, step = {}, dtype.itemsize
        for axis in reversed(order):
            strides[axis] = step
            step *= shape["hwc".index(axis)]
        return cls(shape, dtype, offset, tuple(strides[axis] for axis in "hwc"))

    @property
    def end(self) -> int:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return self.offset + last + self.dtype.itemsize

    def read(self, descriptor: int, window: Window) -> Pixels:
        order = sorted(range(3), key=lambda axis: -self.strides[axis])
        values = np.empty([len(window[axis]) for axis in order], self.dtype)
        run, starts = self._runs(window, order)
        buffer = values.reshape(-1).view(np.uint8).data
        for at, start in zip(range(0, len(buffer), run), starts, strict=True):
            done = 0
            while done < run:
                more = os.preadv(descriptor, [buffer[at + done : at + run]], start + done)
                if not more:
                    raise OSError("it shrank while it was being read")
                done += more
        return values.transpose(np.argsort(order))

    def _runs(self, window: Window, order: list[int]) -> tuple[int, list[int]]:
        """Return the length of the window's unbroken runs of bytes, and where each starts."""
        run, starts = self.dtype.itemsize, np.array(self.offset)
        for axis in reversed(order):
            numbers, stride = window[axis], self.strides[axis]
            if starts.size == 1 and (stride == run or len(numbers) == 1):
                run, starts = run * len(numbers), starts + numbers.start * stride
            else:
                starts = np.add.outer(np.array(numbers) * stride, starts)
        return run, starts.reshape(-1).tolist()


@dataclass(frozen=True, kw_only=True)
class RawRaster(Raster):
    layout: RawLayout

    reads_cheaply = True

    @contextmanager
    def open(self) -> Iterator[Read]:
        with (
            self.file.local_path() as path,
            reading(self.file, "a raster"),
            open(path, "rb", buffering=0) as file,
        ):
            yield partial(self.layout.read, file.fileno())


def raw_raster(file: InputFile, layout: RawLayout, metadata: Mapping[str, Any]) -> RawRaster:
    if file.size() < layout.end:
        raise InputError(
            f"{file.url} is cut off: it has {file.size():,} bytes, and {layout.shape} values of "
            f"{layout.dtype.name}, as its header says, need {layout.end:,}."
        )
    return RawRaster(
        file=file,
        shape=layout.shape,
        dtype=layout.dtype,
        chunk=smallest_read(layout),
        metadata=metadata,
        layout=layout,
    )


def smallest_read(layout: RawLayout) -> Shape:
    (height, width, bands), (down, across, _) = layout.shape, layout.strides
    if down < across and height > 1:
        return Shape(min(height, -(-_RUN_BYTES // down)), 1, bands)
    return Shape(1, min(width, -(-_RUN_BYTES // across)), bands)
