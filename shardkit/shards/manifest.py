"""Fetching a dataset's manifest."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from shardkit.errors import CorruptDataError, InputError
from shardkit.format.limits import MAX_MANIFEST_BYTES
from shardkit.format.manifest import MANIFEST_NAME, Manifest, decode_manifest
from shardkit.storage.store import MissingObjectError, Store

_MOST_REMOTE_READS = 5


@dataclass(frozen=True, slots=True)
class StoredManifest:
    """What lies under the manifest's name."""

    data: bytes
    manifest: Manifest | None
    problem: str = ""
    """Why there is no `manifest`."""
    is_newer: bool = False
    """Whether the problem is that a later version of shardkit wrote it."""
    version: str | None = None
    """What a conditional write names it by, where the store has such writes."""

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            return cls(data, decode_manifest(data))
        except (CorruptDataError, InputError) as error:
            return cls(data, None, str(error).rstrip("."), isinstance(error, InputError))


def fetch_manifest(store: Store, prefix: str = "") -> StoredManifest | None:
    """Return the manifest, usable or not. A link can garble it, so two reads must agree on that."""
    seen: set[bytes] = set()
    for _ in range(_MOST_REMOTE_READS if store.remote else 1):
        try:
            found = store.read_versioned(prefix + MANIFEST_NAME, MAX_MANIFEST_BYTES + 1)
        except MissingObjectError:
            return None
        stored = replace(StoredManifest.decode(found.data), version=found.version)
        if stored.manifest or found.data in seen:
            break
        seen.add(found.data)
    return stored


def find_manifest(store: Store, prefix: str = "") -> Manifest | None:
    """Return the manifest, or None where no dataset has been published."""
    stored = fetch_manifest(store, prefix)
    if stored is None or stored.manifest:
        return stored.manifest if stored else None
    if stored.is_newer:
        raise InputError(f"{store.url}/{prefix}{MANIFEST_NAME}: {stored.problem}.")
    raise CorruptDataError(
        f"{store.url}/{prefix}{MANIFEST_NAME} cannot be read: {stored.problem}. "
        "Restore it from a copy of the dataset, or pack again."
    )


def read_manifest(store: Store) -> Manifest:
    if manifest := find_manifest(store):
        return manifest
    raise InputError(f"{store.url} holds no dataset{_why_no_dataset(store)}")


def _why_no_dataset(store: Store) -> str:
    folder, _, name = store.url.rpartition("/")
    pack = f"`shardkit pack {shlex.quote(store.url)} DEST`"
    index = f"`shardkit index {shlex.quote(store.url)} DEST`, which uses uncompressed ones in place"
    if name == MANIFEST_NAME:
        return f". Give its folder, {folder}."
    if name.endswith((".tar", ".tar.zst")):
        return (
            f". If it is a file of one, give its folder, {folder}; other tars need {pack} first, "
            f"or {index}."
        )
    if not store.remote and os.path.isfile(store.url):
        return f": it is a file, and a dataset is a folder. Make one from it with {pack}."
    if not store.remote and _holds_plain_tars(store.url):
        return f", only plain tars. Make one from them with {pack}, or with {index}."
    return (
        f": it has no {MANIFEST_NAME}. Check the path. Other files need `shardkit pack` first; if "
        "a pack or an upload to it was interrupted, run that command again."
    )


def _holds_plain_tars(folder: str) -> bool:
    """Whether the first tar lacks the footer that the shards of an interrupted pack have."""
    # They load NumPy, which an upload does without.
    from shardkit.format.footer import FOOTER_BYTES, decode_footer
    from shardkit.format.tar import END_OF_ARCHIVE

    with suppress(OSError):
        names = (name for name in os.listdir(folder) if name.endswith((".tar", ".tar.gz", ".tgz")))
        with open(os.path.join(folder, min(names, default="")), "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - FOOTER_BYTES - len(END_OF_ARCHIVE)))
            try:
                decode_footer(file.read(FOOTER_BYTES))
            except CorruptDataError:
                return True
    return False
