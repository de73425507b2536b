"""Class numbers: from --classes or --like, else from the dataset so far and the sorted names."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import InputError, warn
from shardkit.sources.finding import find_inputs
from shardkit.sources.inputs import InputFile, first_few
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import About, Request
from shardkit.sources.text import UTF8, check_encoding, declared_encoding
from shardkit.units import plural

CLASS_FIELD = "cls"

_MOST_INT64_DIGITS = 18
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,30}")
_HEADING = re.compile(
    r"#\W.*|.*:|((id|index)\W)?((class|label|category)[ _]?)?names?|classes|labels"
)
_JSON_START = re.compile(r'[\[{]\s*("|$)')
_BY_NUMBER = "classes_by_number"
"""In a manifest's `source`: its labels were numbers, and a list gave their names."""


@dataclass(frozen=True, slots=True)
class ClassList:
    names: Sequence[str] = ()
    numbers: Mapping[str, int] = field(default_factory=dict)
    """The class number for each label of the input."""
    by_number: bool = False
    """Whether the labels are positions in `names`, rather than names."""

    def about(self, notes: Sequence[str] = ()) -> About:
        if not self.names:
            return About(summary=notes)
        listed = f"{plural(len(self.names), 'class', 'classes')}: {first_few(self.names, 5)}"
        return About(self.names, {_BY_NUMBER: True} if self.by_number else {}, {}, [*notes, listed])


class ClassColumn:
    """A class name for each of millions of rows, in four bytes a row."""

    def __init__(self) -> None:
        self._codes = array("i")
        self._names: dict[str, int] = {}

    def extend(self, names: Iterable[str]) -> None:
        known = self._names
        self._codes.extend([known.setdefault(name, len(known)) for name in names])

    @property
    def names(self) -> Collection[str]:
        return self._names

    def rows_of(self, name: str) -> list[int]:
        return np.flatnonzero(np.asarray(self._codes) == self._names.get(name, -1)).tolist()

    def names_at(self, rows: NDArray[np.integer]) -> set[str]:
        names = list(self._names)
        return {names[code] for code in np.unique(np.asarray(self._codes)[rows]).tolist()}

    def numbers_at(self, rows: NDArray[np.integer], classes: ClassList) -> Sequence[int]:
        numbers = np.array([classes.numbers.get(name, -1) for name in self._names], np.intc)
        return array("i", numbers[np.asarray(self._codes)[rows]].tobytes())


class ClassNumbering:
    """Numbers the classes that a source finds. A wrong list is refused before the source works."""

    def __init__(self, request: Request) -> None:
        options, base, like = request.options, request.base, request.like
        self._known = list(base.classes) if base else []
        self._base_lacks_names = bool(base and not self._known and CLASS_FIELD in base.fields)
        self._given: list[str] | None = list(like.classes) if like else _read_classes(request)
        self._given_by = f"--like {options.like}" if like else "--classes"
        earlier = [each.source for each in (base, like) if each]
        self._may_go_by_number = bool(options.classes) or any(_BY_NUMBER in s for s in earlier)
        if self._given and self._given[: len(self._known)] != self._known:
            raise InputError(
                f"The classes of {self._given_by} ({first_few(self._given, 5)}) do not start with "
                f"the dataset's ({first_few(self._known, 5)}), whose numbers cannot change. Leave "
                "the option out, or pack elsewhere."
            )

    @property
    def is_given(self) -> bool:
        return self._given is not None

    def of_names(self, found: Collection[str], order: Iterable[str]) -> ClassList:
        """Number the names in `found`. Without a list, new ones and unused ones follow `order`."""
        if self._base_lacks_names:
            raise InputError(
                "The dataset has `cls` numbers without names, so the classes of this input cannot "
                "be numbered to match. Pack it elsewhere."
            )
        names = self._known if self._given is None else self._given
        spelled = {_spelling(name): number for number, name in enumerate(names)}
        new = [] if self.is_given else [n for n in order if _spelling(n) not in spelled]
        names = [*names, *dict.fromkeys(new)]
        numbers = {name: number for number, name in enumerate(names)}
        for name in set(found).difference(numbers):
            if _spelling(name) in spelled:
                numbers[name] = spelled[_spelling(name)]
        if missing := sorted(name for name in found if name not in numbers):
            raise InputError(
                f"The input has {plural(len(missing), 'class', 'classes')} that {self._given_by} "
                f"lacks: {first_few(map(repr, missing), 5)}. It has "
                f"{first_few(map(repr, names), 5) or 'no classes'}. Mend the input, or list "
                "every class with --classes."
            )
        return ClassList(names, numbers)

    def of_values(self, found: Collection[str]) -> ClassList:
        """Number the values of a --class-field. Whole numbers are sorted as numbers."""
        if others := sorted(name for name in found if not _WHOLE_NUMBER.fullmatch(name)):
            if not self.is_given:
                _warn_of_typing_errors(found, others)
            return self.of_names(found, sorted(found))
        names = self._given or self._known
        if self._may_go_by_number and names and not any(map(_WHOLE_NUMBER.fullmatch, names)):
            return _by_number(found, names)
        classes = self.of_names(found, sorted(found, key=lambda name: (int(name), name)))
        moved = [
            name for name in classes.names if name in found and classes.numbers[name] != int(name)
        ]
        if moved and not self.is_given:
            warn(
                f"The labels are renumbered from 0 without gaps, so label {moved[0]} has `cls` "
                f"{classes.numbers[moved[0]]}. `Dataset.classes` has the labels. To choose the "
                "numbers, pass --classes or --like."
            )
        return classes

    def without_labels(self, kind: str, has_masks: bool = False) -> ClassList:
        """Return the classes of samples that get no `cls`. A list can name a mask's values."""
        if self._given and not has_masks:
            warn(
                f"The samples get no `cls`, though {self._given_by} gives classes. For that they "
                "need class folders, or labels and a --class-field."
            )
        elif self._known and not has_masks:
            warn_of_no_classes(kind)
        return ClassList(self._given or ())


def warn_of_no_classes(kind: str) -> None:
    warn(f"The dataset has classes, but what is appended is packed as {kind} and gets none.")


def class_number(field: bytes | memoryview) -> int | None:
    """Return the number that a field `cls` holds, if it is one that a tag can hold."""
    with suppress(ValueError):
        return int(bytes(field)) if len(field) <= _MOST_INT64_DIGITS else None
    return None


def class_name(value: object) -> str:
    """Return a label as the name of its class, or nothing if it is no single value."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return str(value) if is_number else ""


def no_class(field: str | None, value: object) -> str:
    """Say why `class_name` has no name for a value."""
    found = "missing" if value is None or value == "" else f"{value!r:.60}"
    return f"the class in {field!r} is {found}, expected one name or number."


def find_classes_file(given: str, options: PackOptions) -> InputFile:
    found = find_inputs([given], None, options.storage_options)
    if len(found) > 1 or found.folders:
        raise InputError(
            f"--classes is {given}, expected one file with a class name on each line. To take the "
            "classes of a dataset, pass --like."
        )
    return found[0]


def _spelling(name: str) -> str:
    """Undo what macOS does to accents, and what a table's reader does to `true` and `false`."""
    return name.lower() if name.lower() in ("true", "false") else normalize("NFC", name)


def _warn_of_typing_errors(found: Collection[str], not_numbers: Sequence[str]) -> None:
    advice = "Mend the labels, or list them with --classes."
    if 2 * len(not_numbers) < len(found):
        warn(
            f"The label {not_numbers[0]!r} is no whole number, as most others are, so all are "
            f"sorted as text and renumbered. {advice}"
        )
    spellings: dict[str, str] = {}
    for name in not_numbers:
        first = spellings.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)
        if first != name and len(name) > 1:  # Letters are classes in either case.
            warn(f"The labels {first!r} and {name!r} look alike, but are two classes. {advice}")
            return


def _by_number(found: Collection[str], names: Sequence[str]) -> ClassList:
    if outside := sorted(int(label) for label in found if not 0 <= int(label) < len(names)):
        raise InputError(
            f"The label {outside[0]} names no class: {first_few(names, 5)} are numbered from 0 to "
            f"{len(names) - 1}. Give --classes a line for every number, from 0 on."
        )
    return ClassList(names, {label: int(label) for label in found}, by_number=True)


def _read_classes(request: Request) -> list[str] | None:
    given, encoding = request.options.classes, request.options.encoding
    if given is None:
        return None
    place, lines = "--classes", list(given)
    if isinstance(given, str):
        check_encoding(encoding)
        file = find_classes_file(given, request.options)
        place, data = file.url, file.read()
        encoding = declared_encoding(data[:4], encoding) or UTF8
        try:
            lines = data.decode(encoding).removeprefix("\ufeff").splitlines()
        except UnicodeError:
            raise InputError(
                f"{place} is not {encoding}. Name its encoding with --encoding."
            ) from None
    names = list(filter(None, map(str.strip, lines)))
    if not names:
        raise InputError(f"{place} is empty, expected a class name on each line.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{place} lists {repeated[0]!r} twice, expected each class once.")
    if isinstance(given, str):
        _check_first_line(place, names[0])
    return names


def _check_first_line(place: str, line: str) -> None:
    """A line that is no class would move every number by one."""
    if _JSON_START.match(line):
        raise InputError(f"{place} is JSON, expected a class name on each line and nothing else.")
    if _HEADING.fullmatch(line.lower()):
        warn(f"{place}: {line!r} is class 0. If that line is a heading or a comment, remove it.")
