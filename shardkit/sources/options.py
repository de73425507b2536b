"""Every option of `pack`, checked once and carried as one value."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import partial
from typing import Any, Self

from shardkit.errors import UsageError
from shardkit.threads import usable_cores
from shardkit.units import MB, GiB, MiB, format_size, parse_size, whole_number

# With blocks this much smaller than a shard, whole blocks fill it to over 90%.
_BLOCKS_IN_SMALLEST_SHARD = 16
_MOST_DEFAULT_WORKERS = 16
_MODES = ("append", "overwrite", "join")


@dataclass(frozen=True, slots=True)
class PackOptions:
    """The types of all options are checked here. Each source checks what its own options mean."""

    from_: str = "auto"
    shard_size: int = 256 * MB
    block_size: int = MiB
    compression: str = "zstd"
    level: int = 3
    workers: int | None = None
    seed: int = 0
    shuffle: bool = True
    skip_bad: bool = False
    append: bool = False
    overwrite: bool = False
    scheduler: str | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    key_field: str | None = None
    tag_field: tuple[str, ...] = ()
    fn: Callable[[Any], Any] | None = None
    suffix: tuple[str, ...] = ()

    stack: tuple[str, ...] = ()
    """Each is `name=patterns`. In Python, a mapping gives the same."""
    dtype: tuple[str, ...] = ()
    """Each is `patterns=type`. In Python, a mapping gives the same."""
    categorical: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    delimiter: str | None = None
    encoding: str | None = None
    header: bool = True

    patch: int | None = None
    stride: int | None = None
    tile: int | None = None
    labels: tuple[str, ...] = ()
    variable: str | None = None
    axes: str | None = None
    drop_bands: tuple[str, ...] = ()

    like: str | None = None
    classes: str | tuple[str, ...] | None = None
    """A file of class names. In Python, the names themselves give the same."""
    class_field: str | None = None
    check: bool = False

    join: bool = False

    @classmethod
    def parse(cls, **given: Any) -> Self:
        """Return the options for keywords as users write them. None stands for the default."""
        values: dict[str, Any] = {}
        for keyword, value in given.items():
            name = _NEGATIONS.get(keyword, keyword)
            if name not in _PARSERS:
                close = get_close_matches(keyword, [*_PARSERS, *_NEGATIONS], n=1)
                hint = f" Did you mean `{close[0]}`?" if close else ""
                raise UsageError(f"pack has no option `{keyword}`.{hint}")
            if value is not None:
                parsed = _PARSERS[name](value, flag(name))
                values[name] = parsed if name == keyword else not parsed
        return cls(**values)

    def __post_init__(self) -> None:
        if len(modes := [flag(name) for name in _MODES if getattr(self, name)]) > 1:
            raise UsageError(f"{' and '.join(modes)} exclude each other. Give one of them.")
        if self.like and self.classes:
            raise UsageError("--like and --classes exclude each other. Give one of them.")
        if self.level > 22:
            raise UsageError(f"--level is {self.level}, expected 1 to 22.")
        if self.block_size > GiB:
            raise UsageError(f"--block-size is {format_size(self.block_size)}; the limit is 1GiB.")

    @property
    def block_bytes(self) -> int:
        """The most that a block holds uncompressed, unless it is one larger sample."""
        return max(1, min(self.block_size, self.shard_size // _BLOCKS_IN_SMALLEST_SHARD))

    @property
    def zstd_level(self) -> int | None:
        return self.level if self.compression == "zstd" else None

    @property
    def threads(self) -> int:
        if self.workers is None:
            return min(usable_cores(), _MOST_DEFAULT_WORKERS)
        return max(1, self.workers)

    def reserve_tags(self, names: Iterable[str], holds: str) -> None:
        """Refuse a --tag-field whose values would be replaced."""
        if taken := sorted(set(names).intersection(self.tag_field)):
            raise UsageError(
                f"--tag-field is {taken[0]!r}, but that tag holds {holds}. Leave it out: the "
                "value stays in the field `json`."
            )

    def changed(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        values = ((option, getattr(self, option.name)) for option in fields(self))
        return {option.name: value for option, value in values if value != option.default}


def flag(name: str) -> str:
    """Return an option's name as the command spells it."""
    if f"no_{name}" in _NEGATIONS:
        return f"--no-{name}"
    return name if name in ("fn", "storage_options") else "--" + name.strip("_").replace("_", "-")


def _of_type(kind: Any, expected: str, value: Any, option: str) -> Any:
    if not isinstance(value, kind):
        raise UsageError(f"{option} is {value!r}, expected {expected}.")
    return value


def _one_of(choices: tuple[str, ...], value: Any, option: str) -> Any:
    if value not in choices:
        raise UsageError(f"{option} is {value!r}, expected {' or '.join(choices)}.")
    return value


def _texts(value: Any, option: str) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        return tuple(f"{left}={','.join(_texts(right, option))}" for left, right in value.items())
    several = isinstance(value, Iterable) and not isinstance(value, str | type)
    items = value if several else [value]
    return tuple(item.__name__ if isinstance(item, type) else str(item) for item in items)


def _location(value: Any, option: str) -> Any:
    return os.fspath(_of_type(str | os.PathLike, "a path or a URL", value, option))


def _file_or_names(value: Any, option: str) -> Any:
    if isinstance(value, list | tuple):
        return _texts(value, option)
    return _location(value, option)


def _address(value: Any, option: str) -> Any:
    return _text(getattr(value, "scheduler_address", value), option)


_text = partial(_of_type, str, "text")
_switch = partial(_of_type, bool, "True or False")
_positive = partial(whole_number, least=1)

_NEGATIONS = {"no_shuffle": "shuffle", "no_header": "header"}
_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(["shard_size", "block_size"], parse_size),
    **dict.fromkeys(["level", "patch", "stride", "tile"], _positive),
    **dict.fromkeys(["shuffle", "skip_bad", *_MODES, "header", "check"], _switch),
    **dict.fromkeys(["from_", "delimiter", "encoding", "variable"], _text),
    **dict.fromkeys(["key_field", "class_field"], _text),
    **dict.fromkeys(["tag_field", "suffix", "labels", "drop_bands"], _texts),
    **dict.fromkeys(["stack", "dtype", "categorical", "columns"], _texts),
    "compression": partial(_one_of, ("zstd", "none")),
    "axes": partial(_one_of, ("hwc", "chw")),
    "workers": partial(whole_number, least=0),
    "seed": whole_number,
    "like": _location,
    "classes": _file_or_names,
    "scheduler": _address,
    "storage_options": partial(_of_type, Mapping, "a dict"),
    "fn": partial(_of_type, Callable, "a function"),
}
