"""What format 2 adds to a manifest: its history, its layers and its removals."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, pairwise
from typing import Any, Self

from shardkit.errors import CorruptDataError
from shardkit.format.entries import ShardEntry, known_keys
from shardkit.format.manifest_forms import check_layer_forms

INDEX, APPEND, JOIN, REMOVE, PURGE = "index", "append", "join", "remove", "purge"

REVISION_KEYS: dict[str, type] = {
    "written": int,
    "revisions": list,
    "removals": list,
    "purged_keys": list,
    "layers": list,
    "base": dict,
}


@dataclass(frozen=True, slots=True)
class Revision:
    """One change, and the fingerprints that the dataset had before it."""

    kind: str
    fingerprint: str = ""
    content: str = ""


@dataclass(frozen=True, slots=True)
class Contents:
    """What some shards hold, as the manifest's keys of these names say it of the dataset."""

    fields: Sequence[str]
    schema: Mapping[str, Any]

    @property
    def names(self) -> list[str]:
        """The fields of samples, or the columns of a table."""
        return [*self.fields, *(column["name"] for column in self.schema.get("fields", ()))]

    @classmethod
    def from_json(cls, value: object, is_table: bool) -> Self:
        values = known_keys(value, {"fields": list, "schema": dict})
        check_layer_forms(values, is_table=is_table)
        return cls(**values)


@dataclass(frozen=True, slots=True)
class LayerShard:
    """An ordinary shard that holds new fields for some samples of one of the base's."""

    base: int
    """The number of that shard."""
    entry: ShardEntry
    fields: Mapping[str, int]
    """How many of its samples have each field, in the `samples` layout."""

    def to_json(self) -> dict[str, Any]:
        return {**self.entry.to_json(), "base": self.base, "fields": dict(self.fields)}

    @classmethod
    def from_json(cls, value: object) -> Self:
        values = known_keys(value, {"base": int, "fields": dict})
        return cls(entry=ShardEntry.from_json(value), **values)


@dataclass(frozen=True, slots=True)
class Layer:
    """What one join wrote."""

    contents: Contents
    tags: Sequence[str]
    shards: Sequence[LayerShard]

    def to_json(self) -> dict[str, Any]:
        shards = [shard.to_json() for shard in self.shards]
        return {**asdict(self.contents), "tags": list(self.tags), "shards": shards}

    @classmethod
    def from_json(cls, value: object, is_table: bool) -> Self:
        values = known_keys(value, {"tags": list, "shards": list})
        check_layer_forms(values, is_table=is_table)
        shards = tuple(map(LayerShard.from_json, values["shards"]))
        return cls(Contents.from_json(value, is_table), values["tags"], shards)


def key_digest(key: str) -> str:
    """Return what a manifest keeps of a purged key, by which a second `remove` knows it."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:16]


def removed_by(removals: Iterable[Sequence[int]]) -> list[int]:
    """Return the positions that these removals took, ascending."""
    return sorted(chain.from_iterable(removals))


def decode_revisions(
    document: object, shards: Sequence[ShardEntry], is_table: bool
) -> dict[str, Any]:
    """Return the arguments of `Manifest` that only format 2 has."""
    values, stored = known_keys(document, REVISION_KEYS), sum(shard.samples for shard in shards)
    forms = dict.fromkeys(["kind", "fingerprint", "content"], str)
    layers = tuple(Layer.from_json(layer, is_table) for layer in values["layers"])
    right = {
        "written": stored <= values["written"] < 2**62,
        "revisions": bool(values["revisions"]),
        "removals": _are_removals(values["removals"], stored),
        "purged_keys": all(type(digest) is str for digest in values["purged_keys"]),
        "layers": all(_lines_up(layer, shards) for layer in layers),
        "shards": not (is_table and any(shard.tar for shard in shards)),
    }
    if wrong := [key for key, is_right in right.items() if not is_right]:
        raise CorruptDataError(f"`{wrong[0]}` has the wrong form")
    return {
        "revisions": tuple(Revision(**known_keys(each, forms)) for each in values["revisions"]),
        "removals": tuple(map(tuple, values["removals"])),
        "purged_samples": values["written"] - stored,
        "purged_keys": tuple(values["purged_keys"]),
        "layers": layers,
        "base": Contents.from_json(values["base"], is_table) if layers else None,
    }


def _are_removals(removals: list[Any], stored: int) -> bool:
    if not all(type(each) is list and set(map(type, each)) == {int} for each in removals):
        return False
    return all(a < b for a, b in pairwise([-1, *removed_by(removals), stored]))


def _lines_up(layer: Layer, shards: Sequence[ShardEntry]) -> bool:
    numbers = [-1, *(shard.base for shard in layer.shards), len(shards)]
    return all(a < b for a, b in pairwise(numbers)) and all(
        not shard.entry.tar
        and shard.entry.samples <= shards[shard.base].samples
        and set(shard.fields) <= set(layer.contents.fields)
        and all(type(n) is int and 0 < n <= shard.entry.samples for n in shard.fields.values())
        for shard in layer.shards
    )
