"""From samples of files to their source: which labels apply, and which samples are left out."""

from array import array
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import InputError, UsageError, warn
from shardkit.sources.classes import CLASS_FIELD, ClassColumn, ClassList, ClassNumbering
from shardkit.sources.file_samples import FileSamples, is_image
from shardkit.sources.inputs import InputFile, first_few, is_documentation, warn_of_left_out
from shardkit.sources.labels.joining import (
    REJECTED,
    JoinedLabels,
    LabelMatcher,
    MaskLabels,
    RecordLabels,
)
from shardkit.sources.labels.matching import NameIndex
from shardkit.sources.labels.paths import LabelPaths, is_metadata, may_hold_labels, names_among
from shardkit.sources.labels.samples import FileSource
from shardkit.sources.options import PackOptions, flag
from shardkit.sources.protocols import Log, Request

_RECORD_OPTIONS = {
    "class_field": "hf",
    **dict.fromkeys(["key_field", "tag_field", "encoding"], "jsonl and table"),
    **dict.fromkeys(["delimiter", "header"], "table"),
}
"""The options that need a label file, each with the other kinds that take it."""
_PROJECT_SUFFIXES = (".py", ".ipynb", ".yaml", ".yml", ".json", ".zip")


class Labeller:
    """Joins the labels to the samples when it is made."""

    def __init__(
        self,
        request: Request,
        paths: LabelPaths,
        samples: FileSamples,
        lone_files: Sequence[str],
    ) -> None:
        """`lone_files` belong to no other file's sample, and may be Hugging Face's metadata."""
        self.numbering = ClassNumbering(request)
        self.records: RecordLabels | None = None
        self.masks: MaskLabels | None = None
        self.metadata: Collection[str] = ()
        """The names of the inputs that were read as labels without a flag."""
        self._request, self._samples = request, samples
        self._kept = np.ones(len(samples), bool)
        self.notes: list[str] = []
        metadata = [] if paths.record_files else list(filter(is_metadata, lone_files))
        asked = _record_options(request.options, bool(paths.record_files or metadata))
        request.snapshot.add(InputFile(samples.inputs.store, n) for _, n in samples.all_names())
        request.snapshot.add(paths.masks or ())
        matcher = LabelMatcher(samples, NameIndex(samples), request.log)
        if paths.record_files:
            self.records = self._read(paths.record_files, matcher)
        elif metadata:
            self.records = self._read_metadata(metadata, matcher, must_fit=bool(asked))
        if paths.masks:
            self.masks = MaskLabels(paths.masks, matcher)
        for join in filter(None, (self.records, self.masks)):
            self._keep_labelled(join)
        if moved := matcher.index.moved:
            warn(
                f"The labels have paths outside {samples.inputs.store.url}, such as {moved}. They "
                "were matched by their last parts."
            )

    @property
    def kept(self) -> NDArray[np.int64]:
        """The positions of the samples that are not left out."""
        return np.flatnonzero(self._kept)

    def leave_out(self, position: int, problem: str) -> None:
        if self._kept[position]:
            self._request.log.bad(problem)
            self._kept[position] = False

    def leave_out_class_files(self, replaced_by: str) -> None:
        for position, _ in self._samples.with_fields([CLASS_FIELD]):
            url = self._samples.url(position)
            self.leave_out(position, f"{url} has a .cls file, which {replaced_by} would replace.")

    def source(self, kind: str) -> FileSource:
        """Return the samples, with the classes of --class-field if it is given."""
        if not (self.records and self._request.options.class_field):
            if self.records and not (self.metadata or self.masks):
                self.notes.append(
                    "The labels are the field `json`. For a `cls`, add --class-field."
                )
            return self._source(self.numbering.without_labels(kind, bool(self.masks)), None)
        self.leave_out_class_files("its label")
        rows, column = np.asarray(self.records.numbers)[self._kept], self.records.classes
        classes = self.numbering.of_values(column.names_at(rows))
        return self._source(classes, column.numbers_at(rows, classes))

    def source_with(self, classes: ClassList, column: ClassColumn) -> FileSource:
        """Return the samples, with the classes that `column` has for them."""
        return self._source(classes, column.numbers_at(self.kept, classes))

    def _source(self, classes: ClassList, numbers: Sequence[int] | None) -> FileSource:
        if numbers:
            self._request.options.reserve_tags([CLASS_FIELD], "the class's number")
        about = classes.about([*self.notes, *(self.records.notes if self.records else ())])
        kept = array("q", self.kept.tobytes())
        return FileSource(self._samples, kept, numbers, self.records, self.masks, about)

    def _read(self, files: Sequence[InputFile], matcher: LabelMatcher) -> RecordLabels:
        self._request.snapshot.add(files)
        records = RecordLabels(len(self._samples), self._request.options)
        for file in files:
            name = next(names_among(self._samples.inputs, file.store, [file.name]), "")
            records.read(file, name[: name.rfind("/") + 1], matcher)
        return records

    def _read_metadata(
        self, names: Sequence[str], matcher: LabelMatcher, must_fit: bool
    ) -> RecordLabels | None:
        """Read Hugging Face's metadata. Unless it must fit, it is used only if it does."""
        files = [InputFile(self._samples.inputs.store, name) for name in names]
        self.metadata = set(names)
        records = self._read(files, matcher) if must_fit else self._try(files, matcher)
        if records:
            self.notes.append(f"The labels are from {first_few(names)}.")
        return records

    def _try(self, files: Sequence[InputFile], matcher: LabelMatcher) -> RecordLabels | None:
        trial = Log(skip_bad=True)
        try:
            records = self._read(files, replace(matcher, log=trial))
            misfit = self._first_misfit(records, trial)
        except InputError as error:
            misfit = str(error)
        if misfit:
            warn(
                f"{files[0].name} is not used for labels: {misfit} To use it all the same, name "
                "it with --labels."
            )
            return None
        if trial.skipped:
            warn(f"Left out {len(trial.skipped):,} of the labels. The first: {trial.skipped[0]}")
        for message in trial.warnings:
            matcher.log.warn(message)
        return records

    def _first_misfit(self, records: RecordLabels, trial: Log) -> str | None:
        if clash := next(self._samples.with_fields(records.fields), None):
            return f"{clash[1]} would be replaced by a record."
        unlabelled, _ = self._unlabelled(records)
        if not (unlabelled or REJECTED in records.numbers):
            return None
        if trial.skipped:
            return trial.skipped[0]
        return f"{self._samples.url(unlabelled[0])} has no record."

    def _keep_labelled(self, join: JoinedLabels) -> None:
        samples = self._samples
        unlabelled, extras = self._unlabelled(join)
        for position in unlabelled:
            self.leave_out(
                position, f"{samples.url(position)} has no {join.what} among the labels."
            )
        names = (name for position in extras for name in samples.names(position))
        warn_of_left_out([name for name in names if name not in self.metadata], "having no label")
        self._kept &= np.asarray(join.numbers) >= 0
        for position, name in samples.with_fields(join.fields):
            url = f"{samples.inputs.store.url}/{name}"
            self.leave_out(position, f"{url} would be replaced by its sample's {join.what}.")

    def _unlabelled(self, join: JoinedLabels) -> tuple[list[int], list[int]]:
        """Return the samples that lack a label, and apart from them those like a README."""
        samples = self._samples
        lacking: list[int] = []
        extras: list[int] = []
        needs_label = _NeedsLabel(samples, join)
        for position in join.unlabelled():
            (lacking if any(map(needs_label, samples.names(position))) else extras).append(position)
        return lacking, extras


def _record_options(options: PackOptions, has_records: bool) -> list[str]:
    """Return the options for a label file that are given, and refuse them if there is none."""
    given = [name for name in _RECORD_OPTIONS if name in options.changed()]
    if "encoding" in given and options.classes:
        given.remove("encoding")
    if given and not has_records:
        raise UsageError(
            f"{flag(given[0])} applies to {_RECORD_OPTIONS[given[0]]}, and to a label file, of "
            "which there is none. Name one with --labels, or choose another kind with --from."
        )
    return given


class _NeedsLabel:
    """Whether a file needs a label. One that may describe the data does if others like it have."""

    def __init__(self, samples: FileSamples, join: JoinedLabels) -> None:
        self._samples, self._join = samples, join

    def __call__(self, name: str) -> bool:
        if is_metadata(name):
            return False
        describes = (
            is_documentation(name) or may_hold_labels(name) or name.endswith(_PROJECT_SUFFIXES)
        )
        return is_image(name) or not describes or self._samples.split(name)[1] in self._labelled

    @cached_property
    def _labelled(self) -> set[str]:
        samples, numbers = self._samples, self._join.numbers
        return {samples.split(name)[1] for at, name in samples.all_names() if numbers[at] >= 0}
