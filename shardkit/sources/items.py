"""`items`: any Python sequence, with a function that turns an item into samples."""

import json
import reprlib
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from shardkit.errors import CorruptDataError, InputError, StorageError, UsageError
from shardkit.format.manifest import Manifest
from shardkit.format.samples import Record
from shardkit.format.values import INTEGER_SUFFIXES, to_record
from shardkit.sources.fingerprint.values import stamp_function, stamp_value
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import PositionalSource

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


class Items(PositionalSource):
    unit = "items"
    in_processes = True

    def __init__(self, items: Any, options: PackOptions, base: Manifest | None) -> None:
        """A sample that has no key is numbered by its item's position, after those of `base`."""
        indexable = hasattr(items, "__len__") and hasattr(items, "__getitem__")
        if not indexable or isinstance(items, Mapping | bytes):
            raise UsageError(
                f"The source is a {type(items).__name__}, expected a path or a sequence. Make a "
                "list of it, or hand samples over one by one with shardkit.Writer."
            )
        if getattr(items, "_packs_only_with_fn", False) and not options.fn:
            raise UsageError(
                f"`pack` takes a {type(items).__name__} only with an `fn` that returns the fields "
                "to store."
            )
        self._count = len(items)
        self._items = getattr(items, "iloc", items)
        self._options = options
        self._first_key = base.written if base else 0
        self._last: tuple[int, Any] | None = None
        self.recipe, self.watched = stamp_function(options.fn)

    def __len__(self) -> int:
        return self._count

    def read(self, position: int, fetched: Any) -> Sequence[Record]:
        try:
            item = self._item(position)
            self._last = None
            return self._records(item, position)
        except Exception as error:
            self._blame(position, error)

    def name(self, position: int) -> str:
        with suppress(Exception):
            # Only these are safe to ask: it may be the lookup itself that kills a worker.
            if isinstance(self._items, list | tuple | range):
                return f"item {position} ({_brief.repr(self._items[position])})"
        return f"item {position}"

    def stamp(self, position: int) -> bytes:
        try:
            return stamp_value(self._item(position))
        except Exception:
            return b"unreadable"

    def _item(self, position: int) -> Any:
        """Look an item up once for `stamp` and `read`, since that may be where it is loaded."""
        last = self._last
        if last is None or last[0] != position:
            last = self._last = (position, self._items[position])
        return last[1]

    def _records(self, item: Any, position: int) -> list[Record]:
        fn, key = self._options.fn, self._default_key(item, position)
        made = fn(item) if fn else item
        if made is None:
            return []
        if type(made) is dict or not isinstance(made, list | tuple | Iterator):
            return [self._record(made, key)]
        return [self._record(each, key and f"{key}/{n}") for n, each in enumerate(made)]

    def _default_key(self, item: Any, position: int) -> str | None:
        """A join must be told which sample is meant: a number would match another by chance."""
        if self._options.join:
            return item.get("__key__") if isinstance(item, Mapping) else None
        return str(self._first_key + position)

    def _record(self, sample: Any, key: str | None) -> Record:
        options = self._options
        if (options.key_field or options.tag_field) and isinstance(sample, Mapping):
            tags = {name: _look_up(sample, name) for name in options.tag_field}
            sample = {**sample, "__tags__": {**(sample.get("__tags__") or {}), **tags}}
            if options.key_field:
                sample["__key__"] = _look_up(sample, options.key_field)
        return to_record(sample, key)

    def _blame(self, position: int, error: Exception) -> NoReturn:
        """Raise an error again as the item's fault, if it is."""
        if isinstance(error, CorruptDataError | StorageError):
            raise error  # --skip-bad must not hide this.
        ours = isinstance(error, InputError)
        reason = str(error) if ours else f"{type(error).__name__}: {error}"
        failure = InputError(f"{self.name(position)} failed: {reason.rstrip('.')}.")
        if not ours:  # A note, unlike a cause, survives the way back from a worker.
            failure.add_note("".join(traceback.format_exception(error)).rstrip())
        raise failure from None


def _look_up(sample: Mapping[str, Any], name: str) -> Any:
    if name in sample:
        return _decoded(name, sample[name])
    record = sample.get("json")
    if isinstance(record, str | bytes):
        record = json.loads(record)
    if not isinstance(record, Mapping) or name not in record:
        raise InputError(f"its sample has no `{name}`, as a field or as a key of its `json`.")
    return record[name]


def _decoded(name: str, value: Any) -> Any:
    """Return the number or the text in a field that is encoded already, as a dataset's are."""
    if isinstance(value, bytes):
        with suppress(ValueError):
            return int(value) if name.rpartition(".")[2] in INTEGER_SUFFIXES else value.decode()
    return value
