"""`manifest.json`: the list of a dataset's shards, and what they have in common."""

import hashlib
import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from shardkit.errors import CorruptDataError, InputError
from shardkit.format.entries import INDEX_SUFFIX, SHARD_KEYS, FileEntry, known_keys
from shardkit.format.entries import ShardEntry as ShardEntry
from shardkit.format.limits import (
    FORMAT_VERSION,
    MAX_MANIFEST_BYTES,
    REVISED_FORMAT_VERSION,
    check_version,
)
from shardkit.format.manifest_forms import check_forms
from shardkit.format.revisions import Contents, Layer, Revision, decode_revisions, removed_by

MANIFEST_NAME = "manifest.json"
PACK_JOURNAL_NAME = ".pack-journal"
"""Lies where the manifest will, for as long as a pack is unfinished."""
SAMPLES_LAYOUT, ROWS_LAYOUT = "samples", "rows"

_TAR_HEADER_BYTES = 512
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

    revisions: Sequence[Revision] = ()
    """The changes so far. With none, all that follows is empty too, and the format is 1."""
    removals: Sequence[Sequence[int]] = ()
    """The positions that each `remove` since the last purge took."""
    purged_samples: int = 0
    purged_keys: Sequence[str] = ()
    layers: Sequence[Layer] = ()
    base: Contents | None = None
    """What `shards` hold by themselves, if there are layers."""

    @property
    def samples(self) -> int:
        """How many a reader gets."""
        return self.stored_samples - sum(map(len, self.removals))

    @property
    def stored_samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @property
    def written(self) -> int:
        """How many samples the dataset has ever had. New keys are numbered from here."""
        return self.stored_samples + self.purged_samples

    @property
    def base_contents(self) -> Contents:
        return self.base or Contents(sorted(self.fields), self.schema)

    @property
    def all_shards(self) -> list[ShardEntry]:
        """Those of the base, and then those of each layer."""
        return [*self.shards, *(each.entry for layer in self.layers for each in layer.shards)]

    @property
    def files(self) -> list[FileEntry]:
        """The files beside the manifest that belong to the dataset."""
        return [*self.all_shards, *(s.tar for s in self.shards if s.tar and s.tar.owned)]

    @property
    def metadata(self) -> dict[str, Any]:
        """What `source` says of the data, which still holds when that is packed again."""
        return {name: value for name, value in self.source.items() if name != "kind"}

    def fingerprint(self, shards: int | None = None, removals: int | None = None) -> str:
        """Name what decides the order, or did when there were only so many shards and removals."""
        removed = removed_by(self.removals[:removals])
        marked = b"-" + struct.pack(f"<{len(removed)}q", *removed) if removed else b""
        return fingerprint(self.shards[:shards], marked)

    def content_fingerprint(self) -> str:
        """Name what the samples hold. Every join and removal changes it."""
        if not self.layers:
            return self.fingerprint()
        return fingerprint(self.all_shards[len(self.shards) :], self.fingerprint().encode())

    def layers_stamp(self, tag: str | None = None) -> str:
        """Name the layers, or those that set `tag`. Without any it is empty."""
        layers = (layer for layer in self.layers if tag is None or tag in layer.tags)
        shards = [each.entry for layer in layers for each in layer.shards]
        return fingerprint(shards) if shards else ""

    def revised(self, kind: str, **changes: Any) -> Self:
        """Return the next revision."""
        revision = Revision(kind, self.fingerprint(), self.content_fingerprint())
        return replace(self, revisions=(*self.revisions, revision), **changes)

    def extends(self, other: "Manifest") -> bool:
        """Whether this dataset is `other`, or has come from it by appends and revisions."""
        shared = len(other.revisions)
        if list(self.revisions[:shared]) != list(other.revisions):
            return False
        if not shared and list(self.shards[: len(other.shards)]) == list(other.shards):
            return True
        later = self.revisions[shared:]
        then = later[0].content if later else self.content_fingerprint()
        return then == other.content_fingerprint()

    def standalone(self) -> Self:
        """Return the manifest of a copy that has brought every indexed tar along."""
        return replace(self, shards=tuple(map(_with_own_tar, self.shards)))


def _with_own_tar(entry: ShardEntry) -> ShardEntry:
    if not entry.tar or entry.tar.owned:
        return entry
    name = f"{entry.name.removesuffix(INDEX_SUFFIX)}.indexed.tar"
    return replace(entry, tar=replace(entry.tar, folder="", name=name, owned=True))


def fingerprint(shards: Sequence[ShardEntry], selection: bytes = b"") -> str:
    """Name the content of shards wherever they lie. Each footer covers its schema too."""
    footers = ",".join(shard.footer_checksum for shard in shards)
    return hashlib.sha256(footers.encode() + b";" + selection).hexdigest()[:32]


def encode_manifest(manifest: Manifest) -> bytes:
    values = {
        "format_version": REVISED_FORMAT_VERSION if manifest.revisions else FORMAT_VERSION,
        "layout": manifest.layout,
        "samples": manifest.samples,
        "fields": dict(sorted(manifest.fields.items())),
        "schema": dict(manifest.schema),
        "tags": list(manifest.tags),
        "classes": list(manifest.classes),
        "source": dict(manifest.source),
        "shuffled": manifest.shuffled,
        **revision_values(manifest),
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


def revision_values(manifest: Manifest) -> dict[str, Any]:
    """Return the keys that only format 2 has."""
    if not manifest.revisions:
        return {}
    return {
        "written": manifest.written,
        "revisions": list(map(asdict, manifest.revisions)),
        "removals": manifest.removals,
        "purged_keys": manifest.purged_keys,
        "base": asdict(manifest.base) if manifest.base else {},
        "layers": [layer.to_json() for layer in manifest.layers],
    }


def decode_manifest(data: bytes) -> Manifest:
    """Return a manifest whose every value has the type, form and range that the format gives it.

    The checksum finds damage, but anybody can compute one, so nothing else rests on it.
    """
    if len(data) > MAX_MANIFEST_BYTES:
        raise CorruptDataError(f"it passes the limit of {MAX_MANIFEST_BYTES:,} bytes")
    try:
        document = json.loads(data)
        version = known_keys(document, {"format_version": int})["format_version"]
        check_version(version, REVISED_FORMAT_VERSION)
        values = known_keys(document, _KEYS)
        if is_revised := version == REVISED_FORMAT_VERSION:
            checksum = _checksum({key: document[key] for key in document.keys() - {"checksum"}})
        else:
            values["shards"] = [known_keys(shard, SHARD_KEYS) for shard in values["shards"]]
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
    is_table = values["layout"] == ROWS_LAYOUT
    check_forms(values, is_table=is_table)
    if is_revised:
        values |= decode_revisions(document, shards, is_table)
    del values["format_version"]
    samples = values.pop("samples")
    manifest = Manifest(shards, **values)
    _check_counts(manifest, samples)
    return manifest


def _check_counts(manifest: Manifest, samples: int) -> None:
    if len({file.name for file in manifest.files}) < len(manifest.files):
        raise CorruptDataError("it lists a shard twice")
    most_with_a_field = max(manifest.fields.values(), default=0)
    if samples != manifest.samples or most_with_a_field > manifest.stored_samples:
        raise CorruptDataError("its counts of samples disagree")
    for shard in manifest.all_shards:
        if (
            manifest.layout == SAMPLES_LAYOUT
            and shard.samples * _TAR_HEADER_BYTES > shard.raw_bytes
        ):
            raise CorruptDataError(f"the sizes of {shard.name} are impossible")


def _checksum(values: Mapping[str, Any]) -> str:
    canonical = json.dumps(values, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()
