"""Reading a region once, so that small windows of it then cost little."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import product

import numpy as np

from shardkit.scratch import ScratchFile
from shardkit.sources.raster.raster import Pixels, Raster, Read, Shape, Window, as_slice, cut
from shardkit.sources.raster.raw import RawLayout
from shardkit.units import MiB

MOST_HELD_BYTES = 128 * MiB
_SLAB_BYTES = 16 * MiB


@contextmanager
def staged(raster: Raster, rows: range, columns: range) -> Iterator[Read]:
    """Hold the region in memory, or decompress it into a temporary file if it is too large."""
    region = raster.window(rows, columns)
    with raster.open() as read:
        if raster.reads_cheaply:
            yield read
        elif len(rows) * len(columns) * raster.pixel_bytes <= MOST_HELD_BYTES:
            values = read(region)
            yield lambda window: values[tuple(map(as_slice, _within(region, window)))]
        else:
            with closing(ScratchFile(raster.file.url)) as scratch:
                layout = _copy(raster, read, region, scratch)
                yield lambda window: layout.read(scratch.descriptor, _within(region, window))


def _within(region: Window, window: Window) -> Window:
    pairs = zip(window, region, strict=True)
    return Window(*(range(each.start - of.start, each.stop - of.start) for each, of in pairs))


def _copy(raster: Raster, read: Read, region: Window, scratch: ScratchFile) -> RawLayout:
    """Write the region band after band, from slabs of whole chunks."""
    layout = RawLayout.packed(Shape(*map(len, region)), raster.dtype, 0, "chw")
    for slab in map(Window._make, product(*map(cut, region, _slab_shape(raster, layout.shape)))):
        rows, columns, bands = _within(region, slab)
        planes: Pixels = read(slab).transpose(2, 0, 1)
        for band, plane in zip(bands, planes, strict=True):
            plane = np.ascontiguousarray(plane, raster.dtype).view(np.uint8)
            start = int(np.dot((rows.start, columns.start, band), layout.strides))
            runs = [plane] if len(columns) == layout.shape.width else list(plane)
            for number, run in enumerate(runs):
                scratch.write(run, start + number * layout.strides[0])
    return layout


def _slab_shape(raster: Raster, region: Shape) -> Shape:
    rows, columns, bands = raster.chunk
    values = _SLAB_BYTES // raster.dtype.itemsize
    if rows * region.width * bands > 4 * values:
        return Shape(rows, columns * max(1, values // (rows * columns * bands)), bands)
    return Shape(rows * max(1, values // (rows * region.width * bands)), raster.shape.width, bands)
