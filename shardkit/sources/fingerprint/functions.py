"""A hash of what a function does, as far as can be seen, that is the same in every process.

It follows code, defaults, closures and the globals that the code names, through the user's own
modules and classes, and stops at libraries, of which it takes name and version. File names, line
numbers and addresses stay out. So do the contents of files and the environment's variables.
"""

import copyreg
import hashlib
import os
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from shardkit.sources.fingerprint import origins

_PLAIN = (type(None), type(...), bool, float, complex, str)
_WITHOUT_CONTENT = (type(threading.Lock()), type(threading.RLock()), threading.local)
_CODE_PARTS = (
    "co_code",
    "co_consts",
    "co_names",
    "co_varnames",
    "co_freevars",
    "co_argcount",
    "co_posonlyargcount",
    "co_kwonlyargcount",
    "co_exceptiontable",
)

Parts = Iterator[tuple[str, object]]
"""What a value is made of, each under a label that can tell the user where it is."""


class Digester:
    def __init__(self, fn: object) -> None:
        self.opaque: list[str] = []
        """Each value that could not be looked into, and where it is."""
        self._done: dict[int, tuple[object, bytes]] = {}
        self._open: dict[int, str] = {}
        # The package that holds the function is the user's own, even if it has been installed.
        inner = getattr(fn, "func", fn)
        own = origins.package_of(getattr(inner, "__module__", None))
        own = "" if own in sys.stdlib_module_names or own in ("numpy", "torch") else own
        self._is_library = cache(lambda m: origins.package_of(m) != own and origins.is_library(m))

    def digest(self, value: Any, label: str) -> bytes:
        if (plain := _plain(value)) is not None:
            return plain
        if id(value) in self._open:
            return b"cycle %d" % list(reversed(self._open)).index(id(value))
        if id(value) not in self._done:
            self._open[id(value)] = label
            try:
                self._done[id(value)] = value, self._combine(value)
            finally:
                del self._open[id(value)]
        return self._done[id(value)][1]

    def known_parts(self, value: Any) -> list[object] | None:
        """Return what stands for a value, or None to go by its pickle. A subclass may know more."""
        return _known_parts(value)

    def _combine(self, value: object) -> bytes:
        try:
            pieces = [
                b"%s=%s" % (label.encode(errors="replace"), self.digest(part, label))
                for label, part in self._parts(value)
            ]
        except Exception:  # Whatever an object's own pickling code raises.
            place = " -> ".join(list(filter(None, self._open.values()))[:6])
            self.opaque.append(f"the {type(value).__name__} in {place}")
            pieces = [b"opaque"]
        if isinstance(value, set | frozenset):
            pieces.sort()
        hashed = hashlib.sha256(type(value).__qualname__.encode())
        for piece in pieces:
            hashed.update(b"%d:%s" % (len(piece), piece))
        return hashed.digest()

    def _parts(self, value: Any) -> Parts:
        if type(value) in (list, tuple) or isinstance(value, set | frozenset):
            return (("", item) for item in value)
        if type(value) in (dict, MappingProxyType):
            return ((key if isinstance(key, str) else "", (key, value[key])) for key in value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value, None)
        known = self.known_parts(value)
        return _as_pickled(value) if known is None else (("", part) for part in known)

    def _function(self, fn: FunctionType) -> Parts:
        code, module = fn.__code__, fn.__globals__.get("__name__")
        yield "", code
        named: dict[str, object] = {}
        if library := self._is_library(module):
            yield "", (module, origins.version_of(module))
        else:
            space = fn.__globals__
            named = {name: space[name] for name in origins.global_names(code) if name in space}
            for name, taken in origins.imports(code, space.get("__package__")):
                if not self._is_library(name):
                    named[f"import {name}"] = origins.load(name, taken)
        if library and "<locals>" not in code.co_qualname:
            return
        # A library's closure may hold the user's function, as a decorator's does.
        for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
            with suppress(ValueError):
                named[name] = cell.cell_contents
        yield "its defaults", (fn.__defaults__, fn.__kwdefaults__)
        yield "its attributes", {k: v for k, v in vars(fn).items() if not _is_special(k)}
        mentioned = origins.mentioned_names(code)
        for name, value in named.items():
            yield from self._named(name, value, mentioned, ())

    def _named(
        self, name: str, value: object, mentioned: frozenset[str], within: tuple[object, ...]
    ) -> Parts:
        if not isinstance(value, ModuleType):
            yield name, value
        elif value not in within:
            for label, part in self._module(value, mentioned, within):
                yield f"{name}.{label}", part

    def _module(
        self, module: ModuleType, mentioned: frozenset[str] | None, within: tuple[object, ...] = ()
    ) -> Parts:
        """Of the user's own module, take what the code names, or all if there is no such code."""
        if self._is_library(module.__name__):
            yield "", (module.__name__, origins.version_of(module.__name__))
            return
        space = {name: value for name, value in vars(module).items() if not _is_special(name)}
        mentioned = frozenset(space) if mentioned is None else mentioned
        for name in sorted(mentioned.intersection(space)):
            yield from self._named(name, space[name], mentioned, (*within, module))

    def _class(self, kind: type) -> Parts:
        yield "", kind.__qualname__
        if not isinstance(kind.__module__, str) or kind.__module__.startswith("_cython"):
            return  # The type of a compiled function, which belongs to no module.
        if self._is_library(kind.__module__):
            yield "", (kind.__module__, origins.version_of(kind.__module__))
            return
        yield "", kind.__bases__
        for name, value in sorted(vars(kind).items()):
            is_method = isinstance(value, FunctionType | staticmethod | classmethod)
            # Since Python 3.14, a class's annotations are a function over its whole namespace.
            is_method &= not name.startswith("__annotate")
            # Python keeps its own books in the other special names, and adds to them as it runs.
            if is_method or not (_is_special(name) or name == "_abc_impl"):
                yield name, value


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _plain(value: Any) -> bytes | None:
    if type(value) is int:
        return b"int %x" % value
    if type(value) in (bytes, bytearray):
        return b"bytes " + hashlib.sha256(value).digest()
    return b"plain " + ascii(value).encode() if type(value) in _PLAIN else None


def _known_parts(value: Any) -> list[object] | None:
    """Return the parts of a value that does not pickle, or not the same in every process."""
    torch = sys.modules.get("torch")
    if isinstance(value, CodeType):
        return [getattr(value, part) for part in _CODE_PARTS]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if _is_ambient(value):
        return []
    if type(value) in (np.ndarray, np.memmap):
        return [str(value.dtype), value.shape, _elements(value)]
    if torch and isinstance(value, torch.device):
        return [value.type]  # Ranks differ in the number.
    if torch and isinstance(value, torch.Tensor):
        raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return [str(value.dtype), tuple(value.shape), _elements(raw)]
    if isinstance(value, staticmethod | classmethod) or _is_memoised(value):
        return [value.__wrapped__]
    return None


def _is_ambient(value: object) -> bool:
    """Whether a value belongs to the process, so that it counts no more for being imported."""
    generators: tuple[Any, ...] = (random.random, np.random.rand)
    shared = (os.environ, sys.stdout, sys.stderr, *(each.__self__ for each in generators))
    return isinstance(value, _WITHOUT_CONTENT) or any(value is each for each in shared)


def _is_unseeded(value: object) -> bool:
    seeds = value.bit_generator.seed_seq if isinstance(value, np.random.Generator) else None
    entropy = getattr(seeds, "entropy", None)
    return isinstance(entropy, int) and entropy.bit_length() > 96  # The system gives 128 bits.


def _is_memoised(value: object) -> bool:
    return hasattr(type(value), "cache_info") and hasattr(value, "__wrapped__")


def _elements(array: Any) -> object:
    if array.dtype.hasobject or array.dtype.names:
        return array.tolist()  # Their bytes hold addresses, or padding.
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()


def _as_pickled(value: Any) -> Parts:
    if _is_unseeded(value):
        raise TypeError("it differs in every process")
    reduce = copyreg.dispatch_table.get(type(value))
    recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    yield "", type(value)
    if isinstance(recipe, str):
        yield "", (recipe, getattr(value, "__module__", None))
        return
    for part in recipe:
        yield "", list(part) if isinstance(part, Iterator) and part is not value else part
