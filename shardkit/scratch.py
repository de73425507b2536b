"""A temporary copy of data that cannot be read in the order in which it is needed."""

import os
import tempfile
from typing import Any, Self

from shardkit.errors import StorageError


class ScratchFile:
    """A file without a name, so that not even a kill leaves it behind."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.descriptor = self._file.fileno()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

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
