"""State that must not cross from one process into another."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class PerProcess(Generic[Value]):
    """Holds one value for each process id, made on first use and left out of a pickle.

    A connection that parent and child both use hands each the other's replies, with no error.
    """

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        # A child keeps its parent's value unused: collecting it could close the parent's session.
        self._values: dict[int, Value] = {}
        self._locks: dict[int, threading.Lock] = {}

    def get(self) -> Value:
        process = os.getpid()
        if (value := self._values.get(process)) is None:
            with self._locks.setdefault(process, threading.Lock()):
                if (value := self._values.get(process)) is None:
                    value = self._values[process] = self._make()
        return value

    def replace(self, value: Value) -> None:
        self._values[os.getpid()] = value

    def discard(self) -> None:
        """Have the next `get` make a new value."""
        self._values.pop(os.getpid(), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._make,)
