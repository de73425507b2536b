"""The values that were used last, up to so many bytes, for any thread."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from shardkit.storage.per_process import PerProcess

Value = TypeVar("Value")


@dataclass(slots=True)
class _Kept:
    values: OrderedDict[Hashable, tuple[Any, int]] = field(default_factory=OrderedDict)
    size: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class LruCache(Generic[Value]):
    """A fork or a pickle starts empty, since another thread may have been changing the original."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._kept = PerProcess(_Kept)

    def get(self, key: Hashable, load: Callable[[], tuple[Value, int]]) -> Value:
        """Return the key's value. `load` makes it and says its size. The newest always stays."""
        kept = self._kept.get()
        with kept.lock:
            if key in kept.values:
                kept.values.move_to_end(key)
                value: Value = kept.values[key][0]
                return value
        value, size = load()
        with kept.lock:
            kept.size += size - kept.values.pop(key, (None, 0))[1]
            kept.values[key] = value, size
            while kept.size > self._most_bytes and len(kept.values) > 1:
                kept.size -= kept.values.popitem(last=False)[1][1]
        return value
