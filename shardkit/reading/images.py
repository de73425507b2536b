"""From a sample's picture, in any format, to a square of RGB bytes."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from shardkit.errors import InputError
from shardkit.format.samples import Sample
from shardkit.units import listed

Pixels = NDArray[np.uint8]
"""Height x width x RGB."""

_SUFFIXES = frozenset(
    "image jpg jpeg jpe jfif jp2 png apng webp avif gif bmp tif tiff tga ppm pgm pbm pnm".split()  # noqa: SIM905
)
# Those of torchvision's RandomResizedCrop.
_LEAST_AREA, _MOST_RATIO, _TRIES = 0.08, 4 / 3, 10
_MOST_RESIZED_WHOLE = 4


@dataclass(frozen=True, slots=True)
class ImageStage:
    size: int
    random_crop: bool
    flip: bool
    field: str | None
    decode_rest: Callable[[Sample], Sample]
    fast: bool

    def __call__(self, sample: Sample, rng: np.random.Generator | None = None) -> Sample:
        name = self._picture_field(sample)
        try:
            pixels = decode_pixels(sample[name], self.fast)
        except Exception as error:  # Pillow's plugins raise errors of many kinds.
            raise InputError(
                f"Field {name!r} of sample {sample.get('__key__')!r} is no picture that can be "
                f"decoded: {error!r}. `shardkit pack --check` finds these beforehand, and "
                "handler=webdataset.warn_and_continue leaves them out."
            ) from error
        if rng and self.random_crop:
            cropped = pixels[random_crop(pixels.shape[0], pixels.shape[1], rng)]
            pixels = _resized(cropped, self.size, self.size, self.fast)
        else:
            pixels = self._centre(pixels)
        if rng and self.flip and rng.random() < 0.5:
            pixels = pixels[:, ::-1]
        rest = self.decode_rest({key: value for key, value in sample.items() if key != name})
        return {**rest, "image": np.ascontiguousarray(pixels.transpose(2, 0, 1))}

    def _picture_field(self, sample: Sample) -> str:
        if isinstance(sample, tuple):
            raise InputError("`decode_image` needs the fields' names, so put it before `to_tuple`.")
        if self.field is None:
            found = [name for name in sample if name.rpartition(".")[2] in _SUFFIXES]
        else:
            found = [name for name in self.field.split(";") if name in sample][:1]
        if len(found) != 1:
            problem = f"the pictures {listed(found)}" if found else f"only {listed(list(sample))}"
            raise InputError(
                f"Sample {sample.get('__key__')!r} has {problem}. Name its one picture with field=."
            )
        return found[0]

    def _centre(self, pixels: Pixels) -> Pixels:
        size, (height, width) = self.size, pixels.shape[:2]
        rows, columns = (size * side // min(height, width) for side in (height, width))
        top, left = round((rows - size) / 2), round((columns - size) / 2)
        if max(rows, columns) <= _MOST_RESIZED_WHOLE * size:
            return _resized(pixels, rows, columns, self.fast)[top : top + size, left : left + size]
        x, y = width / columns, height / rows
        box = left * x, top * y, min(width, (left + size) * x), min(height, (top + size) * y)
        return np.asarray(
            Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR, box)
        )


def has_fast_decoder() -> bool:
    """Whether simplejpeg is there, and a torch whose resize beats Pillow's on this processor."""
    if not (find_spec("simplejpeg") and find_spec("torch")):
        return False
    import torch

    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


def decode_pixels(data: bytes, fast: bool) -> Pixels:
    """Return the picture upright."""
    if fast and data.startswith(b"\xff\xd8") and (pixels := _ordinary_jpeg(data)) is not None:
        return pixels
    picture: Any = Image.open(io.BytesIO(data))
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith(("I", "F")):
        values = np.asarray(picture)
        if picture.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError("its values are not whole numbers of 8 or 16 bits")
        picture = Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
    if "transparency" in picture.info:
        picture = picture.convert("RGBA")
    return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))


def random_crop(height: int, width: int, rng: np.random.Generator) -> tuple[slice, slice]:
    for _ in range(_TRIES):
        share, tilt, down, across = rng.random(4).tolist()
        area = height * width * (_LEAST_AREA + (1 - _LEAST_AREA) * share)
        ratio = _MOST_RATIO ** (2 * tilt - 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = int(down * (height - rows + 1)), int(across * (width - columns + 1))
            break
    else:
        rows, columns = (
            min(height, round(width * _MOST_RATIO)),
            min(width, round(height * _MOST_RATIO)),
        )
        top, left = (height - rows) // 2, (width - columns) // 2
    return slice(top, top + rows), slice(left, left + columns)


def _ordinary_jpeg(data: bytes) -> Pixels | None:
    """Leave to Pillow what is turned, in print colours, huge or in any way malformed."""
    import simplejpeg

    if _has_metadata(data):
        with Image.open(io.BytesIO(data)) as picture:
            if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours in ("CMYK", "YCCK") or height * width > (Image.MAX_IMAGE_PIXELS or math.inf):
            return None
        pixels: Pixels = simplejpeg.decode_jpeg(data)
    except (ValueError, KeyError):
        return None
    return pixels


def _has_metadata(jpeg: bytes) -> bool:
    """Whether an APP1 segment, which holds EXIF or XMP, may come before the pixels."""
    at = 2
    while jpeg[at : at + 1] == b"\xff" and jpeg[at + 1 : at + 2] not in b"\xe1\xda\xff":
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return jpeg[at : at + 2] != b"\xff\xda"


def _resized(pixels: Pixels, rows: int, columns: int, fast: bool) -> Pixels:
    if not fast:
        return np.asarray(
            Image.fromarray(pixels).resize((columns, rows), Image.Resampling.BILINEAR)
        )
    import torch

    # With other strides, even on the axis of length one, torch takes a path that is half as fast.
    batch = (
        torch.from_numpy(np.ascontiguousarray(pixels)).view(1, *pixels.shape).permute(0, 3, 1, 2)
    )
    batch = torch.nn.functional.interpolate(batch, (rows, columns), mode="bilinear", antialias=True)
    resized: Pixels = batch.numpy()[0].transpose(1, 2, 0)
    return resized
