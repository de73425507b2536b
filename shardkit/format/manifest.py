"""`manifest.json`: the list of a dataset's shards, and what they have in common."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from shardkit.errors import CorruptDataError, InputError
from shardkit.format.limits import (
    FORMAT_VERSION,
    MAX_BLOCK_BYTES,
    MAX_MANIFEST_BYTES,
    MAX_SECTION_BYTES,
    check_version,
)
from shardkit.format.manifest_forms import check_forms

MANIFEST_NAME = "manifest.json"
PACK_JOURNAL_NAME = ".pack-journal"
"""Lies where the manifest will, for as long as a pack is unfinished."""
SAMPLES_LAYOUT, ROWS_LAYOUT = "samples", "rows"

# No slash and no leading dot: a manifest cannot point outside its folder.
_SHARD_NAME = re.compile(r"\w[\w.-]{0,240}\.tar(\.zst)?")
_SHA256, _XXH3 = re.compile(r"[0-9a-f]{64}"), re.compile(r"[0-9a-f]{16}")
_TAR_HEADER_BYTES = 512
_MOST_SHARD_BYTES = 2**48
# Each key takes two bytes or more of its section.
_MOST_SHARD_SAMPLES = MAX_SECTION_BYTES // 2
# At best, zstd stores 128 KiB in four bytes.
_BEST_ZSTD_RATIO = 2**15
_SHARD_KEYS: dict[str, type] = {
    "name": str,
    "bytes": int,
    "raw_bytes": int,
    "samples": int,
    "blocks": int,
    "sha256": str,
    "footer_offset": int,
    "footer_checksum": str,
}
_KEYS: dict[str, type] = {
    "format_version": int,
    "layout": str,
    "samples": int,
    "fields": dict,
    "schema": dict,
    "tags": list,
    "classes": list,
    "source": dict,
    "shuffled": str,
    "shards": list,
}


@dataclass(frozen=True, slots=True)
class ShardEntry:
    name: str
    bytes: int
    raw_bytes: int
    samples: int
    blocks: int
    sha256: str
    footer_offset: int
    footer_checksum: str

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _SHARD_KEYS}

    @classmethod
    def from_json(cls, value: object) -> Self:
        entry = cls(**_known_keys(value, _SHARD_KEYS))
        if not _SHARD_NAME.fullmatch(entry.name):
            raise CorruptDataError(f"{entry.name!r:.80} cannot be the name of a shard")
        if not (_SHA256.fullmatch(entry.sha256) and _XXH3.fullmatch(entry.footer_checksum)):
            raise CorruptDataError(f"the checksums of {entry.name} are not hex digits")
        if not entry._is_possible():
            raise CorruptDataError(f"the sizes of {entry.name} are impossible")
        return entry

    def _is_possible(self) -> bool:
        ratio = _BEST_ZSTD_RATIO if self.name.endswith(".zst") else 1
        return (
            0 < self.blocks <= self.samples <= min(self.raw_bytes, _MOST_SHARD_SAMPLES)
            and self.blocks <= self.footer_offset < self.bytes
            and self.raw_bytes <= min(self.footer_offset * ratio, self.blocks * MAX_BLOCK_BYTES)
            and max(self.bytes, self.raw_bytes) < _MOST_SHARD_BYTES
        )


@dataclass(frozen=True, slots=True)
class Manifest:
    shards: Sequence[ShardEntry]
    layout: str = SAMPLES_LAYOUT
    fields: Mapping[str, int] = field(default_factory=dict)
    """How many samples have each field, in the `samples` layout."""
    schema: Mapping[str, Any] = field(default_factory=dict)
    """The columns, in the `rows` layout."""
    tags: Sequence[str] = ()
    classes: Sequence[str] = ()
    source: Mapping[str, Any] = field(default_factory=dict)
    """`kind` names the source; the other keys are that source's own."""
    shuffled: str = "none"
    """How far packing mixed the samples: `none`, `buffer` or `whole`."""

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @property
    def metadata(self) -> dict[str, Any]:
        """What `source` says of the data, which still holds when that is packed again."""
        return {name: value for name, value in self.source.items() if name != "kind"}

    def extends(self, other: "Manifest") -> bool:
        """Whether this dataset is `other` with no or more shards appended."""
        return list(self.shards[: len(other.shards)]) == list(other.shards)


def fingerprint(shards: Sequence[ShardEntry], selection: bytes = b"") -> str:
    """Name the content of shards wherever they lie. Each footer covers its schema too."""
    footers = ",".join(shard.footer_checksum for shard in shards)
    return hashlib.sha256(footers.encode() + b";" + selection).hexdigest()[:32]


def encode_manifest(manifest: Manifest) -> bytes:
    values = {
        "format_version": FORMAT_VERSION,
        "layout": manifest.layout,
        "samples": manifest.samples,
        "fields": dict(sorted(manifest.fields.items())),
        "schema": dict(manifest.schema),
        "tags": list(manifest.tags),
        "classes": list(manifest.classes),
        "source": dict(manifest.source),
        "shuffled": manifest.shuffled,
    }
    # Through JSON and back, so that the checksum covers what a reader will see.
    values = json.loads(json.dumps(values, allow_nan=False))
    shards = [shard.to_json() for shard in manifest.shards]
    values["checksum"] = _checksum({**values, "shards": shards})
    # One line a key and one a shard: small for many shards, and still readable.
    head = "".join(f' "{key}": {json.dumps(value)},\n' for key, value in values.items())
    listed = ",\n".join(f"  {json.dumps(shard)}" for shard in shards)
    data = f'{{\n{head} "shards": [\n{listed}\n ]\n}}\n'.encode()
    if len(data) > MAX_MANIFEST_BYTES:
        raise InputError(
            f"The manifest would have {len(data):,} bytes; the limit is {MAX_MANIFEST_BYTES:,}. "
            "Use larger shards, or split the dataset."
        )
    return data


def decode_manifest(data: bytes) -> Manifest:
    """Return a manifest whose every value has the type, form and range that the format gives it.

    The checksum finds damage, but anybody can compute one, so nothing else rests on it.
    """
    if len(data) > MAX_MANIFEST_BYTES:
        raise CorruptDataError(f"it passes the limit of {MAX_MANIFEST_BYTES:,} bytes")
    try:
        document = json.loads(data)
        check_version(_known_keys(document, {"format_version": int})["format_version"])
        values = _known_keys(document, _KEYS)
        values["shards"] = [_known_keys(shard, _SHARD_KEYS) for shard in values["shards"]]
        checksum = _checksum(values)
    except (ValueError, RecursionError) as error:
        raise CorruptDataError(f"it is not JSON ({error})") from None
    shards = tuple(map(ShardEntry.from_json, values.pop("shards")))
    if document.get("checksum") != checksum:
        raise CorruptDataError("it fails its checksum, so it was damaged or edited")
    if values["layout"] not in (SAMPLES_LAYOUT, ROWS_LAYOUT):
        raise InputError(
            f"the layout {values['layout']!r:.80} is unknown. Upgrade shardkit to open it."
        )
    check_forms(values, is_table=values["layout"] == ROWS_LAYOUT)
    del values["format_version"]
    samples = values.pop("samples")
    manifest = Manifest(shards, **values)
    _check_counts(manifest, samples)
    return manifest


def _check_counts(manifest: Manifest, samples: int) -> None:
    if len({shard.name for shard in manifest.shards}) < len(manifest.shards):
        raise CorruptDataError("it lists a shard twice")
    if samples != manifest.samples or any(count > samples for count in manifest.fields.values()):
        raise CorruptDataError("its counts of samples disagree")
    for shard in manifest.shards:
        if (
            manifest.layout == SAMPLES_LAYOUT
            and shard.samples * _TAR_HEADER_BYTES > shard.raw_bytes
        ):
            raise CorruptDataError(f"the sizes of {shard.name} are impossible")


def _known_keys(value: object, types: Mapping[str, type]) -> dict[str, Any]:
    """Return the keys that this version knows. Later versions may add others."""
    if not isinstance(value, dict):
        raise CorruptDataError("it does not have the shape of a shardkit manifest")
    for key, kind in types.items():
        if type(value.get(key)) is not kind:
            raise CorruptDataError(f"`{key}` is missing or has the wrong type")
    return {key: value[key] for key in types}


def _checksum(values: Mapping[str, Any]) -> str:
    canonical = json.dumps(values, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()
