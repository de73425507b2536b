"""Descriptors that a process's readers share, each open for as long as anybody refers to it."""

import os
import resource
import weakref

_MOST_OPEN = 1024


class OpenFile:
    """Read with `pread` and never mapped: a mapped file that is cut short kills the process."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._close = os.close  # Modules may be gone when the interpreter ends.

    def __del__(self) -> None:
        self._close(self.descriptor)


_by_inode = weakref.WeakValueDictionary[tuple[int, int], OpenFile]()


def open_shared(path: str | os.PathLike[str]) -> OpenFile | None:
    """Return None if the file cannot be opened, or if that would leave too few descriptors."""
    try:
        status = os.stat(path)
        if file := _by_inode.get((status.st_dev, status.st_ino)):
            return file
        if len(_by_inode) >= min(_MOST_OPEN, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4):
            return None
        file = OpenFile(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return None
    _by_inode[status.st_dev, status.st_ino] = file
    return file
