"""What a piece of code refers to, and whether that is the user's own or a library's."""

import dis
import os
import sys
import sysconfig
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec, resolve_name
from types import CodeType, ModuleType

_STANDARD_LIBRARY = os.path.realpath(sysconfig.get_path("stdlib")) + os.sep
_INSTALLED = {"site-packages", "dist-packages"}


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_library(module: object) -> bool:
    """Whether a module was installed rather than written for this job. It need not be loaded."""
    package = package_of(module)
    if package == "shardkit" or package in sys.builtin_module_names:
        return True
    if package in ("__main__", "__mp_main__"):
        return False
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return False
    if spec is None:
        return False
    if spec.origin == "frozen":
        return True
    path = os.path.realpath(spec.origin or next(iter(spec.submodule_search_locations or ""), "/"))
    return path.startswith(_STANDARD_LIBRARY) or not _INSTALLED.isdisjoint(path.split(os.sep))


def version_of(module: object) -> str:
    return str(getattr(sys.modules.get(package_of(module)), "__version__", ""))


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


def global_names(code: CodeType) -> list[str]:
    steps = (step for each in with_nested(code) for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def mentioned_names(code: CodeType) -> frozenset[str]:
    """Return every name that could be an attribute which the code reads."""
    words = (word for each in with_nested(code) for word in (*each.co_names, *each.co_consts))
    return frozenset(word for word in words if isinstance(word, str))


def imports(code: CodeType, package: str | None) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each module that the code imports as it runs, and the names that it takes from it."""
    for each in with_nested(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for level, taken, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (package or not level.argval):
                yield resolve_name("." * level.argval + step.argval, package), taken.argval or ()


def load(name: str, taken: tuple[str, ...]) -> ModuleType | None:
    """Import now what the code would import later, so that both see the same."""
    try:
        __import__(name, fromlist=taken)
        return import_module(name if taken else package_of(name))
    except ImportError:
        return None
