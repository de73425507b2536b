"""Hugging Face's rows as samples."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from shardkit.errors import InputError, UsageError, warn
from shardkit.format.samples import Record
from shardkit.format.values import to_key
from shardkit.sources.classes import CLASS_FIELD, ClassList, ClassNumbering, class_name, no_class
from shardkit.sources.hf.features import HfFeatures, suffix_of
from shardkit.sources.inputs import InputFile, first_few
from shardkit.sources.json_rows import as_tag, json_rows, python_values
from shardkit.sources.jsonl.fields import FIELD as RECORD_FIELD
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log, OrderedSource, Request
from shardkit.sources.stems import distinct_stems
from shardkit.sources.table import PARQUET_SUFFIXES
from shardkit.sources.table.options import no_such_column
from shardkit.sources.table.parquet import open_parquet
from shardkit.units import MiB

_BATCH_BYTES, _MOST_BATCH_ROWS = 8 * MiB, 1024
_UNLABELLED = (None, -1)
"""What a `ClassLabel` holds in a test set."""
_SPLIT = re.compile(r"(?:^|/)(train|validation|test)(?:[-/]|\.parquet$)")


@dataclass(frozen=True, slots=True)
class HfFile:
    file: InputFile
    stem: str
    features: HfFeatures
    class_column: str | None

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.features.class_labels.get(self.class_column or "")

    def class_of(self, value: Any) -> str | None:
        """Return a class's name, nothing for a value that can be none, or None if unlabelled."""
        if (names := self.class_names) is None:
            return class_name(value)
        if value in _UNLABELLED:
            return None
        return names[value] if type(value) is int and 0 <= value < len(names) else ""


class HfRowGroup(NamedTuple):
    origin: HfFile
    number: int
    first_row: int
    size: int
    batch_rows: int


class HfSource(OrderedSource[HfRowGroup]):
    def __init__(self, files: Sequence[InputFile], request: Request) -> None:
        numbering = ClassNumbering(request)
        self._options = request.options
        request.snapshot.add(files)
        self.stamp = b"".join(file.stamp() for file in files)
        taken = request.base.source.get("files", []) if request.base else []
        stems = distinct_stems((file.name for file in files), PARQUET_SUFFIXES, taken)
        self.parts: list[HfRowGroup] = []
        found: set[str] = set()
        declared: dict[str, None] = {}
        for survey in request.survey(partial(_survey, request.options), files, stems):
            if survey.groups:
                self.parts += survey.groups
                found |= survey.classes
                declared |= dict.fromkeys(survey.groups[0].origin.class_names or ())
        self._classes: ClassList
        if declared:
            self._classes = numbering.of_names(found, [*declared, *sorted(found)])
        else:
            self._classes = numbering.of_values(found) if found else numbering.without_labels("hf")
        if found:
            request.options.reserve_tags([CLASS_FIELD], "the class's number")
        about = self._classes.about()
        self.about = replace(about, metadata={**about.metadata, "files": [*taken, *stems]})
        _warn_of_splits(files)

    def records(self, part: HfRowGroup, log: Log) -> Iterator[Record]:
        origin = part.origin
        for number, row in enumerate(_rows(part, log), part.first_row):
            try:
                record = self._record(origin, number, row)
            except InputError as error:
                log.bad(f"{origin.file.url}, row {number + 1}: {error}")
            else:
                yield record
        log.advance(part.size)

    def _record(self, origin: HfFile, number: int, row: "HfRow") -> Record:
        options, media = self._options, origin.features.media
        fields: dict[str, bytes] = {}
        for column in media:
            fields |= _media_fields(column, row.values[column], is_named=len(media) > 1)
        tags = {name: as_tag(name, row.values[name]) for name in options.tag_field}
        if row.json:
            fields[RECORD_FIELD] = row.json
        if origin.class_column:
            value = row.values[origin.class_column]
            if (name := origin.class_of(value)) is not None:
                if name not in self._classes.numbers:
                    raise InputError(no_class(origin.class_column, value))
                tags[CLASS_FIELD] = self._classes.numbers[name]
                fields[CLASS_FIELD] = b"%d" % self._classes.numbers[name]
        if not options.key_field:
            return Record(f"{origin.stem}/{number}", fields, tags)
        return Record(to_key(row.values[options.key_field]), fields, tags)


class HfRow(NamedTuple):
    values: Mapping[str, Any]
    json: bytes | None
    """The columns that become no field of their own."""


def _rows(part: HfRowGroup, log: Log) -> Iterator[HfRow]:
    features, class_column = part.origin.features, part.origin.class_column
    own = {*features.media, class_column if class_column in features.class_labels else None}
    try:
        with open_parquet(part.origin.file) as parquet:
            for batch in parquet.iter_batches(part.batch_rows, [part.number], use_threads=False):
                columns = dict(zip(batch.schema.names, map(python_values, batch), strict=True))
                rest = json_rows({name: each for name, each in columns.items() if name not in own})
                for at, values in enumerate(zip(*columns.values(), strict=True)):
                    yield HfRow(dict(zip(columns, values, strict=True)), rest[at] if rest else None)
    except InputError as error:
        log.bad(f"{error} (Row group {part.number + 1}.)")


def _media_fields(column: str, value: Any, is_named: bool) -> Iterator[tuple[str, bytes]]:
    """Yield `jpg`, or `image.jpg` beside other such columns, or `pages.0.jpg` for a list."""
    name = re.sub(r"^_+|[/\x00-\x1f]", "_", column.lower()) + "."
    if isinstance(value, list):
        files = [(f"{name}{number}.", file) for number, file in enumerate(value)]
    else:
        files = [(name if is_named else "", value)]
    for prefix, file in files:
        if file and isinstance(data := file["bytes"], bytes):
            yield prefix + suffix_of(data, file["path"]), data
        elif file and file["path"]:
            raise InputError(
                f"the column {column!r} has only the path {file['path']!r}, expected the file's "
                "bytes. Pack that file's folder instead, with --labels."
            )


class HfSurvey(NamedTuple):
    groups: list[HfRowGroup]
    classes: set[str]


def _survey(options: PackOptions, file: InputFile, stem: str) -> HfSurvey:
    """Return a file's row groups and the classes that occur."""
    with open_parquet(file) as parquet:
        features = HfFeatures.of(parquet.schema_arrow)
        origin = HfFile(file, stem, features, _class_column(file, features, options))
        values: set[str | None] = set()
        if origin.class_column:
            for batch in parquet.iter_batches(columns=[origin.class_column]):
                values.update(map(origin.class_of, python_values(batch[0])))
        return HfSurvey(list(_row_groups(origin, parquet.metadata)), set(filter(None, values)))


def _class_column(file: InputFile, features: HfFeatures, options: PackOptions) -> str | None:
    """Check the columns that the options name, and return the one with the class."""
    if len({name.lower() for name in features.media}) < len(features.media) or len(
        set(features.columns)
    ) < len(features.columns):
        raise InputError(f"{file.url} has two columns of one name.")
    named = [("--key-field", options.key_field), ("--class-field", options.class_field)]
    for flag, name in [*named, *(("--tag-field", tag) for tag in options.tag_field)]:
        if name and name not in features.columns:
            raise UsageError(f"{file.url}: {no_such_column(flag, name, features.columns)}")
    labels = list(features.class_labels)
    if options.class_field or len(labels) < 2:
        return options.class_field or next(iter(labels), None)
    raise UsageError(
        f"{file.url} has several columns of classes: {first_few(map(repr, labels))}. Choose the "
        "one for `cls` with --class-field. The others stay in `json`."
    )


def _row_groups(origin: HfFile, footer: Any) -> Iterator[HfRowGroup]:
    first_row = 0
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        stored = sum(group.column(n).total_compressed_size for n in range(group.num_columns))
        fitting = _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
        yield HfRowGroup(origin, number, first_row, stored, max(1, min(fitting, _MOST_BATCH_ROWS)))
        first_row += group.num_rows


def _warn_of_splits(files: Sequence[InputFile]) -> None:
    splits = sorted({match[1] for file in files if (match := _SPLIT.search(file.name))})
    if len(splits) > 1:
        warn(
            f"The splits {' and '.join(splits)} are packed into one dataset. To keep them apart, "
            "pack each by itself, with a glob such as 'data/train-*'."
        )
