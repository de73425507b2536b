"""One writer at a time in a local folder, by a lock that ends with its process."""

import errno
import fcntl
import os
import threading
from contextlib import suppress
from pathlib import Path

LOCK_NAME = ".pack-lock"

# A POSIX lock does not pass to forked workers, which may outlive us. Nor does it keep this
# process's own threads apart, so those are tracked here.
_held: set[tuple[int, Path]] = set()
_guard = threading.Lock()


class FolderLock:
    """Making one makes the folder. It raises `BlockingIOError` if somebody holds the lock."""

    def __init__(self, folder: Path) -> None:
        self._made = [path for path in (folder, *folder.parents) if not path.exists()]
        self._path = folder.resolve() / LOCK_NAME
        self._holder = (os.getpid(), self._path)
        with _guard:
            if self._holder in _held:
                raise BlockingIOError
            self._descriptor, self.is_enforced = _lock(self._path)
            """False on a file system that has no locks."""
            _held.add(self._holder)

    def read_note(self) -> bytes:
        """Return what the last holder wrote, if it was killed or kept its note."""
        return os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)

    def write_note(self, note: bytes) -> None:
        with suppress(OSError):
            os.ftruncate(self._descriptor, os.pwrite(self._descriptor, note, 0))

    def release(self, *, keep_note: bool) -> None:
        """Also remove the folders that were made for the lock, if they are still empty."""
        with suppress(OSError):
            if not keep_note:
                self._path.unlink()
        os.close(self._descriptor)
        _held.discard(self._holder)
        with suppress(OSError):
            for folder in self._made:
                folder.rmdir()


def _lock(path: Path) -> tuple[int, bool]:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor, is_enforced = os.open(path, os.O_RDWR | os.O_CREAT, 0o666), True
        except FileNotFoundError:
            if path.parent.exists():
                raise
            continue  # The last holder has just removed its empty folder.
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                os.close(descriptor)
                raise BlockingIOError from None
            is_enforced = False
        # The last holder may have removed the file between our opening and locking it.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor, is_enforced
        os.close(descriptor)
