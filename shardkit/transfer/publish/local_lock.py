"""This machine's lock on a location, and the note that its last writer left in it.

The note says what the store cannot. Losing it costs a wait, or in one narrow case a second append.
"""

import os
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shardkit.errors import ShardkitError, StorageError
from shardkit.format.publish_state import PublishState, decode_state, encode_state
from shardkit.transfer.publish.folder_lock import LOCK_NAME, FolderLock
from shardkit.transfer.publish.lease import busy
from shardkit.transfer.publish.location import Location
from shardkit.transfer.publish.state_file import state_at


class LocalLock:
    def __init__(self, location: Location) -> None:
        self._lock = lock = _lock_folder(location)
        self._guard = threading.Lock()
        self.excludes_all = bool(lock and lock.is_enforced and not location.store.remote)
        """Whether every writer of the location must take this very lock."""
        self.note = PublishState()
        """Its holder is a writer that has ended, with no request on its way that could do harm.

        Its receipts are of a writer that was killed after its last request.
        """
        if lock and lock.is_enforced:
            with suppress(OSError, ShardkitError):
                self.note = decode_state(lock.read_note())

    def change_note(self, **changes: Any) -> None:
        with self._guard:
            self.note = replace(self.note, **changes)
            if self._lock:
                self._lock.write_note(encode_state(self.note))

    def release(self, *, forget: bool) -> None:
        with self._guard:
            lock, self._lock = self._lock, None
        if lock:
            lock.release(keep_note=not forget and self.note != PublishState())


def is_at_rest(location: Location) -> bool:
    """Whether no writer is at work there, and none has left anything to finish."""
    return state_at(location).is_idle and not os.path.exists(location.folder / LOCK_NAME)


def _lock_folder(location: Location) -> FolderLock | None:
    """The lock of a remote location only saves waiting, so it is left out if it cannot be had."""
    try:
        return FolderLock(location.folder)
    except BlockingIOError:
        raise busy(location.url, state_at(location).holder) from None
    except OSError as error:
        if location.store.remote:
            return None
        if isinstance(error, FileExistsError | NotADirectoryError):
            raise StorageError(
                f"{location.url} cannot be a folder: a file is in the way."
            ) from None
        raise StorageError(f"Cannot write in {location.url}: {error.strerror}.") from None
