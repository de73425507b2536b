"""How much memory there is, and reusing it.

Fresh pages cost a fault each, which halves the speed of moving blocks.
"""

import mmap
import os
import threading
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.cgroups import memory_limit

_LARGEST_KEPT_BUFFER = 8 * 2**20
_POOLED_BYTES = range(2**16, 2**20 + 1)
# Those of a default window, which are freed at once and wanted again at once.
_free_buffers = deque[mmap.mmap](maxlen=64)


def usable_memory() -> int:
    """Return the machine's memory in bytes, or a container's limit if that is lower."""
    return int(min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), memory_limit()))


class ThreadBuffer(threading.local):
    """Scratch memory for each thread, valid until that thread asks again."""

    def __init__(self) -> None:
        self._kept = memoryview(b"")

    def get(self, size: int) -> memoryview:
        if size > _LARGEST_KEPT_BUFFER:
            return np.empty(size, np.uint8).data
        if len(self._kept) <= size:
            # Not from malloc, where it would hold the thread's freed samples in place for good.
            self._kept = memoryview(mmap.mmap(-1, size + size // 8 + 1, mmap.MAP_PRIVATE))
        return self._kept[:size]


class PooledBuffer:
    """Memory that is used again once this object has gone. A slice of `data` is a `bytes`."""

    __slots__ = ("data",)

    def __init__(self, content: NDArray[Any], items: NDArray[np.int64]) -> None:
        """Hold these items of `content`, one after another."""
        self.data: bytes | mmap.mmap = b""
        if len(items) * content.itemsize not in _POOLED_BYTES:
            self.data = content.take(items).tobytes()
            return
        try:
            self.data = _free_buffers.pop()
        except IndexError:
            self.data = mmap.mmap(-1, _POOLED_BYTES[-1], mmap.MAP_PRIVATE)
        content.take(items, out=np.frombuffer(self.data, content.dtype, len(items)), mode="clip")

    def __del__(self, free: deque[mmap.mmap] = _free_buffers) -> None:
        if not isinstance(self.data, bytes):
            free.append(self.data)


def keep_freed_memory(size: int) -> None:
    """Make glibc keep up to twice `size`, at most 64 MiB, rather than return it to the kernel.

    It takes the largest allocation that it has seen freed as a sign of what will be wanted again.
    It keeps that much for each thread, so a reader, which has many, must not ask for this.
    """
    np.empty(min(size, 31 * 2**20), np.uint8)
