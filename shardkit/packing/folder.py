"""Shard files: written under a hidden name, and put in place only when they are whole."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from shardkit.errors import StorageError
from shardkit.format.manifest import ShardEntry
from shardkit.format.publish_state import NewFile
from shardkit.storage.local import start_flushing, sync_folder
from shardkit.storage.store import Store
from shardkit.transfer.publish.fence import Fence
from shardkit.transfer.sender import send_shard
from shardkit.transfer.source_file import SourceFile
from shardkit.units import MiB

_FLUSH_BYTES = 16 * MiB


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Explain a failure of the disk."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. Mend that, and run this again."
        ) from None


class PartialShard:
    def __init__(self, folder: Path | None, name: str, durable: bool) -> None:
        """With no `folder`, what is written is dropped."""
        self.name = name
        self._durable = durable
        self._size = self._flushing = 0
        self._descriptor: int | None = None
        self.path = Path(folder or "", f".{name}.{secrets.token_hex(4)}.partial")
        if folder:
            with writing(folder / name):
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with writing(self.path.with_name(self.name)):
            while rest and self._descriptor is not None:
                rest = rest[os.write(self._descriptor, rest) :]
        self._size += len(data)
        is_due = self._durable and self._size - self._flushing >= _FLUSH_BYTES
        if is_due and self._descriptor is not None:
            start_flushing(self._descriptor, self._flushing)
            self._flushing = self._size

    def sync(self) -> None:
        if self._descriptor is not None:
            with writing(self.path.with_name(self.name)):
                os.fsync(self._descriptor)

    def discard(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)
            with suppress(OSError):
                self.path.unlink()


@dataclass(frozen=True, slots=True)
class ShardPlacer:
    """Puts finished shards into a store."""

    store: Store
    fence: Fence
    staged: bool
    """Whether they replace a dataset, and so wait under other names."""

    def new_file(self, entry: ShardEntry) -> NewFile:
        return NewFile(entry.name, entry.bytes, entry.sha256, self.staged)

    def stored(self, entry: ShardEntry) -> ShardEntry:
        """Return the entry by which a shard is read before it is published."""
        return replace(entry, name=self.new_file(entry).stored_name)

    def place(self, file: PartialShard, entry: ShardEntry) -> None:
        """Return once the shard would survive a power cut."""
        name = self.stored(entry).name
        if self.store.remote:
            send_shard(
                self.store, SourceFile(file.path, name, entry.bytes, entry.sha256), self.fence
            )
            return
        file.sync()
        self.fence.seconds_left()
        with writing(file.path.with_name(name)):
            file.path.replace(file.path.with_name(name))
        sync_folder(file.path.parent)


class ShardFolder:
    """Where one run of shards goes."""

    def __init__(self, placer: ShardPlacer, scratch: Path, names: Iterator[str]) -> None:
        """Shards grow in `scratch`, which on a disk is the dataset's own folder."""
        self._placer = placer
        self._scratch = scratch
        self._names = names

    def begin(self) -> PartialShard:
        return PartialShard(self._scratch, next(self._names), durable=not self._placer.store.remote)

    def settle(self, file: PartialShard, entry: ShardEntry) -> None:
        self._placer.place(file, entry)


class NullFolder(ShardFolder):
    """Keeps no shard, for a pack that only wants their digests."""

    def __init__(self) -> None:
        pass

    def begin(self) -> PartialShard:
        return PartialShard(None, "shard", durable=False)

    def settle(self, file: PartialShard, entry: ShardEntry) -> None:
        pass
