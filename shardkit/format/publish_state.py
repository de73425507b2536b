"""`.publish.json`: who is writing a dataset, and what a writer has left unfinished."""

import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from shardkit.errors import CorruptDataError, InputError
from shardkit.format.limits import MAX_MANIFEST_BYTES
from shardkit.format.manifest import (
    ROWS_LAYOUT,
    Manifest,
    ShardEntry,
    decode_manifest,
    encode_manifest,
    revision_values,
)
from shardkit.format.revisions import decode_revisions

STATE_NAME = ".publish.json"
JOIN_INPUT_NAME = ".join"
"""The folder in which a join keeps what it has read, until that is published."""
MAX_STATE_BYTES = 4 * MAX_MANIFEST_BYTES
STAGED_NAME = re.compile(r"\.staged-[0-9a-f]{16}-.+")

_STATE_VERSION = 1
# No slash and no leading dot: a state cannot point outside its folder.
_FILE_NAME = re.compile(r"\w[\w.-]*")
_HOLDER = re.compile(r"[a-z]+-[0-9a-f]+")
_SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class NewFile:
    """A file that a change needs. It is in the store before the change is recorded."""

    name: str
    bytes: int
    sha256: str
    staged: bool = False
    """Whether it waits under another name, so that the published dataset stays whole."""

    @property
    def stored_name(self) -> str:
        return f".staged-{self.sha256[:16]}-{self.name}" if self.staged else self.name


@dataclass(frozen=True, slots=True)
class Receipt:
    """Tells the next run of a pack that was killed that its samples are published already."""

    command: str
    """Stands for the options and the kind and size of the input."""
    inputs: str
    """Stands for the state of the input, as far as that shows without reading it."""
    shares: int
    """Into how many shares the input was cut."""
    first: int
    """The position in the manifest of the first shard that the pack added."""
    count: int
    content: str
    base: str = ""
    """What the manifest said before, apart from its shards, in JSON."""
    appends: bool = False
    """Whether a run that missed this receipt would add the samples again."""
    purged_samples: int = 0
    """The dataset's count at the time. A later purge moves or rewrites the shards."""

    def shards_in(self, listed: Sequence[ShardEntry]) -> Sequence[ShardEntry]:
        """Return the shards that the pack added, or none if `listed` no longer has them."""
        shards = listed[self.first : self.first + self.count]
        return shards if content_digest(shards) == self.content else ()

    def base_in(self, listed: Sequence[ShardEntry]) -> Manifest | None:
        """Return the dataset as the pack found it, which decided its codes and row numbers."""
        if not self.first:
            return None
        try:
            values, shards = json.loads(self.base), listed[: self.first]
            if values.get("revisions"):
                values |= decode_revisions(values, shards, values["layout"] == ROWS_LAYOUT)
                del values["written"]
            base = Manifest(shards, **values)
            return decode_manifest(encode_manifest(base))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise CorruptDataError(f"{STATE_NAME} holds a receipt that cannot be read.") from None


@dataclass(frozen=True, slots=True)
class Change:
    """All that any writer needs to get from one manifest to the next."""

    base: str | None
    """The SHA-256 of the manifest that it replaces, if there is one."""
    manifest: str | None
    """The new manifest in base64, or None where plain files take the dataset's place."""
    files: tuple[NewFile, ...]
    removed: tuple[str, ...] = ()
    receipt: Receipt | None = None

    @property
    def is_swap(self) -> bool:
        return any(file.staged for file in self.files)


@dataclass(frozen=True, slots=True)
class PublishState:
    holder: str | None = None
    """The writer that has the lease: its command, a dash and a random number."""
    unfinished: bool = False
    """Whether shards that the manifest does not list may be a writer's leftovers."""
    change: Change | None = None
    receipts: tuple[Receipt, ...] = ()

    @property
    def is_idle(self) -> bool:
        return not (self.holder or self.unfinished or self.change)


def content_digest(shards: Sequence[ShardEntry]) -> str:
    return hashlib.sha256("".join(shard.sha256 for shard in shards).encode()).hexdigest()


def without_shards(manifest: Manifest | None) -> str:
    if manifest is None:
        return ""
    names = (field.name for field in fields(Manifest) if field.name != "shards")
    return json.dumps({name: getattr(manifest, name) for name in names} | revision_values(manifest))


def encode_state(state: PublishState) -> bytes:
    """No two calls return the same bytes, so no two writes get the same ETag."""
    values = {"version": _STATE_VERSION, "nonce": secrets.token_hex(8), **asdict(state)}
    return json.dumps({**values, "checksum": _checksum(values)}).encode() + b"\n"


def decode_state(data: bytes) -> PublishState:
    try:
        values = json.loads(data)
        if values.pop("checksum") != _checksum(values):
            raise CorruptDataError("it fails its checksum")
        if values["version"] != _STATE_VERSION:
            raise InputError("a later version of shardkit wrote it. Upgrade shardkit")
        return PublishState(
            values["holder"] and _matching(_HOLDER, values["holder"]),
            bool(values["unfinished"]),
            values["change"] and _change(values["change"]),
            tuple(map(_receipt, values["receipts"])),
        )
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise CorruptDataError("it does not have the expected shape") from None


def _change(values: dict[str, Any]) -> Change:
    files = tuple(
        NewFile(
            _matching(_FILE_NAME, file["name"]),
            int(file["bytes"]),
            _matching(_SHA256, file["sha256"]),
            bool(file["staged"]),
        )
        for file in values["files"]
    )
    return Change(
        values["base"] and _matching(_SHA256, values["base"]),
        values["manifest"] and str(values["manifest"]),
        files,
        tuple(_matching(_FILE_NAME, name) for name in values["removed"]),
        values["receipt"] and _receipt(values["receipt"]),
    )


def _receipt(values: dict[str, Any]) -> Receipt:
    texts = {key: str(values[key]) for key in ("command", "inputs", "content", "base")}
    numbers = {key: int(values[key]) for key in ("shares", "first", "count", "purged_samples")}
    known: dict[str, Any] = {**texts, **numbers, "appends": bool(values["appends"])}
    return Receipt(**known)


def _matching(pattern: re.Pattern[str], text: str) -> str:
    if not pattern.fullmatch(text):
        raise ValueError(text)
    return text


def _checksum(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
