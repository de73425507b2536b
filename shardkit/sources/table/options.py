"""A table's options, and the patterns in them that name columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Self

from shardkit.errors import InputError, UsageError
from shardkit.format.manifest import Manifest
from shardkit.format.rows_schema import KEY, NULL, NUMERIC, Schema
from shardkit.sources.inputs import first_few
from shardkit.sources.options import PackOptions
from shardkit.sources.table.arrow_types import TEXT
from shardkit.sources.text import check_encoding

MAX_COLUMNS = 100_000
KEY_COLUMN = f"{KEY}~2"
"""What `distinct` makes of a column that is named like a sample's key."""

# Each thread holds a chunk in several forms, and beyond these, reading the file sets the pace.
_MOST_THREADS = 6
_TYPE_NAMES = {
    **{name: name for name in (*NUMERIC, TEXT)},
    "str": TEXT,
    "string": TEXT,
    "int": "int64",
    "float": "float64",
    "double": "float64",
}
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, slots=True)
class TableOptions:
    """A table's options. The dataset of --append or --like supplies those that are left out."""

    stacks: Mapping[str, Sequence[str]]
    types: Sequence[tuple[str, str]]
    """Patterns and a type. Of several that match, the last one counts."""
    categorical: Sequence[str]
    columns: Sequence[str]
    key: str | None
    tags: Sequence[str]
    delimiter: str | None
    encoding: str | None
    header: bool
    skip_bad: bool
    threads: int
    inherited: frozenset[str] | None
    """The columns of the dataset of --append or --like."""

    @classmethod
    def parse(
        cls, options: PackOptions, base: Manifest | None, like: Manifest | None = None
    ) -> Self:
        check_encoding(options.encoding)
        stacks: dict[str, list[str]] = {}
        for name, patterns in map(_stack, options.stack):
            stacks.setdefault(name, []).append(patterns)
        model = base or like
        old = model.source if model else {}
        fields = Schema.from_json(model.schema).fields if model else ()
        key = old.get("key_field") if base and options.key_field is None else options.key_field
        tags = options.tag_field or (base.tags if base else ())
        columns = frozenset(name for field in fields for name in field.columns)
        return cls(
            stacks=stacks or {field.name: field.stack for field in fields if field.stack},
            types=list(map(_dtype, options.dtype)),
            categorical=options.categorical or list(old.get("vocabularies", ())),
            columns=options.columns or old.get("columns", ()),
            key=KEY_COLUMN if key == KEY else key,
            tags=tags,
            delimiter=None if options.delimiter is None else _delimiter(options.delimiter),
            encoding=options.encoding,
            header=options.header,
            skip_bad=options.skip_bad,
            threads=min(options.threads, _MOST_THREADS),
            inherited=columns if model else None,
        )

    def may_add(self, name: str) -> bool:
        """Whether a column that a file only implies may join those of the dataset."""
        return self.inherited is None or name in (*self.inherited, self.key, *self.tags)

    def wanted(self, names: Sequence[str]) -> list[str]:
        """Return the columns that must be read: those that are kept, the key and the tags."""
        if not self.columns:
            return list(names)
        stacked = [patterns for stack in self.stacks.values() for patterns in stack]
        chosen = {*matches([*self.columns, *stacked], names), self.key, *self.tags}
        return [name for name in names if name in chosen]


def distinct(names: Sequence[str]) -> list[str]:
    """Return the names, with `~2`, `~3` ... on those that repeat or that a sample needs itself."""
    taken, original = {KEY, NULL}, set(names)
    copies: dict[str, int] = {}
    result = []
    for name in names:
        free = name
        while free in taken or (free != name and free in original):
            copies[name] = copies.get(name, 1) + 1
            free = f"{name}~{copies[name]}"
        taken.add(free)
        result.append(free)
    return result


def matches(given: Iterable[str], names: Sequence[str], flag: str | None = None) -> list[str]:
    """Return the columns that patterns such as `a,f*` name, in file order.

    An exact name comes first, whatever it holds. With `flag`, each pattern must name something.
    """
    known, chosen = set(names), set()
    for patterns in given:
        for pattern in [patterns] if patterns in known else map(str.strip, patterns.split(",")):
            found = [pattern] if pattern in known else [n for n in names if fnmatchcase(n, pattern)]
            if flag and not found:
                raise no_such_column(flag, pattern, names)
            chosen.update(found)
    return [name for name in names if name in chosen]


def no_such_column(flag: str, pattern: str, names: Sequence[str]) -> InputError:
    close = get_close_matches(pattern, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(
        f"{flag} names {pattern!r}, which matches no column. "
        f"The columns are {first_few(map(repr, names), 12)}.{hint}"
    )


def _stack(text: str) -> tuple[str, str]:
    name, _, patterns = text.partition("=")
    if not (name and patterns) or name in (KEY, NULL):
        raise UsageError(f"--stack is {text!r}, expected a name and columns, such as 'x=f*'.")
    return name, patterns


def _dtype(text: str) -> tuple[str, str]:
    patterns, equals, name = text.rpartition("=")
    if not equals or name.strip() not in _TYPE_NAMES:
        raise UsageError(
            f"--dtype is {text!r}, expected columns and a type, such as 'f*=float32'. "
            f"The types are {', '.join(NUMERIC)} and {TEXT}."
        )
    return patterns, _TYPE_NAMES[name.strip()]


def _delimiter(text: str) -> str:
    delimiter = _DELIMITER_NAMES.get(text, text)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise UsageError(f"--delimiter is {text!r}, expected one ASCII character, or `tab`.")
    return delimiter
