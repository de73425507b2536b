"""What a source holds, and where each of its files belongs at a URL."""

import os
import posixpath
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from shardkit.errors import CorruptDataError, InputError, StorageError, UsageError, warn
from shardkit.format.manifest import (
    MANIFEST_NAME,
    PACK_JOURNAL_NAME,
    Manifest,
    encode_manifest,
)
from shardkit.format.publish_state import STAGED_NAME, STATE_NAME
from shardkit.shards.manifest import StoredManifest, fetch_manifest
from shardkit.shards.replacement import recover_command, unfinished_swap
from shardkit.shards.tars import sources_of
from shardkit.storage.local import LocalStore
from shardkit.storage.opening import StorageOptions, Url, open_object, open_store
from shardkit.storage.retry import GaveUpError
from shardkit.storage.store import Store
from shardkit.transfer.publish.folder_lock import LOCK_NAME
from shardkit.transfer.source_file import ObjectPath, SourceFile, path_in, reading

_FIRST_SHARDS = ("shard-000000.tar.zst", "shard-000000.tar")


@dataclass(frozen=True, slots=True)
class SourceDataset:
    store: Store
    prefix: str
    """Its place in `store`, and in the one that it is sent to: empty, or ending in a slash."""
    stored: StoredManifest
    manifest: Manifest
    manifest_bytes: bytes
    """As the copy gets it, which has its own copies of indexed tars."""
    paths: Mapping[str, Path | ObjectPath]

    @classmethod
    def at(cls, store: Store, prefix: str, options: StorageOptions) -> Self | None:
        stored, url = fetch_manifest(store, prefix), f"{store.url}/{prefix}{MANIFEST_NAME}"
        if stored is None:
            return None
        if not store.remote and (swap := unfinished_swap(store, prefix)):
            raise InputError(swap)
        manifest, data = stored.manifest, stored.data
        if manifest is None:
            if stored.is_newer:
                raise InputError(f"{url}: {stored.problem}.")
            if _was_ours(data, store, prefix):
                raise CorruptDataError(
                    f"{url} cannot be read: {stored.problem}. Restore it from a copy, or pack "
                    "again."
                )
            return None
        sources = sources_of(store, manifest, options, prefix)
        paths = {name: path_in(*source) for name, source in sources.items()}
        if any(entry.tar for entry in manifest.shards):
            data = encode_manifest(manifest := manifest.standalone())
        return cls(store, prefix, stored, manifest, data, paths)

    @property
    def url(self) -> str:
        return str(ObjectPath(self.store, self.prefix))

    def shards(self) -> list[SourceFile]:
        """Return every file of the dataset but its manifest."""
        return [
            SourceFile(self.paths[file.name], self.prefix + file.name, file.bytes, file.sha256)
            for file in self.manifest.files
        ]

    def replacement(self) -> str | None:
        """Return what to tell the user if a shard is wrong because the dataset has moved on."""
        # The swap is looked for first, since it ends only after the manifest has changed.
        swap = unfinished_swap(self.store, self.prefix)
        now = fetch_manifest(self.store, self.prefix)
        if now and now.manifest and now.data != self.stored.data:
            return f"The dataset at {self.url} was changed while it was being read. Run this again."
        return swap


@dataclass(frozen=True, slots=True)
class Inventory:
    """A file, a dataset, or a folder that may have datasets somewhere in it."""

    path: Path | ObjectPath
    is_folder: bool
    datasets: Sequence[SourceDataset]
    plain_files: Sequence[SourceFile]

    def files(self) -> list[SourceFile]:
        """Return everything but the manifests."""
        return [*(s for dataset in self.datasets for s in dataset.shards()), *self.plain_files]


def locate(path: Url, url: Url, storage_options: StorageOptions) -> tuple[Inventory, Store]:
    """Pair a PATH on this machine with its store."""
    open_store(url, storage_options)  # A wrong URL is refused before a long scan.
    return place(scan(local_path(path), storage_options), url, storage_options)


def place(source: Inventory, url: Url, options: StorageOptions) -> tuple[Inventory, Store]:
    """Return the store for `url`. As with `cp`, a file goes into a URL that is a folder."""
    store = open_store(url, options)
    if source.is_folder or _is_spelled_as_folder(os.fspath(url)):
        return source, store
    parent, name = open_object(url, options)
    # In a bucket, a name can be both an object and a prefix. Then it means the object.
    if store.is_folder("") and not parent.stat(name):
        return source, store
    return replace(source, plain_files=[replace(source.plain_files[0], name=name)]), parent


def local_path(path: Url) -> Path:
    store = open_store(path)
    if not isinstance(store, LocalStore):
        raise UsageError(
            f"PATH is {store.url}, expected a file or folder on this machine. "
            "`shardkit copy` takes a URL."
        )
    return store.folder


def scan(url: Url, options: StorageOptions) -> Inventory:
    store = open_store(url, options)
    if isinstance(store, LocalStore):
        return _scan_disk(store, options)
    return _scan_store(store, os.fspath(url), options)


def _is_spelled_as_folder(url: str) -> bool:
    _, has_scheme, rest = url.partition("://")
    return url.endswith("/") or bool(has_scheme and "/" not in rest)


def _scan_disk(store: LocalStore, options: StorageOptions) -> Inventory:
    path = store.folder
    with reading(path):
        status = path.stat()
    if stat.S_ISREG(status.st_mode):
        return _one_file(SourceFile(path, path.name, status.st_size), options)
    if not stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is a pipe or a device, expected a file or a folder.")
    if dataset := _dataset_in(store, "", options):
        return Inventory(path, True, [dataset], [])
    if not (files := list(_walk(path, "", frozenset()))):
        raise InputError(f"{path} holds no file.")
    return _sort_out(store, files, options)


def _scan_store(store: Store, url: str, options: StorageOptions) -> Inventory:
    # The manifest is asked for first, since a web server answers for a folder as for a file.
    refusal = None
    try:
        if dataset := _dataset_in(store, "", options):
            return Inventory(ObjectPath(store, ""), True, [dataset], [])
    except GaveUpError:
        raise
    except StorageError as error:  # The credentials may be good for one file alone.
        refusal = error
    if not _is_spelled_as_folder(url.partition("?")[0] if url.startswith("http") else url):
        parent, name = open_object(url, options)
        if found := parent.stat(name):
            file = SourceFile(ObjectPath(parent, name), _checked_name(parent, name), found.size)
            return _one_file(file, options)
    if refusal:
        raise refusal
    files = [
        SourceFile(ObjectPath(store, found.name), _checked_name(store, found.name), found.size)
        for found in store.list()
    ]
    if not files:
        raise InputError(f"{store.url} does not exist, or holds no file.")
    return _sort_out(store, files, options)


def _checked_name(store: Store, name: str) -> str:
    if "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
        raise InputError(
            f"{store.url} holds {name!r}, a name that would lead elsewhere on a disk. Rename it, "
            "or copy the folders beside it one by one."
        )
    return name


def _one_file(file: SourceFile, options: StorageOptions) -> Inventory:
    if file.name == MANIFEST_NAME and _dataset_in(ObjectPath.of(file.path).store, "", options):
        raise InputError(f"{file.path} is no use without its shards. Give its folder instead.")
    return Inventory(file.path, False, [], [file])


def _sort_out(store: Store, files: Sequence[SourceFile], options: StorageOptions) -> Inventory:
    prefixes = {
        file.name.removesuffix(last): None
        for file in files
        if (last := posixpath.basename(file.name)) in (MANIFEST_NAME, PACK_JOURNAL_NAME)
    }
    datasets = [found for prefix in prefixes if (found := _dataset_in(store, prefix, options))]
    claimed = {dataset.prefix + MANIFEST_NAME for dataset in datasets}
    claimed.update(shard.name for dataset in datasets for shard in dataset.shards())
    plain = [
        file
        for file in files
        if file.name not in claimed and not _is_a_writers(posixpath.basename(file.name))
    ]
    _refuse_unfinished(store, files, plain)
    if not (plain or datasets):
        raise InputError(f"{store.url} holds no file.")
    return Inventory(path_in(store, ""), True, datasets, plain)


def _refuse_unfinished(
    store: Store, files: Sequence[SourceFile], plain: Sequence[SourceFile]
) -> None:
    """Shards with a writer's state and no manifest would be copied as if that were all."""
    names = {file.name for file in files}
    for folder, last in (posixpath.split(file.name) for file in plain):
        state, manifest = (posixpath.join(folder, name) for name in (STATE_NAME, MANIFEST_NAME))
        if last.startswith("shard-") and state in names and manifest not in names:
            url = str(ObjectPath(store, folder))
            raise InputError(
                f"{url} holds a dataset that is not finished. Let its writer end, or run that "
                f"again. `{recover_command(url, '--discard')}` removes what it has left."
            )


def _is_a_writers(name: str) -> bool:
    """Whether a file belongs to a writer of its own folder, and would mislead one elsewhere."""
    is_partial = name.startswith(".shardkit-") and name.endswith(".partial")
    return is_partial or name in (STATE_NAME, LOCK_NAME) or bool(STAGED_NAME.fullmatch(name))


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[SourceFile]:
    """Yield every file, and follow links as far as they lead somewhere new."""
    with reading(folder):
        real, paths = folder.resolve(), sorted(folder.iterdir())
    if real in above:
        warn(f"{folder} is left out: it links to a folder that holds it.")
        return
    for path in paths:
        with reading(path):
            status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(path, f"{prefix}{path.name}/", above | {real})
        elif stat.S_ISREG(status.st_mode):
            yield SourceFile(path, prefix + path.name, status.st_size)
        else:
            warn(f"{path} is left out: it is a pipe, a socket or a device.")


def _dataset_in(store: Store, prefix: str, options: StorageOptions) -> SourceDataset | None:
    if isinstance(store, LocalStore):
        folder = store.folder / prefix
        with reading(folder / MANIFEST_NAME):
            if not (folder / MANIFEST_NAME).is_file() and (folder / PACK_JOURNAL_NAME).exists():
                raise InputError(
                    f"{folder} holds an unfinished pack. Run that command again first."
                )
    return SourceDataset.at(store, prefix, options)


def _was_ours(data: bytes, store: Store, prefix: str) -> bool:
    """Other programs use the manifest's name too, and theirs are plain files."""
    if b'"footer_checksum"' in data:
        return True
    is_cut = not data.rstrip().endswith((b"}", b"]", b">"))
    return is_cut and any(store.stat(prefix + name) for name in _FIRST_SHARDS)
