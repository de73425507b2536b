"""A file that is to be sent, on this machine or in a store."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardkit.errors import CorruptDataError, InputError
from shardkit.storage.local import LocalStore
from shardkit.storage.store import ObjectInfo, Store
from shardkit.units import KiB


@dataclass(frozen=True, slots=True)
class ObjectPath:
    store: Store
    name: str

    def __str__(self) -> str:
        return f"{self.store.url}/{self.name}".removesuffix("/")

    @property
    def parent(self) -> str:
        return posixpath.dirname(str(self))

    @staticmethod
    def of(path: "Path | ObjectPath") -> "ObjectPath":
        return ObjectPath(LocalStore(path.parent), path.name) if isinstance(path, Path) else path


@dataclass(frozen=True, slots=True)
class SourceFile:
    path: Path | ObjectPath
    name: str
    """Its name in the store that it is sent to."""
    size: int
    sha256: str | None = None
    """What a manifest says, if it is a shard."""
    compress: bool = False

    @property
    def most_stored_bytes(self) -> int:
        return most_compressed_bytes(self.size) if self.compress else self.size

    def stat(self) -> ObjectInfo | None:
        if isinstance(self.path, ObjectPath):
            return self.path.store.stat(self.path.name)
        if not os.path.lexists(self.path):
            return None
        with reading(self.path):
            status = self.path.stat()
        return ObjectInfo(self.path.name, status.st_size, version=stamp_of(status))

    def check_listed_size(self, found: ObjectInfo | None) -> None:
        if found is None:
            raise damaged_shard(self, "the manifest lists it, and it is missing")
        if found.size != self.size:
            raise damaged_shard(self, f"it has {found.size:,} bytes, expected {self.size:,}")


def path_in(store: Store, name: str) -> Path | ObjectPath:
    return store.folder / name if isinstance(store, LocalStore) else ObjectPath(store, name)


def most_compressed_bytes(size: int) -> int:
    return size + size // 128 + KiB


def stamp_of(status: os.stat_result) -> str:
    # A program can put the modification time back, but not the change time.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def damaged_shard(file: SourceFile, problem: str) -> CorruptDataError:
    return CorruptDataError(
        f"{file.path} is damaged: {problem}. Run `shardkit verify {file.path.parent}`, then "
        "restore it or pack again."
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        dangling = " It is a link to nothing." if path.is_symlink() else ""
        raise InputError(f"{path} does not exist.{dangling}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
