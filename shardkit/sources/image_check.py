"""--check: decode each image while packing, and keep its size as tags."""

import io
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from shardkit.errors import InputError
from shardkit.format.samples import Record
from shardkit.sources.file_samples import is_image
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import (
    Log,
    OrderedSource,
    PositionalSource,
    Source,
    found_or_problem,
)
from shardkit.threads import ThreadPool, map_ahead

_ASPECTS = {
    f"{width}:{height}": math.log(width / height)
    for width, height in [(1, 2), (9, 16), (2, 3), (3, 4), (1, 1), (4, 3), (3, 2), (16, 9), (2, 1)]
}


def with_image_check(source: Source, options: PackOptions) -> Source:
    options.reserve_tags(["width", "height", "aspect"], "what --check finds")
    if isinstance(source, PositionalSource):
        return CheckedPositions(source)
    assert isinstance(source, OrderedSource)  # No table takes --check.
    return CheckedParts(source, options.threads)


class CheckedPositions(PositionalSource):
    def __init__(self, source: PositionalSource) -> None:
        self._source, self.about = source, source.about

    def __len__(self) -> int:
        return len(self._source)

    def read(self, position: int, fetched: Any) -> Sequence[Record]:
        return [_checked(each, self.name(position)) for each in self._source.read(position, None)]

    def name(self, position: int) -> str:
        return self._source.name(position)

    def stamp(self, position: int) -> bytes:
        return self._source.stamp(position)


class CheckedParts(OrderedSource[Any]):
    def __init__(self, source: OrderedSource[Any], threads: int) -> None:
        self._source, self._threads = source, threads
        self.about, self.parts, self.stamp = source.about, source.parts, source.stamp

    def size(self, part: Any) -> int:
        return self._source.size(part)

    def records(self, part: Any, log: Log) -> Iterator[Record]:
        records = self._source.records(part, log)
        named = ((record, f"Sample {record.key!r}") for record in records)
        check = partial(found_or_problem, _checked)
        with ThreadPool(self._threads) as pool:
            yield from log.without_bad(map_ahead(pool, check, named, 2 * self._threads))


def _checked(record: Record, place: str) -> Record:
    """Return the record with the tags `width`, `height` and `aspect` of its picture.

    That is its first image under a plain suffix, so not a mask such as `label.png`, if it has one.
    """
    fields = sorted(filter(is_image, record.fields), key=lambda field: "." in field)
    sizes = [_upright_size(record.fields[field], field, place) for field in fields]
    if not sizes:
        return record
    width, height = sizes[0]
    aspect = min(_ASPECTS, key=lambda name: abs(_ASPECTS[name] - math.log(width / height)))
    tags = {**(record.tags or {}), "width": width, "height": height, "aspect": aspect}
    return record._replace(tags=tags)


def _upright_size(data: bytes, field: str, place: str) -> tuple[int, int]:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(data)) as image:
            ImageOps.exif_transpose(image, in_place=True)  # This loads it, too.
            return image.size
    except UnidentifiedImageError:
        reason = "it is of no format that Pillow knows" if data else "it is empty"
    except Exception as error:  # Pillow's decoders raise a dozen kinds.
        reason = str(error).rstrip(".") or type(error).__name__
    raise InputError(f"{place}: the image in `{field}` cannot be decoded: {reason}.")
