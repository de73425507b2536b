"""The `samples` layout: one tar member for each field of each sample."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

from shardkit.errors import InputError
from shardkit.format import tar
from shardkit.format.block import RawBlock
from shardkit.format.index import FileNames, Tag
from shardkit.format.lengths import array_lengths
from shardkit.format.limits import MAX_NAME_BYTES, MAX_SAMPLE_BYTES
from shardkit.format.names import check_field, escape_key, escape_keys
from shardkit.format.tiles import LABELS, compress_labels, is_tile

Sample = dict[str, Any]
"""What readers return: `__key__` and the fields."""


class Record(NamedTuple):
    """A sample on its way into a shard."""

    key: str
    fields: dict[str, bytes]
    tags: Mapping[str, Tag] | None = None
    file_names: FileNames | None = None


new_record: Callable[[tuple[Any, ...]], Record] = partial(tuple.__new__, Record)
"""Makes a record from all four of its parts, in a third of the constructor's time."""

# Escaped and encoded, a character takes at most four bytes.
_SAFE_NAME_LENGTH = MAX_NAME_BYTES // 4
_check_field_once = lru_cache(maxsize=1024)(check_field)


def check_sample_size(key: str, size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise InputError(
            f"Sample {key!r} has {size:,} bytes; the limit is {MAX_SAMPLE_BYTES:,}. "
            "Cut it into smaller samples."
        )


def checked_tar_bytes(record: Record) -> int:
    """Return a record's size in a block, less any PAX record, or raise what would fail it."""
    key, fields, _, _ = record
    if not fields:
        raise InputError(f"Sample {key!r} has no field; expected one or more, such as `txt`.")
    total = 0
    safe_length = _SAFE_NAME_LENGTH - len(key) if key.isprintable() else 0
    for name, data in fields.items():
        _check_field_once(name)
        total += (len(data) + 1023) & -512  # A header, and whole records of data.
        if len(name) >= safe_length:
            _check_name(key, name)
    if total > MAX_SAMPLE_BYTES:
        check_sample_size(key, sum(map(len, fields.values())))
    return total


def _check_name(key: str, field: str) -> None:
    try:
        tar.header(f"{escape_key(key)}.{field}", 0)
    except UnicodeEncodeError:
        raise InputError(f"The key {key!r} is not valid Unicode.") from None


def encode_samples(records: Sequence[Record]) -> RawBlock:
    """Lay out records, which passed `checked_tar_bytes` and whose keys differ, as a block."""
    keys, fields, tags, file_names = map(list, zip(*records, strict=True))
    field_names = set().union(*fields)
    stems = escape_keys(keys)
    names = [f"{stem}.{name}" for stem, each in zip(stems, fields, strict=True) for name in each]
    contents = list(chain.from_iterable(map(dict.values, fields)))
    tag_names = sorted(set().union(*filter(None, tags)))
    return RawBlock(
        tar=tar.join(names, contents),
        keys=keys,
        tags={name: [each.get(name) if each else None for each in tags] for name in tag_names},
        file_names=file_names,
        has_samples=True,
        lengths=array_lengths(fields, field_names),
        tile_labels=list(map(_tile_labels, records)) if LABELS in field_names else (),
    )


def _tile_labels(record: Record) -> bytes | None:
    labels = record.fields.get(LABELS)
    return compress_labels(labels) if labels and is_tile(record.tags) else None
