"""A temporary copy of data that cannot be read in the order in which it is needed."""

import os
import tempfile
import weakref
from typing import Any

from shardkit.errors import StorageError


class ScratchFile:
    """A file without a name, so that not even a kill leaves it behind."""

    def __init__(self, url: str) -> None:
        self._url = url
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.descriptor = file.fileno()
        self.close = weakref.finalize(self, file.close)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        done = 0
        while count := os.preadv(self.descriptor, [buffer[done:]], offset + done):
            done += count
        return done

    def write(self, data: Any, offset: int) -> int:
        view, done = memoryview(data).cast("B"), 0
        try:
            while done < len(view):
                done += os.pwrite(self.descriptor, view[done:], offset + done)
        except OSError as error:
            raise StorageError(
                f"{tempfile.gettempdir()} cannot hold an uncompressed copy of {self._url}: "
                f"{error.strerror}. Set TMPDIR to a folder with more room."
            ) from None
        return done
