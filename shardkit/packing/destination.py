"""The folder that a pack writes: what may be replaced in it, and in which order.

The journal is made first and removed last. While it exists, every file there that is named like a
shard is ours, which was checked before it was made. The manifest is the last file to be written,
and under `--overwrite` the first to go.

For a remote store, the journal and the lock lie in the user's cache folder.
"""

import hashlib
import os
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from shardkit.errors import CorruptDataError, InputError, StorageError
from shardkit.format.manifest import (
    MANIFEST_NAME,
    PACK_JOURNAL_NAME,
    Manifest,
    ShardEntry,
    encode_manifest,
)
from shardkit.format.shard import SHARD_NAME, shard_name
from shardkit.packing.folder import PARTIAL_NAME, ShardFolder, sync_folder, writing
from shardkit.packing.lock import FolderLock
from shardkit.shards.manifest import find_manifest
from shardkit.shards.reader import ShardReader
from shardkit.sources.inputs import Inputs
from shardkit.sources.options import PackOptions
from shardkit.storage.opening import Url, open_store
from shardkit.storage.store import FileStore, Store
from shardkit.threads import ThreadPool
from shardkit.transfer import manifests

_CHECKING_THREADS = 16


class Destination:
    """Holds the folder's lock from its making until `close`."""

    def __init__(self, url: Url, options: PackOptions) -> None:
        self.store = open_store(url, options.storage_options)
        self._options = options
        self.path = _scratch_for(self.store, options) if self.store.remote else Path(self.store.url)
        """The local folder of the journal, the lock and unfinished shards."""
        self.journal_path = self.path / PACK_JOURNAL_NAME
        self.base: Manifest | None = None
        """The dataset that is being appended to."""
        self._replaced: list[str] = []
        self._begun = False
        with ExitStack() as stack:
            self._make_folder(stack)
            stack.callback(FolderLock(self.path, self.store.url).release)
            self._inspect()
            self._cleanup = stack.pop_all()

    def check_apart(self, inputs: Inputs) -> None:
        """Refuse inputs that this pack would remove or replace."""
        resolve = str if self.store.remote else os.path.realpath
        here = resolve(self.store.url)
        for number, name in enumerate(inputs.names()):
            if SHARD_NAME.fullmatch(name.rpartition("/")[2]):
                url = inputs[number].url
                if resolve(url).rpartition("/")[0] == here:
                    raise InputError(f"{url} lies in the destination. Pack into another folder.")

    def begin(self, kept: Sequence[ShardEntry] = ()) -> None:
        """Take the folder over, and clear it of what an earlier try left, apart from `kept`."""
        with writing(self.journal_path):
            self.journal_path.touch()
        sync_folder(self.path)
        self._begun = True
        self._remove_unpublished({entry.name for entry in kept})

    @property
    def is_replacing(self) -> bool:
        return bool(self._replaced)

    @property
    def first_number(self) -> int:
        names = (entry.name for entry in self.base.shards) if self.base else ()
        numbers = [int(match[1]) for match in map(SHARD_NAME.fullmatch, names) if match]
        return max(numbers, default=-1) + 1

    def folder(self, kept: int = 0) -> ShardFolder:
        """Return the place for the shards that follow `kept` new ones."""
        compressed = self._options.zstd_level is not None
        names = (shard_name(number, compressed) for number in count(self.first_number + kept))
        return ShardFolder(self.store, self.path, names, self.make_room)

    def make_room(self) -> None:
        """Remove the dataset that is being replaced. Put off, so that an early error spares it."""
        for name in self._replaced:
            self.store.delete(name)
        self._replaced = []

    def publish(self, manifest: Manifest) -> None:
        self._check_undisturbed(manifest.shards[len(self.base.shards) if self.base else 0 :])
        self._begun = False  # From here on, a failure may have published it all the same.
        manifests.publish(self.store, encode_manifest(manifest))
        self.base = manifest
        self._remove_unpublished(())
        self.journal_path.unlink(missing_ok=True)

    def is_in_touch(self, error: BaseException | None) -> bool:
        """Whether tidying up after `error` would be quick, or would wait for a store."""
        return not (self.store.remote and isinstance(error, StorageError | KeyboardInterrupt))

    def discard(self) -> None:
        """Remove all that was written, for a pack that has nothing to carry on from."""
        if self._begun:
            self._remove_unpublished(())
            self.journal_path.unlink(missing_ok=True)

    def close(self) -> None:
        self._cleanup.close()

    def _make_folder(self, stack: ExitStack) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, expected a folder to pack into.")
        missing = [path for path in (self.path, *self.path.parents) if not path.exists()]
        for path in [self.path] if self.store.remote else reversed(missing):
            stack.callback(_remove_if_empty, path)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)

    def _inspect(self) -> None:
        url, options = self.store.url, self._options
        shards = list(filter(SHARD_NAME.fullmatch, self._names()))
        manifest = self._find_manifest(shards)
        listed = [entry.name for entry in manifest.shards] if manifest else []
        if manifest and not (options.append or options.overwrite):
            raise InputError(
                f"{url} holds a dataset already. Add to it with --append, replace it with "
                "--overwrite, or pack elsewhere."
            )
        if not self.journal_path.exists():
            self._check_strays(sorted(set(shards).difference(listed)))
        if manifest and options.overwrite:
            self._replaced = [MANIFEST_NAME, *listed]
        else:
            self.base = manifest

    def _find_manifest(self, shards: Sequence[str]) -> Manifest | None:
        try:
            return find_manifest(self.store)
        except CorruptDataError:
            if not any(map(self._is_shard, shards)):
                raise InputError(
                    f"{self.store.url}/{MANIFEST_NAME} does not belong to a shardkit dataset, and "
                    "packing would replace it. Move it, or pack elsewhere."
                ) from None
            if not self._options.overwrite:
                raise
            return Manifest(())

    def _check_strays(self, names: Sequence[str]) -> None:
        if names and not self._options.overwrite:
            raise InputError(
                f"{self.store.url} holds {names[0]}, which no manifest lists. Move it, pack "
                "elsewhere, or replace what is there with --overwrite."
            )
        for name in names:
            if not self._is_shard(name):
                raise InputError(
                    f"{self.store.url}/{name} is not a shardkit shard, so --overwrite will not "
                    "remove it. Move it, or pack elsewhere."
                )

    def _is_shard(self, name: str) -> bool:
        try:
            ShardReader.open_alone(self.store, name)
        except CorruptDataError:
            return False
        return True

    def _names(self) -> list[str]:
        if isinstance(self.store, FileStore):
            return list(self.store.names_in(""))
        return [found.name for found in self.store.list()]

    def _remove_unpublished(self, kept: Collection[str]) -> None:
        published = {entry.name for entry in self.base.shards} if self.base else set(self._replaced)
        for name in self._names():
            if SHARD_NAME.fullmatch(name) and name not in published and name not in kept:
                self.store.delete(name)
        with writing(self.path):
            for name in filter(PARTIAL_NAME.fullmatch, os.listdir(self.path)):
                (self.path / name).unlink(missing_ok=True)

    def _check_undisturbed(self, added: Sequence[ShardEntry]) -> None:
        """The lock cannot keep out a pack on another machine, or somebody's `rm`."""

        def is_there(entry: ShardEntry) -> bool:
            found = self.store.stat(entry.name)
            return bool(
                found and found.size == entry.bytes and found.sha256 in (None, entry.sha256)
            )

        with ThreadPool(_CHECKING_THREADS) as pool:
            there = list(pool.map(is_there, added))
        changed = [entry.name for entry, found in zip(added, there, strict=True) if not found]
        if find_manifest(self.store) != self.base:
            changed.append(MANIFEST_NAME)
        if changed:
            self._begun = False
            raise StorageError(
                f"Something else changed {self.store.url}/{changed[0]} during this pack, so "
                "nothing was published. Make sure that nothing else writes there, and run it again."
            )


def _scratch_for(store: Store, options: PackOptions) -> Path:
    servers = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")]
    server = (options.storage_options or {}).get("endpoint_url") or next(filter(None, servers), "")
    name = hashlib.sha256(ascii((store.url, server)).encode()).hexdigest()[:32]
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "shardkit", "packs", name).absolute()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
