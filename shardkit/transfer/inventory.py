"""What a local PATH holds, and where each of its files belongs at a URL."""

import os
import posixpath
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from shardkit.errors import CorruptDataError, InputError, UsageError, warn
from shardkit.format.limits import MAX_MANIFEST_BYTES
from shardkit.format.manifest import (
    MANIFEST_NAME,
    PACK_JOURNAL_NAME,
    Manifest,
    decode_manifest,
    encode_manifest,
)
from shardkit.format.publish_state import STAGED_NAME, STATE_NAME
from shardkit.shards.replacement import unfinished_swap
from shardkit.shards.tars import sources_of
from shardkit.storage.local import LocalStore
from shardkit.storage.opening import StorageOptions, Url, open_object, open_store
from shardkit.storage.store import Store
from shardkit.transfer.publish.folder_lock import LOCK_NAME

_FIRST_SHARDS = ("shard-000000.tar.zst", "shard-000000.tar")


@dataclass(frozen=True, slots=True)
class SourceFile:
    path: Path
    name: str
    """Its name in the store."""
    size: int
    sha256: str | None = None
    """What a manifest says, if it is a shard."""


@dataclass(frozen=True, slots=True)
class SourceDataset:
    folder: Path
    prefix: str
    """Its place in the store: empty, or ending in a slash."""
    manifest: Manifest
    manifest_bytes: bytes
    """As the copy gets it, which has its own copies of indexed tars."""
    paths: Mapping[str, Path]

    @classmethod
    def of(cls, folder: Path, prefix: str, data: bytes) -> Self:
        manifest, paths = decode_manifest(data), {}
        for name, (store, there) in sources_of(LocalStore(folder), manifest, None).items():
            if not isinstance(store, LocalStore):
                raise InputError(
                    f"its tars lie in {store.url}, and `upload` sends local files. Use "
                    "`shardkit copy`."
                )
            paths[name] = store.folder / there
        if any(entry.tar for entry in manifest.shards):
            data = encode_manifest(manifest := manifest.standalone())
        return cls(folder, prefix, manifest, data, paths)

    def shards(self) -> list[SourceFile]:
        """Return every file of the dataset but its manifest."""
        return [
            SourceFile(self.paths[file.name], self.prefix + file.name, file.bytes, file.sha256)
            for file in self.manifest.files
        ]


@dataclass(frozen=True, slots=True)
class Inventory:
    """A file, a dataset, or a folder that may have datasets somewhere in it."""

    path: Path
    is_folder: bool
    datasets: Sequence[SourceDataset]
    plain_files: Sequence[SourceFile]

    def files(self) -> list[SourceFile]:
        """Return everything but the manifests."""
        return [*(s for dataset in self.datasets for s in dataset.shards()), *self.plain_files]


def locate(path: Url, url: Url, storage_options: StorageOptions) -> tuple[Inventory, Store]:
    """Pair PATH with its store. As with `cp`, a file goes into a URL that is a folder."""
    store = open_store(url, storage_options)
    source = _scan(_local_path(path))
    if source.is_folder or _is_spelled_as_folder(os.fspath(url)):
        return source, store
    parent, name = open_object(url, storage_options)
    # In a bucket, a name can be both an object and a prefix. Then it means the object.
    if store.is_folder("") and not parent.stat(name):
        return source, store
    return replace(source, plain_files=[replace(source.plain_files[0], name=name)]), parent


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        dangling = " It is a link to nothing." if path.is_symlink() else ""
        raise InputError(f"{path} does not exist.{dangling}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def _local_path(path: Url) -> Path:
    store = open_store(path)
    if not isinstance(store, LocalStore):
        raise UsageError(f"PATH is {store.url}, expected a file or folder on this machine.")
    return store.folder


def _is_spelled_as_folder(url: str) -> bool:
    _, has_scheme, rest = url.partition("://")
    return url.endswith("/") or bool(has_scheme and "/" not in rest)


def _scan(path: Path) -> Inventory:
    with reading(path):
        status = path.stat()
    if stat.S_ISREG(status.st_mode):
        if path.name == MANIFEST_NAME and _dataset_in(path.parent, ""):
            raise InputError(f"{path} is no use without its shards. Give its folder instead.")
        return Inventory(path, False, [], [SourceFile(path, path.name, status.st_size)])
    if not stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is a pipe or a device, expected a file or a folder.")
    if dataset := _dataset_in(path, ""):
        return Inventory(path, True, [dataset], [])
    source = _scan_folder(path)
    if not (source.plain_files or source.datasets):
        raise InputError(f"{path} holds no file.")
    return source


def _scan_folder(path: Path) -> Inventory:
    files = list(_walk(path, "", frozenset()))
    folders = {
        file.name.removesuffix(file.path.name): file.path.parent
        for file in files
        if posixpath.basename(file.name) in (MANIFEST_NAME, PACK_JOURNAL_NAME)
    }
    datasets = [found for prefix, at in folders.items() if (found := _dataset_in(at, prefix))]
    claimed = {dataset.prefix + MANIFEST_NAME for dataset in datasets}
    claimed.update(shard.name for dataset in datasets for shard in dataset.shards())
    plain = [
        file for file in files if file.name not in claimed and not _is_a_writers(file.path.name)
    ]
    return Inventory(path, True, datasets, plain)


def _is_a_writers(name: str) -> bool:
    """Whether a file belongs to a writer of its own folder, and would mislead one elsewhere."""
    return name in (STATE_NAME, LOCK_NAME) or bool(STAGED_NAME.fullmatch(name))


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


def _dataset_in(folder: Path, prefix: str) -> SourceDataset | None:
    path = folder / MANIFEST_NAME
    with reading(path):
        if not path.is_file():
            if (folder / PACK_JOURNAL_NAME).exists():
                raise InputError(
                    f"{folder} holds an unfinished pack. Run that command again first."
                )
            return None
        if swap := unfinished_swap(LocalStore(folder)):
            raise InputError(swap)
        data = LocalStore(folder).read(MANIFEST_NAME, MAX_MANIFEST_BYTES + 1)
        has_shards = any((folder / name).exists() for name in _FIRST_SHARDS)
    try:
        return SourceDataset.of(folder, prefix, data)
    except CorruptDataError as error:
        # Other programs use the name too, and theirs are plain files.
        if b'"footer_checksum"' in data or (
            has_shards and not data.rstrip().endswith((b"}", b"]"))
        ):
            raise CorruptDataError(
                f"{path} cannot be read: {error}. Restore it from a copy, or pack again."
            ) from None
        return None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
