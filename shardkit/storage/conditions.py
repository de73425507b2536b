"""Conditions under which a store may change an object."""

from collections.abc import Callable
from dataclasses import dataclass

from shardkit.errors import StorageError


class ConditionFailedError(StorageError):
    """The object was not in the state that a conditional write asked for."""


@dataclass(frozen=True, slots=True)
class Versioned:
    """An object's content, with what the same reply said about it."""

    data: bytes
    version: str | None = None
    age_seconds: float = 0
    """How long ago it was written at least, by the store's own clock."""


@dataclass(frozen=True, slots=True)
class Condition:
    """Object stores are sent `absent` and `version`, and S3 an expiry. Some ignore them."""

    absent: bool = False
    """The name must be free."""
    version: str | None = None
    """The object must still have this version."""
    seconds_left: Callable[[], float] | None = None
    """Called before each try. It raises to stop the request, or says when the request expires."""

    def check(self) -> float | None:
        return self.seconds_left() if self.seconds_left else None


UNCONDITIONAL = Condition()
