"""Giving each sample its record or its mask, and noticing those that have none or several."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.errors import InputError
from shardkit.extras import require
from shardkit.format.index import Tag
from shardkit.sources.classes import ClassColumn, class_name, no_class
from shardkit.sources.file_samples import FileSamples
from shardkit.sources.inputs import InputFile, Inputs, first_few, is_documentation
from shardkit.sources.json_rows import as_tag
from shardkit.sources.jsonl import is_json
from shardkit.sources.jsonl.fields import FIELD as RECORD_FIELD
from shardkit.sources.labels.matching import NameIndex
from shardkit.sources.labels.records import LabelBatch, json_batches
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log

NO_LABEL, REJECTED = -1, -2
"""In place of a label's number. What is wrong with a rejected sample has been reported."""


class JoinedLabels:
    """The number of each sample's label."""

    what: str
    fields: set[str]
    """Those that the labels become."""

    def __init__(self, count: int) -> None:
        self.numbers = array("i", [NO_LABEL]) * count

    def unlabelled(self) -> list[int]:
        return np.flatnonzero(np.asarray(self.numbers) == NO_LABEL).tolist()


@dataclass(frozen=True, slots=True)
class LabelMatcher:
    """What a join needs while it is made, and not afterwards."""

    samples: FileSamples
    index: NameIndex
    log: Log

    def reject(self, join: JoinedLabels, found: Sequence[int], place: str, name: str) -> None:
        """Report a label that fits no sample, several, or one that has its label already."""
        samples = self.samples
        if not found:
            similar = self.index.similar(name)
            hint = f" Names are matched as text; the closest is {similar}." if similar else ""
            folder = samples.inputs.store.url
            self.log.bad(f"{place} is for {name!r}, which is no file in {folder}.{hint}")
        elif len(found) > 1:
            names = first_few(samples.names(position)[0] for position in found)
            self.log.bad(f"{place} is for {name!r}, which fits several files: {names}.")
        elif join.numbers[found[0]] != REJECTED:
            self.log.bad(f"{samples.url(found[0])} has several {join.what}s; one is {place}.")
            join.numbers[found[0]] = REJECTED


class RecordLabels(JoinedLabels):
    """Each sample's record, class and tags. A million take little more room than their text."""

    what = "record"

    def __init__(self, count: int, options: PackOptions) -> None:
        super().__init__(count)
        self.fields = {RECORD_FIELD}
        self.classes = ClassColumn()
        """By record, like the tags."""
        self.tags: dict[str, list[Tag]] = {name: [] for name in options.tag_field}
        self.notes: list[str] = []
        self._options = options
        self._json = bytearray()
        self._ends = array("Q", [0])

    def json(self, position: int) -> bytes:
        number = self.numbers[position]
        return bytes(self._json[self._ends[number] : self._ends[number + 1]])

    def read(self, file: InputFile, folder: str, matcher: LabelMatcher) -> None:
        """Add the records of `file`, whose names may start from `folder` among the inputs."""
        find, numbers = matcher.index.find, self.numbers
        for batch in self._batches(file, matcher.log):
            first, problems = len(self._ends) - 1, self._store(batch)
            for row, name in enumerate(batch.file_names):
                if type(name) is not str or not name:
                    name = str(name) if type(name) is int else ""
                    if not name:
                        matcher.log.bad(f"{batch.place(row)} has no file name as text.")
                        continue
                found = find(name, folder)
                if len(found) != 1 or numbers[found[0]] != NO_LABEL:
                    matcher.reject(self, found, batch.place(row), name)
                elif row in problems:
                    matcher.log.bad(f"{batch.place(row)}: {problems[row]}")
                    numbers[found[0]] = REJECTED
                else:
                    numbers[found[0]] = first + row

    def _batches(self, file: InputFile, log: Log) -> Iterator[LabelBatch]:
        if is_json(file):
            return json_batches(file, self._options, log)
        if file.name.lower().endswith((".xls", ".xlsx", ".ods")):
            raise InputError(f"{file.url} is a spreadsheet. Save it as CSV, and name that.")
        require("table", "pyarrow", "chardet", purpose=f"Reading {file.url}")
        from shardkit.sources.labels.tables import table_batches

        return table_batches(file, self._options, log, self.notes)

    def _store(self, batch: LabelBatch) -> dict[int, str]:
        """Keep a batch's values, and return what is wrong with them by row."""
        sizes = np.fromiter(map(len, batch.json), np.uint64, len(batch.json))
        self._ends.frombytes((sizes.cumsum() + np.uint64(len(self._json))).tobytes())
        self._json += b"".join(batch.json)
        problems: dict[int, str] = {}
        classes = list(map(class_name, batch.classes))
        self.classes.extend(classes)
        if "" in classes:
            field = self._options.class_field
            for row in (row for row, name in enumerate(classes) if not name):
                problems[row] = no_class(field, batch.classes[row])
        for name, values in zip(self._options.tag_field, batch.tags, strict=True):
            self.tags[name] += _tags(name, values, problems)
        return problems


def _tags(name: str, values: Sequence[Any], problems: dict[int, str]) -> Iterator[Tag]:
    seen: dict[str, str] = {}  # Equal text is kept once.
    for row, value in enumerate(values):
        try:
            tag = as_tag(name, value)
        except InputError as error:
            problems[row], tag = str(error), None
        yield seen.setdefault(tag, tag) if isinstance(tag, str) else tag


class MaskLabels(JoinedLabels):
    what = "mask"

    def __init__(self, folder: Inputs, matcher: LabelMatcher) -> None:
        super().__init__(len(matcher.samples))
        self.folder = folder
        self.fields = set()
        self._split = matcher.samples.split
        find = matcher.index.find_stem
        for number, name in enumerate(folder.names()):
            stem = self._split(name)[0]
            found = find(stem) or find(folder.below(stem))
            if len(found) == 1 and self.numbers[found[0]] == NO_LABEL:
                self.numbers[found[0]] = number
                self.fields.add(self.field(name))
            elif found or not (is_documentation(name) or name.endswith("classes.txt")):
                matcher.reject(self, found, folder[number].url, stem)

    def field(self, name: str) -> str:
        return "label." + self._split(name)[1]

    def file(self, position: int) -> InputFile:
        return self.folder[self.numbers[position]]
