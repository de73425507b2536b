"""Python values as bytes, chosen by each field's suffix so that WebDataset reads them back."""

import gzip
import io
import json
import operator
import pickle
import re
import sys
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from shardkit.errors import InputError, warn
from shardkit.extras import require
from shardkit.format.index import Tag
from shardkit.format.names import check_field
from shardkit.format.pixels import encode_image
from shardkit.format.samples import Record, new_record

# Besides our own two, what WebDataset's readers add to a sample.
_NOT_FIELDS = frozenset({"__key__", "__tags__", "__url__", "__local_path__"})
_BINARY = (bytes, bytearray, memoryview)
INTEGER_SUFFIXES = ("cls", "cls2", "class", "count", "index", "inx", "id")
_BINARY_SUFFIXES = (
    "wav flac mp3 ogg opus m4a aac aif aiff wma sox mp4 m4v mkv webm avi mov mpg mpeg wmv flv "
    "gif avif heic jp2 jxl exr dcm nii safetensors h5 hdf5 parquet"
)
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]*")

Encoder = Callable[[Any], bytes]


def to_record(sample: Mapping[str, Any], default_key: str | None = None) -> Record:
    """Encode a sample as users write it: `__key__`, the fields, and perhaps `__tags__`."""
    if type(sample) is not dict and not isinstance(sample, Mapping):
        raise InputError(f"A sample must be a dict, not {type(sample).__name__}.")
    key = sample.get("__key__", default_key)
    if type(key) is not str or not key:
        key = to_key(key)
    fields = {}
    try:
        for name, field, encode in _fields_named(tuple(sample)):
            value = sample[name]
            fields[field] = value if type(value) is bytes else _encoded(field, encode, value)
        tags = sample.get("__tags__")
        return new_record((key, fields, None if tags is None else _to_tags(tags), None))
    except InputError as error:
        raise InputError(f"Sample {key!r}: {error}") from None


def to_key(value: object) -> str:
    if isinstance(value, str | int | np.integer) and not isinstance(value, bool) and value != "":
        return str.__str__(value) if isinstance(value, str) else str(int(value))
    found = "has no `__key__`" if value is None else f"has the key {value!r}"
    raise InputError(f"A sample {found}; expected text that is not empty, or an integer.")


def to_tag(name: str, value: object) -> Tag:
    """Return `value` as the plain type that the index stores."""
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
        value = value.item()
    if value is None or isinstance(value, bool | float):
        return value
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return int(value)
    if isinstance(value, str):
        with suppress(UnicodeEncodeError):
            value.encode(errors="surrogateescape")
            return str.__str__(value)
    raise InputError(
        f"the tag `{name}` is {value!r:.60}, expected text, a 64-bit number, a boolean or None."
    )


def _encoded(field: str, encode: Encoder, value: object) -> bytes:
    """Return the bytes to store. Bytes are taken as encoded already, whatever the suffix."""
    if isinstance(value, _BINARY):
        return bytes(value)
    try:
        return encode(value)
    except (TypeError, ValueError, OverflowError, OSError, RecursionError) as error:
        raise InputError(
            f"the {type(value).__name__} in `{field}` cannot be stored: {error}. Pass bytes, or "
            "end the field's name in a suffix that suits it, such as cls, txt, json, npy or png."
        ) from None


@lru_cache(maxsize=256)
def _fields_named(names: tuple[object, ...]) -> list[tuple[str, str, Encoder]]:
    """Check a sample's names, and return each with its field and encoder. Most samples agree."""
    fields: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"{name!r} cannot be a field, since it is not text.")
        if name not in _NOT_FIELDS:
            check_field(field := name.lower())
            if fields.setdefault(field, name) != name:
                raise InputError(f"two of its fields are both `{field}` in lower case.")
    return [(name, field, _encoder_for(field)) for field, name in fields.items()]


def _encoder_for(field: str) -> Encoder:
    stem, _, suffix = field.rpartition(".")
    if suffix == "gz" and stem:
        return lambda value: gzip.compress(_encoder_for(stem)(value), mtime=0)
    return _ENCODERS.get(suffix, _text)


def _to_tags(tags: object) -> dict[str, Tag]:
    if not isinstance(tags, Mapping) or not all(isinstance(name, str) for name in tags):
        raise InputError(f"`__tags__` is {tags!r:.60}, expected a dict from names to values.")
    return {name: to_tag(name, value) for name, value in tags.items()}


def _text(value: object) -> bytes:
    if not isinstance(value, str):
        raise TypeError("this suffix takes only text or bytes")
    return value.encode()


def _integer(suffix: str, value: Any) -> bytes:
    if type(value) is int:
        return b"%d" % value
    if isinstance(value, str):
        if not _PLAIN_INTEGER.fullmatch(value):
            warn(
                f"A field that ends in `{suffix}` holds text. It is stored as it is, but `decode` "
                f"reads such a field as an integer, or fails. Name it `{suffix}.txt` to keep text."
            )
        return value.encode()
    return b"%d" % operator.index(bool(value) if isinstance(value, np.bool_) else value)


def _json(value: object) -> bytes:
    # Scripts written for WebDataset's TarWriter often serialise objects themselves.
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError):
            json.loads(value)
            return value.encode()
    return json.dumps(value, default=_plain).encode()


def _msgpack(value: object) -> bytes:
    data = bytes(msgpack.packb(value, default=_plain))
    try:
        msgpack.unpackb(data)
    except ValueError:
        warn(
            "A msgpack field holds a dict whose keys are not text. It is stored as it is, but "
            "`decode` fails on it. Make the keys text, or decode it with `strict_map_key=False`."
        )
    return data


def _only_bytes(_: object) -> bytes:
    raise TypeError("this suffix takes a file's bytes, not its path or its decoded values")


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def _array(value: Any) -> NDArray[Any]:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("its mask would be lost")
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _npy(value: object) -> bytes:
    if isinstance(value, str) and value.lower().endswith(".npy"):
        raise TypeError("this suffix takes an array or a file's bytes, not its path")
    file = io.BytesIO()
    np.save(file, _array(value), allow_pickle=False)
    return file.getvalue()


def _npz(value: object) -> bytes:
    if not isinstance(value, Mapping):
        raise TypeError("this suffix takes a dict of arrays")
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in value.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _npy(array))
    return file.getvalue()


def _image(kind: str, value: object) -> bytes:
    require("torch", "PIL", purpose="Encoding an image")
    from PIL import Image

    return encode_image(kind, value if isinstance(value, Image.Image) else _array(value))


def _pickle(value: object) -> bytes:
    try:
        return pickle.dumps(value, protocol=4)
    except (pickle.PicklingError, AttributeError) as error:
        raise TypeError(error) from None


def _torch(value: object) -> bytes:
    if "torch" not in sys.modules:
        raise TypeError("this suffix is for torch's values")
    file = io.BytesIO()
    sys.modules["torch"].save(value, file)
    return file.getvalue()


_ENCODERS: dict[str, Encoder] = {
    **{suffix: partial(_integer, suffix) for suffix in INTEGER_SUFFIXES},
    **dict.fromkeys(["json", "jsn"], _json),
    **dict.fromkeys(["mp", "msg", "msgpack"], _msgpack),
    **dict.fromkeys(["pkl", "pickle", "pyd"], _pickle),
    **dict.fromkeys(["jpg", "jpeg"], partial(_image, "JPEG")),
    **dict.fromkeys(["ppm", "pgm", "pbm"], partial(_image, "PPM")),
    **dict.fromkeys(["tif", "tiff"], partial(_image, "TIFF")),
    **{suffix: partial(_image, suffix.upper()) for suffix in ("png", "bmp", "webp")},
    **dict.fromkeys(_BINARY_SUFFIXES.split(), _only_bytes),
    "npy": _npy,
    "npz": _npz,
    "pth": _torch,
}
