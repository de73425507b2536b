"""A folder on this machine."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISREG

from shardkit.errors import StorageError
from shardkit.storage.store import Chunks, FileStore, MissingObjectError, ObjectInfo
from shardkit.units import MiB

_FLUSH_BYTES = 8 * MiB


class LocalStore(FileStore):
    remote = False

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.url = str(self.folder)

    def stat(self, name: str) -> ObjectInfo | None:
        with self._translating_errors(name):
            path = self.folder / name
            if not path.is_file():
                return None
            status = path.stat()
            return ObjectInfo(name, status.st_size, version=str(status.st_mtime_ns))

    def list(self) -> Iterator[ObjectInfo]:
        for path in sorted(self.folder.rglob("*")):
            if found := self.stat(path.relative_to(self.folder).as_posix()):
                yield found

    def read_into(self, name: str, offset: int, buffer: memoryview) -> int:
        # Not mapped: a mapped file that someone cuts short kills the process.
        with self._translating_errors(name):
            file, filled = self._open(name), 0
            try:
                while count := os.preadv(file, [buffer[filled:]], offset + filled):
                    filled += count
                    if filled == len(buffer):
                        break
            finally:
                os.close(file)
            return filled

    def read(self, name: str, limit: int) -> bytes:
        with self._translating_errors(name), open(self._open(name), "rb") as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size))

    def write_from(self, name: str, start: int, chunks: Chunks) -> None:
        path = self.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "r+b" if start else "wb") as file:
                file.truncate(file.seek(start))
                flushed = start
                for chunk in chunks(start):
                    file.write(chunk)
                    if file.tell() - flushed >= _FLUSH_BYTES:
                        start_flushing(file.fileno(), flushed)
                        flushed = file.tell()
                file.flush()
                os.fsync(file.fileno())
        except (FileExistsError, NotADirectoryError):
            raise StorageError(f"{path.parent} cannot be a folder: a file is in the way.") from None
        except OSError as error:
            raise StorageError(f"Cannot write in {path.parent}: {error.strerror}.") from error

    def rename(self, name: str, new_name: str) -> None:
        with self._translating_errors(new_name):
            path = (self.folder / name).replace(self.folder / new_name)
        sync_folder(path.parent)

    def names_in(self, folder: str) -> Iterable[str]:
        with self._translating_errors(folder):
            return os.listdir(self.folder / folder) if self.is_folder(folder) else []

    def is_folder(self, name: str) -> bool:
        with self._translating_errors(name):
            return (self.folder / name).is_dir()

    def delete(self, name: str) -> None:
        with self._translating_errors(name):
            (self.folder / name).unlink(missing_ok=True)

    def _open(self, name: str) -> int:
        """Open a regular file. A pipe or a device under its name could make a read wait forever."""
        path = f"{self.url}/{name}"
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        if not S_ISREG(os.fstat(file).st_mode):
            os.close(file)
            raise MissingObjectError(f"{path} is not a regular file.")
        return file

    @contextmanager
    def _translating_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            raise MissingObjectError(f"{self.url}/{name} does not exist.") from None
        except OSError as error:
            raise StorageError(f"{self.url}/{name}: {error.strerror}.") from error


def start_flushing(descriptor: int, offset: int) -> None:
    """On Linux, start the write-back from `offset` on, so that the disk works while we do."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, offset, 0, os.POSIX_FADV_DONTNEED)


def sync_folder(path: Path) -> None:
    """Keep a power cut from losing a rename in this folder, and keeping a later one."""
    with suppress(OSError):  # Some file systems cannot do this, and then need not.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
