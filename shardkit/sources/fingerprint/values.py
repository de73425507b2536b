"""Digests of Python items and functions, by which a later run knows that they have changed.

A digest may differ though nothing has changed, which only costs time.
"""

import os
import pickle
import stat
from contextlib import suppress
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from xxhash import xxh3_128, xxh3_128_digest

from shardkit.sources.fingerprint.functions import Digester

_LONGEST_PATH, _LONGEST_NAME = 4096, 255
_SCALARS = frozenset({bytes, str, int, float, bool, type(None)})
# A longer list inside an item is data, such as tokens, and is not searched for paths.
_MOST_SEARCHED = 256


class FunctionStamp(NamedTuple):
    digest: str
    files: dict[str, str]
    """The size and times of each file with content whose path the function holds."""


def stamp_function(fn: object) -> FunctionStamp:
    """Digest a function's code and what it refers to, as far as that can be looked into."""
    digester = _WatchingDigester(fn)
    return FunctionStamp(digester.digest(fn, "fn").hex(), digester.files)


def stamp_value(value: object) -> bytes:
    """Digest data and the files that it names. What cannot be pickled never gets the same again."""
    files: dict[str, str] = {}
    parts = value.values() if type(value) is dict else [value]
    try:
        if _SCALARS.issuperset(map(type, parts)):  # Most items, in a quarter of the time.
            digest = xxh3_128_digest(pickle.dumps(value, protocol=5))
            for part in parts:
                if type(part) is str:
                    _watch(part, files)
        else:
            pickler = _HashingPickler()
            pickler.dump(value)
            digest = pickler.hash.digest()
            _search(value, files)
    except Exception:
        return os.urandom(16)
    return digest + ascii(files).encode() if files else digest


class _WatchingDigester(Digester):
    def __init__(self, fn: object) -> None:
        super().__init__(fn)
        self.files: dict[str, str] = {}

    def digest(self, value: Any, label: str) -> bytes:
        _watch(value, self.files)
        opaque = len(self.opaque)
        digest = super().digest(value, label)
        if len(self.opaque) > opaque:  # An open file, HDF5's for one, still knows its path.
            with suppress(Exception):
                _watch(getattr(value, "filename", None) or value.name, self.files)
        return digest


class _HashingPickler(pickle.Pickler):
    def __init__(self) -> None:
        self.hash = hashed = xxh3_128()

        def write(data: Any) -> None:
            hashed.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

        super().__init__(SimpleNamespace(write=write), protocol=5)

    def reducer_override(self, value: Any) -> Any:
        # A tensor's own pickle holds an address, and all of the storage that it is a view of.
        is_tensor = type(value).__module__.startswith("torch") and hasattr(value, "detach")
        if is_tensor or (isinstance(value, FunctionType) and "<" in value.__qualname__):
            return bytes, (Digester(value).digest(value, ""),)
        return NotImplemented


def _search(value: object, files: dict[str, str], depth: int = 3) -> None:
    _watch(value, files)
    parts = getattr(value, "__dict__", value)
    if depth and isinstance(parts, dict | list | tuple) and len(parts) <= _MOST_SEARCHED:
        for part in parts.values() if isinstance(parts, dict) else parts:
            _search(part, files, depth - 1)


def _watch(path: Any, files: dict[str, str]) -> None:
    if _may_be_path(path) if isinstance(path, str) else isinstance(path, os.PathLike):
        with suppress(OSError, ValueError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and status.st_size:
                times = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                files[os.fsdecode(path)] = times


def _may_be_path(text: str) -> bool:
    if "/" in text:
        return len(text) < _LONGEST_PATH and "\n" not in text
    return len(text) <= _LONGEST_NAME and "." in text and "\n" not in text
