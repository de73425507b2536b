"""One process's SSH sessions, each lent to one thread at a time."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import paramiko

from shardkit.errors import StorageError
from shardkit.storage.retry import TransientError
from shardkit.storage.sftp.login import SshLogin
from shardkit.storage.store import MissingObjectError

Result = TypeVar("Result")
_Session = tuple[paramiko.SSHClient, paramiko.SFTPClient]

# OpenSSH starts to drop connections when ten are logging in at once.
_MOST_LOGINS = 4


class SftpSessionPool:
    def __init__(self, login: SshLogin, timeout: float) -> None:
        self._login = login
        self._timeout = timeout
        self._idle: list[_Session] = []
        self._logging_in = threading.Semaphore(_MOST_LOGINS)
        weakref.finalize(self, _close_all, self._idle, os.getpid())

    def run(self, what: str, request: Callable[[paramiko.SFTPClient], Result]) -> Result:
        client, sftp = session = self._borrow()
        try:
            result = request(sftp)
        except FileNotFoundError:
            self._idle.append(session)
            raise MissingObjectError(f"{what} does not exist.") from None
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
            failure = self._translate_error(error, what, sftp)
            client.close()
            raise failure from None
        except BaseException:
            client.close()  # Replies may still be on their way.
            raise
        self._idle.append(session)
        return result

    def _borrow(self) -> _Session:
        with suppress(IndexError):
            return self._idle.pop()
        with self._logging_in:
            with suppress(IndexError):
                return self._idle.pop()
            return self._login.connect(self._timeout)

    def _translate_error(self, error: Exception, what: str, sftp: Any) -> Exception:
        channel = sftp.get_channel()
        is_open = not channel.closed and channel.get_transport().is_active()
        if is_open and isinstance(error, PermissionError):
            return StorageError(f"{what}: permission denied. Check the path and its owner.")
        if is_open and type(error) is OSError and error.errno is None:
            return StorageError(
                f"{what}: the server answered {str(error)!r}. Check that its disk has room, and "
                "that no file or folder is in the way."
            )
        _close_all(self._idle, os.getpid())  # They used the same link.
        broke = "timed out" if isinstance(error, TimeoutError) else "broke"
        return TransientError(f"the connection to {self._login.host} {broke}")


def _close_all(idle: list[_Session], owner: int) -> None:
    with suppress(IndexError):
        while os.getpid() == owner:
            idle.pop()[0].close()
