"""Encode an image, and warn where encoding or decoding it loses something."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import warn

_ORIENTATION = 274
"""The number of the EXIF tag."""
_LOSSY = ("JPEG", "WEBP")
_BARE = ("BMP", "PPM")
"""The formats that hold neither EXIF tags nor transparency."""


def encode_image(kind: str, value: Any) -> bytes:
    """Encode a PIL image or an array in the format that PIL calls `kind`."""
    from PIL import Image

    options: dict[str, Any] = {"quality": 100} if kind in _LOSSY else {}
    if isinstance(value, Image.Image):
        image = value
        options |= _orientation(kind, image)
        # A phone's photograph may hold a preview as its second frame.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            warn(
                "An image has several pages or frames, and only the current one is stored. Pass "
                "the file's bytes to keep them all, or `image.copy()` if one is meant."
            )
    else:
        image = Image.fromarray(_pixels(kind, value))
    _check_depth(kind, image)
    if kind in _BARE and image.mode == "RGBA" and image.getchannel("A").getextrema()[0] != 255:
        warn(f"An image loses its transparency as {kind}. End the field's name in png to keep it.")
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def warn_if_clipped(field: str, data: bytes) -> None:
    """Warn of an image whose values PIL clips at 255 when it converts them to 8 bits."""
    from PIL import Image

    if data.startswith(b"\x89PNG"):
        is_wide = data[24:26] == b"\x10\0"  # 16 bits of grey. PIL scales colours.
    else:
        is_wide = not data.startswith(b"\xff\xd8") and _is_wide(Image.open(io.BytesIO(data)))
    if is_wide:
        warn(
            f"`{field}` holds images of more than 8 bits, whose values `decode` clips at 255, as "
            "WebDataset does. To keep them, pass a decoder for that field first: "
            f'decode(webdataset.handle_extension("{field}", your_function), ...).'
        )


def _is_wide(image: Any) -> bool:
    return bool(image.mode.startswith(("I", "F")))


def _check_depth(kind: str, image: Any) -> None:
    """PIL refuses the other pairs of a mode and a format that do not fit, but clips these."""
    limit = {"WEBP": 255, "PNG": 65_535, "PPM": 65_535}.get(kind)
    if limit and _is_wide(image) and (kind == "WEBP" or image.mode == "I"):
        values = np.asarray(image)
        if not ((values >= 0) & (values <= limit) & (values % 1 == 0)).all():
            raise ValueError(f"{kind} holds only whole numbers from 0 to {limit:,}")


def _orientation(kind: str, image: Any) -> dict[str, Any]:
    """Return the options that keep the EXIF tag which says how the pixels are to be turned."""
    image.load()  # This turns a TIFF upright, and drops its tag.
    if (orientation := image.getexif().get(_ORIENTATION, 1)) not in range(2, 9):
        return {}
    if kind in _BARE:
        warn(
            f"An image loses its EXIF orientation as {kind}. Turn it upright first, with "
            "PIL.ImageOps.exif_transpose."
        )
        return {}
    exif = type(image.getexif())()
    exif[_ORIENTATION] = orientation
    return {"exif": exif}


def _pixels(kind: str, pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.ndim not in (2, 3) or pixels.shape[2:] > (4,):
        raise ValueError("an image is a PIL image, or an array of height x width (x 1 to 4)")
    if pixels.dtype.kind == "f" and ((pixels >= 0) & (pixels <= 1)).all():
        scaled = pixels * 255
        pixels = np.rint(scaled).astype(np.uint8)
        if kind not in _LOSSY and not np.allclose(scaled, pixels, rtol=1e-3, atol=1e-4):
            warn(
                f"Floats are rounded to 8 bits as {kind}. To keep them, end the field's name in "
                "npy; if 8 bits are enough, pass uint8."
            )
    if pixels.dtype not in (np.uint8, np.uint16, np.bool_):
        raise ValueError("pixels are uint8, uint16, or floats from 0 to 1")
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
