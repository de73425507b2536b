"""What Google's and Azure's object stores have in common."""

import hashlib
import posixpath
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from shardkit.errors import StorageError
from shardkit.storage.conditions import UNCONDITIONAL, Condition
from shardkit.storage.fsspec_stores.generic import FsspecStore
from shardkit.storage.store import Chunks, MissingObjectError, ObjectInfo, ObjectStore
from shardkit.units import MiB

PART_BYTES = 8 * MiB
_PARTS_OF_ONE_SIZE = 10_000  # Then it doubles, since Azure takes 50,000 parts in all.


class UploadPart(NamedTuple):
    offset: int
    data: bytes
    is_last: bool


class CloudStore(FsspecStore, ObjectStore):
    """An object is sent in parts, one after another, and the server checks them."""

    def list(self) -> Iterator[ObjectInfo]:
        # A name that ends in a slash is a console's marker for an empty folder.
        entries = self._entries("", nested=True)
        return (found for found in entries if posixpath.basename(found.name))

    def names_in(self, folder: str) -> Iterable[str]:
        prefix = _as_prefix(folder)
        names = (found.name.removeprefix(prefix) for found in self._entries(prefix, nested=False))
        return [name.rstrip("/") for name in names if name]

    def is_folder(self, name: str) -> bool:
        return next(self._entries(_as_prefix(name), nested=True), None) is not None

    def write(self, name: str, data: bytes) -> None:
        self.write_if(name, data, UNCONDITIONAL)

    def write_if(self, name: str, data: bytes, condition: Condition) -> str:
        sha256 = hashlib.sha256(data).hexdigest()
        return self.write_object(name, lambda at: [data[at:]], sha256, condition)

    def write_from(self, name: str, start: int, chunks: Chunks) -> None:
        self.write_object(name, chunks, None, UNCONDITIONAL)

    def write_object(
        self, name: str, chunks: Chunks, sha256: str | None, condition: Condition
    ) -> str:
        try:
            return self._until_undamaged(
                name, lambda: self._upload(name, _parts(chunks(0)), sha256, condition)
            )
        except MissingObjectError:
            raise StorageError(
                f"{self.url}: its bucket or container does not exist. Check the name, or create it."
            ) from None

    def delete(self, name: str) -> None:
        self.delete_if(name, UNCONDITIONAL)

    def delete_if(self, name: str, condition: Condition) -> None:
        with suppress(MissingObjectError):
            self._delete(name, condition)

    def _entries(self, prefix: str, *, nested: bool) -> Iterator[ObjectInfo]:
        token = None
        while True:
            try:
                page, token = self._list_page(prefix, nested, token)
            except MissingObjectError:
                return
            yield from page
            if not token:
                return

    @abstractmethod
    def _list_page(
        self, prefix: str, nested: bool, token: str | None
    ) -> tuple[Iterable[ObjectInfo], str | None]:
        """Return objects, and the next page's token. Unless `nested`, a folder is one entry."""

    @abstractmethod
    def _upload(
        self, name: str, parts: Iterator[UploadPart], sha256: str | None, condition: Condition
    ) -> str:
        """Write an object and return its version, or raise `DamagedWriteError`."""

    @abstractmethod
    def _delete(self, name: str, condition: Condition) -> None: ...


def _as_prefix(folder: str) -> str:
    return folder and folder.rstrip("/") + "/"


def _parts(chunks: Iterable[bytes | memoryview]) -> Iterator[UploadPart]:
    """Yield at least one part. Only that of an empty file is empty."""
    pending, offset, count = bytearray(), 0, 0
    for chunk in chunks:
        pending += chunk
        while len(pending) > (size := PART_BYTES << count // _PARTS_OF_ONE_SIZE):
            yield UploadPart(offset, bytes(memoryview(pending)[:size]), is_last=False)
            del pending[:size]
            offset, count = offset + size, count + 1
    yield UploadPart(offset, bytes(pending), is_last=True)
