"""The schema, from the columns that were found, the options, and the dataset so far."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardkit.errors import InputError
from shardkit.format.manifest import Manifest
from shardkit.format.rows_schema import INTEGERS, KEY, NUMERIC, Field, Schema, ValueType, holds
from shardkit.sources.inputs import first_few
from shardkit.sources.table.arrow_types import NO_VALUES, TEXT, type_name
from shardkit.sources.table.convert import as_numbers
from shardkit.sources.table.merge_types import MergedColumn, common_type, difference, join
from shardkit.sources.table.options import KEY_COLUMN, TableOptions, matches, no_such_column
from shardkit.sources.table.survey import ColumnInfo, TableFile, Vocabularies, joined_range, shown

Stack = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Vocabulary:
    type: str
    values: Sequence[Any]
    """A value's code is its position."""


@dataclass(frozen=True, slots=True)
class TablePlan:
    schema: Schema
    vocabularies: Mapping[str, Vocabulary]
    key: str | None
    tags: Mapping[str, str]
    """The type of each tag, which is numeric or text."""
    iso_tags: bool
    """False in a dataset whose tags of timestamps have a space in place of ISO 8601's T."""


class SchemaBuilder:
    def __init__(
        self,
        tables: Sequence[TableFile],
        options: TableOptions,
        base: Manifest | None,
        like: Manifest | None,
    ) -> None:
        self.warnings: dict[str, str] = {}
        """By column."""
        self._options, self._base, self._like = options, base, like
        model = base or like
        self._model = "the dataset" if base else "the dataset of --like"
        self._old = {f.name: f for f in Schema.from_json(model.schema).fields} if model else {}
        self._old_vocabularies = model.source.get("vocabularies", {}) if model else {}
        self._check_names(tables[0].names)
        self._columns = join(tables)
        names = list(self._columns)
        stacks = {name: matches(given, names) for name, given in options.stacks.items()}
        self._stacks = {name: stack for name, stack in stacks.items() if stack}
        self._given_types = {
            name: type
            for patterns, type in options.types
            for name in matches([patterns], [*names, *self._stacks])
        }

    def plan(self, words: Vocabularies) -> TablePlan:
        key = self._options.key
        categorical = matches(self._options.categorical, list(self._columns))
        self._vocabularies = {
            name: self._vocabulary(name, words.get(name, set())) for name in categorical
        }
        layout = self._layout()
        if self._base or self._like:
            layout = self._fitted_to_model(layout)
        fields = tuple(self._field(name, stack) for name, stack in layout.items())
        if key is not None:
            self._check_scalar(key, "--key-field")
        tags = {name: self._tag_type(name, fields) for name in self._options.tags}
        iso_tags = self._base is None or not self._base.tags or "iso_tags" in self._base.source
        return TablePlan(Schema(fields, key is not None), self._vocabularies, key, tags, iso_tags)

    def _check_names(self, names: Sequence[str]) -> None:
        options = self._options
        # Under --like, a test set may lack a column, such as the label.
        known = names if self._base else [*names, *(options.inherited or ())]
        matches(options.columns, known, "--columns")
        matches(options.categorical, known, "--categorical")
        matches([given for given, _ in options.types], [*known, *options.stacks], "--dtype")
        for patterns in options.stacks.values():
            matches(patterns, known, "--stack")
        for flag, given in (("--key-field", [options.key]), ("--tag-field", options.tags)):
            for name in given:
                if name is not None and name not in names:
                    raise no_such_column(flag, name, names)

    def _layout(self) -> dict[str, Stack]:
        """Return each field's name and stacked columns. A stack stands where its first one did."""
        names = list(self._columns)
        kept = set(matches(self._options.columns, names) if self._options.columns else names)
        kept -= {KEY_COLUMN} if self._options.key == KEY_COLUMN else set()
        kept = kept.difference(*self._stacks.values())
        layout: dict[str, Stack] = {}
        for name in names:
            if name in kept and name in self._stacks:
                raise InputError(f"--stack makes {name!r}, which is also a column. Name it anew.")
            layout |= {name: ()} if name in kept else {}
            layout |= {new: tuple(stack) for new, stack in self._stacks.items() if stack[0] == name}
        return layout

    def _fitted_to_model(self, layout: dict[str, Stack]) -> dict[str, Stack]:
        """Return the fields and their stacked columns in the order of --append or --like."""
        old = {name: field.stack for name, field in self._old.items()}
        problems = [difference(old[name], layout[name]) for name in old if name in layout]
        if other_fields := difference(list(old), list(layout)):
            if self._base:
                problems.insert(0, other_fields)
            self.warnings[KEY] = f"The input {other_fields}, unlike {self._model}."
        shared = self._columns.keys() & (self._options.inherited or ())
        if any((name in self._vocabularies) != (name in self._old_vocabularies) for name in shared):
            problems.append("has other --categorical columns")
        has_key = self._options.key is not None
        if self._base and Schema.from_json(self._base.schema).text_keys != has_key:
            problems.append("has a --key-field")
        if problem := next(filter(None, problems), None):
            raise InputError(
                f"The input {problem}, unlike {self._model}. Give it the same columns and "
                "options, or pack it on its own."
            )
        return {name: old.get(name, layout[name]) for name in {**old, **layout} if name in layout}

    def _field(self, name: str, stack: Stack) -> Field:
        names = stack or (name,)
        old = self._old.get(name)
        given = {self._given_types.get(name) or self._given_types.get(each) for each in names}
        if old and len(given) == 1 and next(iter(given)) not in (None, old.type):
            raise InputError(
                f"--dtype makes {name!r} {given.pop()}, but it is {type_name(old.type)} in "
                f"{self._model}. Leave it out, or pack this input on its own."
            )
        types = [self._type(each, name, bool(stack)) for each in names]
        ranges = [self._range(each, type) for each, type in zip(names, types, strict=True)]
        type = self._stack_type(name, types, ranges) if stack else types[0]
        nulls = any(self._has_nulls(each, type) for each in names) or bool(old and old.nulls)
        ranges += [old.range] if old else []
        bounds = joined_range(ranges) if type in INTEGERS and all(ranges) else None
        fits = bounds and holds(str(type), *bounds)
        return Field(name, type, nulls, stack, bounds if fits else None)

    def _type(self, name: str, field: str, stacked: bool) -> ValueType:
        column, old = self._columns[name], self._old.get(field)
        given = self._given_types.get(field) or self._given_types.get(name)
        if name in self._vocabularies:
            return self._code_type(name, old.type if old else given or "int64")
        if given:
            self._check_scalar(name, "--dtype")
        elif old:
            self._check_fits(column, old.type)
        type = old.type if old else given or column.natural_type()
        if stacked and type not in NUMERIC:
            return self._stackable(column, field, type, given)
        if type in NUMERIC:
            if guess := next((part.guess for part in column.parts.values() if part.guess), ""):
                self.warnings[name] = (
                    f"{guess}. To keep it as typed, pass {_dtype_flag(name, TEXT)}."
                )
        elif type == TEXT and not (given or old or name == self._options.key) and column.why_text():
            self.warnings[name] = (
                f"{column.why_text()}, so the whole column is kept as text. For numbers, mend it, "
                f"or pass {_dtype_flag(name, 'float64')}, with --skip-bad to leave out the other "
                "rows."
            )
        return type

    def _stackable(
        self, column: MergedColumn, field: str, type: ValueType, given: str | None
    ) -> str:
        if not (column.filled or given):
            return NO_VALUES
        why = next((f" {p.why_text}." for p in column.parts.values() if p.why_text), "")
        raise InputError(
            f"--stack {field} takes numbers, but the column {column.name!r} is {type_name(type)}."
            f"{why} Leave it out of the stack, or give it a --dtype or --categorical."
        )

    def _stack_type(
        self, name: str, types: Sequence[ValueType], ranges: Sequence[tuple[int, int] | None]
    ) -> ValueType:
        filled = [type for type in types if type != NO_VALUES] or ["float64"]
        common = common_type([type for type in filled if type != "bool"] or filled, ranges)
        if not common:
            raise InputError(
                f"No type holds all the values of --stack {name} exactly. Leave out the columns "
                f"with very large integers, or choose one with {_dtype_flag(name, 'float64')}."
            )
        return common

    def _range(self, name: str, type: ValueType) -> tuple[int, int] | None:
        if name in self._vocabularies:
            return 0, max(0, len(self._vocabularies[name].values) - 1)
        # Nulls are stored as zeros.
        bounds = self._columns[name].range if type in INTEGERS else None
        return bounds and joined_range([bounds, (0, 0)])

    def _has_nulls(self, name: str, type: ValueType) -> bool:
        vocabulary = self._vocabularies.get(name)
        return self._columns[name].has_nulls(vocabulary.type if vocabulary else type)

    def _code_type(self, name: str, type: ValueType) -> ValueType:
        count = len(self._vocabularies[name].values)
        room = 2 ** (np.finfo(str(type)).nmant + 1) if str(type).startswith("float") else 0
        if not (count <= room or (type in INTEGERS and holds(str(type), 0, max(0, count - 1)))):
            raise InputError(
                f"The column {name!r} has {count:,} categories, and {type} cannot hold their "
                "codes. Choose a wider integer with --dtype."
            )
        return type

    def _vocabulary(self, name: str, words: set[str]) -> Vocabulary:
        self._check_scalar(name, "--categorical")
        column, old = self._columns[name], self._old_vocabularies.get(name, [])
        type = column.natural_type()
        if type not in ("bool", *INTEGERS) or any(part.guess for part in column.parts.values()):
            type = TEXT
        if old and isinstance(old[0], str):
            type = TEXT
        elif (
            old and column.filled and (type == TEXT or (type == "bool") != isinstance(old[0], bool))
        ):
            raise self._unlike_dataset(column, "bool" if isinstance(old[0], bool) else "int64")
        elif old and not column.filled:
            type = "int64"
        found: set[Any] = words
        if type != TEXT:
            cells = pa.array(words, pa.string())
            values, null, _ = as_numbers(cells, ColumnInfo(type, True, from_text=True), str(type))
            found = set(values[~null].tolist())
        new = sorted(found.difference(old))
        if new and self._like and name in self._old_vocabularies:
            raise InputError(
                f"The column {name!r} holds {first_few(map(shown, new), 8)}, which the dataset of "
                "--like has no code for. Remove those rows, or add them to that dataset first."
            )
        return Vocabulary(str(type), [*old, *new])

    def _tag_type(self, name: str, fields: Sequence[Field]) -> str:
        self._check_scalar(name, "--tag-field")
        if name in self._vocabularies:
            return self._vocabularies[name].type
        own = [field.type for field in fields if field.name == name and not field.stack]
        type = own[0] if own else self._given_types.get(name) or self._columns[name].natural_type()
        return str(type) if type in NUMERIC else TEXT

    def _check_scalar(self, name: str, flag: str) -> None:
        for url, part in self._columns[name].parts.items():
            if isinstance(part.type, dict):
                raise InputError(
                    f"{flag} takes numbers or text, but the column {name!r} of {url} is "
                    f"{type_name(part.type)}."
                )

    def _check_fits(self, column: MergedColumn, type: ValueType) -> None:
        """Cells that do not fit are found as they are read. This refuses what would pass unseen."""
        for part in column.filled.values():
            if type in NUMERIC:
                fits = part.type in NUMERIC or part.misfits
            else:
                holds_all = common_type([type, part.type], []) == type
                fits = holds_all or (type == TEXT and part.from_text)
            if not fits:
                raise self._unlike_dataset(replace(column, parts={"": part}), type)

    def _unlike_dataset(self, column: MergedColumn, type: ValueType) -> InputError:
        why = next((f" {p.why_text}." for p in column.parts.values() if p.why_text), "")
        return InputError(
            f"The column {column.name!r} is {type_name(type)} in {self._model}, but "
            f"{type_name(column.natural_type())} in this input.{why} Convert it with --dtype, or "
            "pack this input on its own."
        )


def _dtype_flag(name: str, type: str) -> str:
    """Return the flag as it must be typed in a shell."""
    setting = f"{name}={type}"
    return "--dtype " + (shlex.quote(setting) if "'" in name else f"'{setting}'")
