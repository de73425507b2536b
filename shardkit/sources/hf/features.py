"""What the columns of a Hugging Face Parquet file mean."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from shardkit.sources.file_samples import IMAGE_SUFFIXES, NO_SUFFIX_FIELD
from shardkit.sources.stems import distinct_stems

_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "gif": rb"GIF8",
    "tif": rb"II[*+]\0|MM\0[*+]",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM",
    "ppm": rb"P[1-6]\s",
    "avif": rb"....ftypavi",
    "heic": rb"....ftyphei",
    "wav": rb"(?:RIFF|RF64)....WAVE",
    "flac": rb"fLaC",
    "ogg": rb"OggS",
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "m4a": rb"....ftypM4A",
    "mp4": rb"....ftyp",
    "pdf": rb"%PDF",
}
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)
_KNOWN_SUFFIXES = IMAGE_SUFFIXES | {"opus", "mov", *_SIGNATURES}


@dataclass(frozen=True, slots=True)
class HfFeatures:
    columns: Sequence[str]
    media: Sequence[str]
    """The columns that hold a file, or a list of files, as `bytes` and `path`."""
    class_labels: Mapping[str, Sequence[str]]
    """The names of each `ClassLabel` column."""

    @classmethod
    def of(cls, schema: pa.Schema) -> Self:
        class_labels = {}
        # Any program may have written this entry.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            for name, feature in json.loads(schema.metadata[b"huggingface"])["info"][
                "features"
            ].items():
                is_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
                if is_label and name in schema.names:
                    class_labels[name] = _class_names(feature)
        return cls(
            schema.names, [each.name for each in schema if _is_media(each.type)], class_labels
        )


def suffix_of(data: bytes, path: str | None) -> str:
    """Return the suffix of a file's path if it is a usual one, and else that of its content."""
    own = re.search(r"\.([a-z0-9]{1,8})$", (path or "").lower())
    if own and own[1] in _KNOWN_SUFFIXES:
        return own[1]
    found = _SIGNATURE.match(data)
    return (found and found.lastgroup) or (own[1] if own else NO_SUFFIX_FIELD)


def _class_names(feature: Mapping[str, Any]) -> list[str]:
    """Two classes with one name, as ImageNet's cranes have, stay two: the second gets `~2`."""
    names = map(str, feature.get("names") or range(feature["num_classes"]))
    return distinct_stems(names, (), ())


def _is_media(type: pa.DataType) -> bool:
    if isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        type = type.value_type
    return pa.types.is_struct(type) and {each.name for each in type} == {"bytes", "path"}
