"""The kinds of input, the options that each one takes, and how `auto` chooses."""

from importlib import import_module
from typing import Protocol, cast

from shardkit.errors import UsageError
from shardkit.progress import Progress
from shardkit.sources.inputs import Inputs
from shardkit.sources.options import PackOptions, flag
from shardkit.sources.protocols import Request, Source

ITEMS = "items"
"""A Python sequence, which is known by its type rather than by --from."""

_FIELDS = ("key_field", "tag_field")
_OWN_OPTIONS = {
    "files": ("suffix",),
    "images": ("suffix", "like", "classes", "class_field", "check"),
    "tars": (),
    "jsonl": (*_FIELDS, "encoding"),
    "table": (
        *_FIELDS,
        *("stack", "dtype", "categorical", "columns", "delimiter", "encoding", "header"),
        "like",
    ),
    "raster": ("patch", "stride", "tile", "labels", "variable", "axes", "drop_bands", "like"),
    ITEMS: (*_FIELDS, "fn"),
}

# Each kind's module in this package. `auto` asks them in this order, and `files` takes anything.
_MODULES = {
    "tars": "tars",
    "jsonl": "jsonl",
    "raster": "raster",
    "table": "table",
    "images": "images",
    "files": "files",
}


class Kind(Protocol):
    def recognise(self, inputs: Inputs, options: PackOptions) -> str | None: ...

    def open_source(self, request: Request) -> Source: ...


def load_kind(name: str) -> Kind:
    return cast(Kind, import_module(f"shardkit.sources.{_MODULES[name]}"))


def check_from(options: PackOptions) -> None:
    """Refuse what is wrong whatever the inputs are."""
    if options.from_ not in ("auto", *_MODULES):
        known = ", ".join(name for name in _OWN_OPTIONS if name in _MODULES)
        raise UsageError(f"--from is {options.from_!r}, expected one of auto, {known}.")
    if options.from_ != "auto":
        check_options(options.from_, options)


def choose_kind(inputs: Inputs, options: PackOptions, progress: Progress) -> str:
    if options.from_ != "auto":
        return options.from_
    reasons = ((name, load_kind(name).recognise(inputs, options)) for name in _MODULES)
    name, reason = next((name, reason) for name, reason in reasons if reason)
    check_options(name, options)
    progress.note(f"Packing as {name}: {reason}. Pass --from to choose otherwise.")
    return name


def check_options(kind: str, options: PackOptions) -> None:
    for option in options.changed():
        takers = [name for name, own in _OWN_OPTIONS.items() if option in own]
        if takers and kind not in takers:
            raise UsageError(
                f"{flag(option)} applies to {' and '.join(takers)}, but this input is packed as "
                f"{kind}. Leave it out, or choose another kind with --from."
            )
