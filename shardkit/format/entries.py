"""What a manifest says of one file: a shard, or a tar that is used where it lies."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from shardkit.errors import CorruptDataError
from shardkit.format.limits import MAX_BLOCK_BYTES, MAX_SECTION_BYTES

INDEX_SUFFIX = ".index"

# No slash and no leading dot: a manifest cannot point outside its folder.
_SHARD_NAME = re.compile(r"\w[\w.-]{0,240}\.tar(\.zst)?")
_INDEX_NAME = re.compile(r"\w[\w.-]{0,240}\.index")
_SHA256, _XXH3 = re.compile(r"[0-9a-f]{64}"), re.compile(r"[0-9a-f]{16}")
_MOST_SHARD_BYTES = 2**48
# Each key takes two bytes or more of its section.
_MOST_SHARD_SAMPLES = MAX_SECTION_BYTES // 2
# At best, zstd stores 128 KiB in four bytes.
_BEST_ZSTD_RATIO = 2**15
SHARD_KEYS: dict[str, type] = {
    "name": str,
    "bytes": int,
    "raw_bytes": int,
    "samples": int,
    "blocks": int,
    "sha256": str,
    "footer_offset": int,
    "footer_checksum": str,
}
_TAR_KEYS: dict[str, type] = {
    "folder": str,
    "name": str,
    "bytes": int,
    "sha256": str,
    "owned": bool,
}


@dataclass(frozen=True, slots=True)
class TarEntry:
    """A tar that another program wrote, and that holds the blocks of an indexed shard."""

    folder: str
    """A URL or an absolute path, or empty for the manifest's own folder."""
    name: str
    bytes: int
    sha256: str
    owned: bool = False
    """Whether it is the dataset's own copy. No other tar is ever replaced or deleted."""

    @classmethod
    def from_json(cls, value: object) -> Self:
        tar = cls(**known_keys(value, _TAR_KEYS))
        is_below = {"", ".", ".."}.isdisjoint(tar.name.split("/"))
        is_beside = not tar.folder and _SHARD_NAME.fullmatch(tar.name)
        if not (is_beside if tar.owned else is_below) or "\0" in tar.folder + tar.name:
            raise CorruptDataError(f"{tar.name!r:.80} cannot be the name of a tar")
        if not _SHA256.fullmatch(tar.sha256):
            raise CorruptDataError(f"the checksum of {tar.name!r:.80} is not hex digits")
        return tar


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
    tar: TarEntry | None = field(default=None, compare=False)
    """Where the blocks lie, if the file `name` is only an index. That index stands for them."""

    def to_json(self) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in SHARD_KEYS}
        return {**values, "tar": asdict(self.tar)} if self.tar else values

    @classmethod
    def from_json(cls, value: Any) -> Self:
        values = known_keys(value, SHARD_KEYS)
        entry = cls(**values, tar=TarEntry.from_json(value["tar"]) if "tar" in value else None)
        if not (_INDEX_NAME if entry.tar else _SHARD_NAME).fullmatch(entry.name):
            raise CorruptDataError(f"{entry.name!r:.80} cannot be the name of a shard")
        if not (_SHA256.fullmatch(entry.sha256) and _XXH3.fullmatch(entry.footer_checksum)):
            raise CorruptDataError(f"the checksums of {entry.name} are not hex digits")
        if not entry._is_possible():
            raise CorruptDataError(f"the sizes of {entry.name} are impossible")
        return entry

    def _is_possible(self) -> bool:
        ratio = _BEST_ZSTD_RATIO if self.name.endswith(".zst") else 1
        stored = self.tar.bytes if self.tar else self.footer_offset
        return (
            0 < self.blocks <= self.samples <= min(self.raw_bytes, _MOST_SHARD_SAMPLES)
            and self.blocks <= self.footer_offset < self.bytes
            and self.raw_bytes <= min(stored * ratio, self.blocks * MAX_BLOCK_BYTES)
            and max(self.bytes, self.raw_bytes, stored) < _MOST_SHARD_BYTES
        )


FileEntry = ShardEntry | TarEntry


def known_keys(value: object, types: Mapping[str, type]) -> dict[str, Any]:
    """Return the keys that this version knows. Later versions may add others."""
    if not isinstance(value, dict):
        raise CorruptDataError("it does not have the shape of a shardkit manifest")
    for key, kind in types.items():
        if type(value.get(key)) is not kind:
            raise CorruptDataError(f"`{key}` is missing or has the wrong type")
    return {key: value[key] for key in types}
