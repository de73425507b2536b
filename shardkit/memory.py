"""How much memory there is, and reusing it.

Fresh pages cost a fault each, which halves the speed of moving blocks.
"""

import mmap
import os
import threading

import numpy as np

from shardkit.cgroups import memory_limit

_LARGEST_KEPT_BUFFER = 8 * 2**20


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


def keep_freed_memory(size: int) -> None:
    """Make glibc keep up to twice `size`, at most 64 MiB, rather than return it to the kernel.

    It takes the largest allocation that it has seen freed as a sign of what will be wanted again.
    It keeps that much for each thread, so a reader, which has many, must not ask for this.
    """
    np.empty(min(size, 31 * 2**20), np.uint8)
