"""Carrying out a recorded change. Every step may be repeated, by any writer with the lease."""

import base64
import hashlib
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress

from shardkit.errors import StorageError
from shardkit.format.manifest import MANIFEST_NAME
from shardkit.format.publish_state import Change, NewFile, Receipt
from shardkit.shards.manifest import StoredManifest
from shardkit.storage.conditions import ConditionFailedError
from shardkit.storage.store import FileStore, MissingObjectError, ObjectInfo
from shardkit.transfer.publish.fence import Fence
from shardkit.transfer.publish.location import Location
from shardkit.transfer.readback import Fetcher
from shardkit.transfer.tasks import run_all

_MOST_TRIES = 5


class ImpossibleChangeError(StorageError):
    """The store does not hold what the change was based on, or what it needs."""


def plan_change(
    base: StoredManifest | None,
    new: StoredManifest | None,
    files: Sequence[NewFile],
    receipt: Receipt | None,
) -> Change:
    kept = set(listed_names(new))
    removed = tuple(name for name in listed_names(base) if name not in kept) if new else ()
    encoded = base64.b64encode(new.data).decode() if new else None
    return Change(digest_of(base), encoded, tuple(files), removed, receipt)


def new_manifest(change: Change) -> StoredManifest | None:
    return StoredManifest.decode(base64.b64decode(change.manifest)) if change.manifest else None


def is_carried_out(
    base: StoredManifest | None, new: StoredManifest | None, current: StoredManifest | None
) -> bool:
    """Whether `current` is `new`, or has grown from it rather than from `base`."""
    if not (new and new.manifest and current and current.manifest):
        return False
    old = base.manifest if base else None
    if old and current.manifest.extends(old) and not new.manifest.extends(old):
        return False
    return current.manifest.extends(new.manifest)


def listed_names(stored: StoredManifest | None) -> list[str]:
    return [file.name for file in stored.manifest.files] if stored and stored.manifest else []


def digest_of(stored: StoredManifest | None) -> str | None:
    return hashlib.sha256(stored.data).hexdigest() if stored else None


class ChangeApplier:
    def __init__(self, location: Location, fence: Fence, pool: Executor) -> None:
        self._location = location
        self._store, self._prefix = location.store, location.prefix
        self._fence = fence
        self._pool = pool

    def apply(self, change: Change, current: StoredManifest | None) -> StoredManifest | None:
        """Put the staged files in place and then the manifest, and return that as it is stored."""
        new = new_manifest(change)
        found = run_all(self._pool, self._find, change.files)
        if change.is_swap or not self._fence.conditional:  # Or the write itself will tell.
            current = self._location.manifest()
        if digest_of(current) != change.base:
            if digest_of(current) == digest_of(new):
                return current
            raise self._disturbed(MANIFEST_NAME, "was changed")
        staged = []
        for file, stored in zip(change.files, found, strict=True):
            if stored is None:
                raise self._disturbed(file.name, "was removed or replaced")
            if stored.name != self._prefix + file.name:
                staged.append((stored, file))
        last = [pair for pair in staged if pair[1].name == MANIFEST_NAME]
        run_all(self._pool, lambda pair: self._move(*pair), (p for p in staged if p not in last))
        if new:
            return self._write_manifest(current, new)
        if last:
            self._move(*last[0])
        else:
            self._store.delete_if(self._prefix + MANIFEST_NAME, self._fence.replacing())
        return self._location.manifest()

    def _find(self, file: NewFile) -> ObjectInfo | None:
        """Return the file where it was stored, or else where a swap has put it."""
        found = self._stat(file.stored_name, file)
        if found or not file.staged:
            return found
        found = self._stat(file.name, file)
        # The old shard may have the same size, and a file system keeps no digests.
        if found and not found.sha256:
            holds = Fetcher(self._store, self._pool, 0).holds(found.name, file.bytes, file.sha256)
            return found if holds else None
        return found

    def _stat(self, name: str, file: NewFile) -> ObjectInfo | None:
        found = self._store.stat(self._prefix + name)
        fits = found and found.size == file.bytes and found.sha256 in (None, file.sha256)
        return found if fits else None

    def _move(self, staged: ObjectInfo, file: NewFile) -> None:
        """On S3 this copies, and the staged object is deleted once the manifest is written."""
        store, name = self._store, self._prefix + file.name
        for _ in range(_MOST_TRIES):
            condition = self._fence.replacing()
            with suppress(MissingObjectError):  # Perhaps it worked at a try whose reply was lost.
                if isinstance(store, FileStore):
                    condition.check()
                    store.rename(staged.name, name)
                    return
                # Imported here, so that a pack to a disk loads no boto3.
                from shardkit.storage.s3.copying import copy_object
                from shardkit.storage.s3.store import S3Store

                if isinstance(store, S3Store):
                    copy_object(store, staged, store, name, condition)
            if self._stat(file.name, file):
                return
        raise self._not_kept(file.name)

    def _write_manifest(
        self, current: StoredManifest | None, new: StoredManifest
    ) -> StoredManifest:
        base = digest_of(current)
        for _ in range(_MOST_TRIES):
            condition = (
                self._fence.replacing(current.version) if current else self._fence.creating()
            )
            with suppress(ConditionFailedError):
                self._store.write_if(self._prefix + MANIFEST_NAME, new.data, condition)
            current = self._location.manifest()
            if current and current.data == new.data:
                return current
            # One that cannot be read is ours, garbled by a link that the store does not check.
            if digest_of(current) != base and (not current or current.manifest or current.is_newer):
                self._fence.seconds_left()
                raise self._disturbed(MANIFEST_NAME, "was changed")
        raise self._not_kept(MANIFEST_NAME)

    def _disturbed(self, name: str, what: str) -> ImpossibleChangeError:
        return ImpossibleChangeError(
            f"{self._location.url}/{name} {what} by something else, so nothing was published. "
            "Make sure that nothing else writes there, and run this again."
        )

    def _not_kept(self, name: str) -> StorageError:
        return StorageError(
            f"{self._location.url}/{name}: the store accepted it, and does not hold it. "
            "Check the store, and any proxy in front of it."
        )
