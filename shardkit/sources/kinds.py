"""The kinds of input, the options that each one takes, and how `auto` chooses."""

from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast

from shardkit.errors import UsageError
from shardkit.extras import require
from shardkit.progress import Progress
from shardkit.sources import hf
from shardkit.sources.classes import warn_of_no_classes
from shardkit.sources.earlier_packs import leave_out_datasets, refuse_revised
from shardkit.sources.finding import find_inputs
from shardkit.sources.image_check import with_image_check
from shardkit.sources.inputs import Inputs
from shardkit.sources.labels.paths import RECORD_SUFFIXES
from shardkit.sources.options import PackOptions, flag
from shardkit.sources.protocols import Request, Source
from shardkit.sources.uncommitted import leave_out_uncommitted
from shardkit.storage.store import Store

ITEMS = "items"
"""A Python sequence, which is known by its type rather than by --from."""

_FIELDS = ("key_field", "tag_field")
_OF_CLASSES = ("class_field", "classes", "like")
_OF_FILES = (*_FIELDS, *_OF_CLASSES, "suffix", "check", "labels", "delimiter", "encoding", "header")
_OWN_OPTIONS = {
    "files": _OF_FILES,
    "images": _OF_FILES,
    "tars": ("check",),
    "jsonl": (*_FIELDS, "encoding"),
    "table": (
        *_FIELDS,
        *("stack", "dtype", "categorical", "columns", "delimiter", "encoding", "header"),
        "like",
    ),
    "raster": ("patch", "stride", "tile", "labels", "variable", "axes", "drop_bands", "like"),
    "hf": (*_FIELDS, *_OF_CLASSES, "check"),
    ITEMS: (*_FIELDS, "fn"),
}

# Each kind's module in this package. `auto` asks them in this order, and `files` takes anything.
_MODULES = ("tars", "jsonl", "raster", "table", "hf", "images", "files")


class InputKind(Protocol):
    def recognise(self, inputs: Inputs, options: PackOptions) -> str | None: ...

    def open_source(self, request: Request) -> Source: ...


def _load(name: str) -> InputKind:
    return cast(InputKind, import_module(f"shardkit.sources.{name}"))


def check_from(options: PackOptions) -> None:
    """Refuse what is wrong whatever the inputs are."""
    if options.from_ not in ("auto", *_MODULES):
        known = ", ".join(name for name in _OWN_OPTIONS if name in _MODULES)
        raise UsageError(f"--from is {options.from_!r}, expected one of auto, {known}.")
    if options.from_ != "auto":
        check_options(options.from_, options)


def list_inputs(sources: Sequence[str], dest: Store, options: PackOptions) -> Inputs:
    """Return the files to pack. `--from files` takes zips, and a table's folder, as they are."""
    as_they_are = options.from_ == "files"
    inputs = find_inputs(sources, dest, options.storage_options, keep_zips=as_they_are)
    leave_out_datasets(inputs, options)
    if not as_they_are:
        refuse_revised(inputs)
        leave_out_uncommitted(inputs)
    return inputs


def choose_kind(inputs: Inputs, options: PackOptions, progress: Progress) -> str:
    if options.from_ != "auto":
        return options.from_
    reasons = ((name, _load(name).recognise(inputs, options)) for name in _MODULES)
    name, reason = next((name, reason) for name, reason in reasons if reason)
    if name == "raster" and any(path.lower().endswith(RECORD_SUFFIXES) for path in options.labels):
        raise UsageError(
            "This input is packed as raster, whose --labels are rasters too. For a label from each "
            "row of a file, pass --from images, or --from files for arrays."
        )
    check_options(name, options)
    if name == "table":
        hf.advise_for_table(inputs)
    progress.note(f"Packing as {name}: {reason}. Pass --from to choose otherwise.")
    return name


def open_source(kind: str, request: Request) -> Source:
    base = request.base
    # The kinds that take --classes know whether their samples get any, and warn themselves.
    may_have_classes = "classes" in _OWN_OPTIONS[kind]
    if base and base.classes and not may_have_classes and kind != base.source.get("kind"):
        warn_of_no_classes(kind)
    if not request.options.check:
        return _load(kind).open_source(request)
    require("torch", "PIL", purpose="--check")
    return with_image_check(_load(kind).open_source(request), request.options)


def check_options(kind: str, options: PackOptions) -> None:
    for option in options.changed():
        takers = [name for name, own in _OWN_OPTIONS.items() if option in own]
        if takers and kind not in takers:
            listed = " and ".join(filter(None, [", ".join(takers[:-1]), takers[-1]]))
            raise UsageError(
                f"{flag(option)} applies to {listed}, but this input is packed as "
                f"{kind}. Leave it out, or choose another kind with --from."
            )
