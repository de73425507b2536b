"""A scene with its labels, and the samples that are cut from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardkit.errors import InputError, UsageError
from shardkit.format.rows_arrays import to_npy
from shardkit.format.tiles import LABELS, PIXELS
from shardkit.sources.raster.raster import Pixels, Raster


@dataclass(frozen=True, slots=True)
class Scene:
    name: str
    raster: Raster
    labels: Raster | None
    dropped: tuple[int, ...]
    """Bands, counted from 0."""
    first_tile: int = 0

    @property
    def rasters(self) -> list[Raster]:
        return [self.raster, self.labels] if self.labels else [self.raster]

    @property
    def pixel_bytes(self) -> int:
        return sum(raster.pixel_bytes for raster in self.rasters)

    @property
    def size(self) -> int:
        return self.raster.shape.height * self.raster.shape.width * self.pixel_bytes

    @property
    def bands(self) -> int:
        return self.raster.shape.bands - len(self.dropped)

    def without_dropped(self, values: Pixels) -> Pixels:
        return np.delete(values, self.dropped, axis=2) if self.dropped else values

    def fields(self, values: Pixels, labels: Pixels | None = None) -> dict[str, bytes]:
        if labels is None:
            return {PIXELS: _to_npy(values)}
        is_plane = labels.shape[2] == 1
        return {
            PIXELS: _to_npy(values),
            LABELS: _to_npy(labels[:, :, 0] if is_plane else labels),
        }


def _to_npy(values: Pixels) -> bytes:
    return to_npy(np.ascontiguousarray(values, values.dtype.newbyteorder("<")))


def parse_bands(given: Sequence[str]) -> list[range]:
    """Read --drop-bands, such as 104-108,220, into ranges that count from 0."""
    ranges = []
    for item in filter(str.strip, ",".join(given).split(",")):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-\N{EN DASH}]\s*(\d{1,9})\s*)?", item)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
            raise UsageError(
                f"--drop-bands has {item.strip()!r}, expected bands counted from 1, "
                "as in 104-108,220."
            )
        ranges.append(range(int(match[1]) - 1, int(match[2] or match[1])))
    return ranges


def dropped_bands(ranges: Sequence[range], raster: Raster) -> tuple[int, ...]:
    shape, url = raster.shape, raster.file.url
    if (last := max((each.stop for each in ranges), default=0)) > shape.bands:
        raise InputError(f"--drop-bands names band {last}, and {url} has only {shape.bands}.")
    dropped = tuple(sorted({band for each in ranges for band in each}))
    if len(dropped) == shape.bands:
        raise InputError(f"--drop-bands leaves none of the {shape.bands} bands of {url}.")
    return dropped
