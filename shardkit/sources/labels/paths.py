"""What each --labels names: files of records, or a folder of masks."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

from shardkit.sources.classes import find_classes_file
from shardkit.sources.compressed import with_compressed
from shardkit.sources.file_samples import is_image
from shardkit.sources.finding import find_inputs
from shardkit.sources.inputs import InputFile, Inputs, is_documentation
from shardkit.sources.protocols import Request
from shardkit.storage.store import Store

METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
"""Where Hugging Face keeps the labels of a folder of files."""

RECORD_SUFFIXES = (*with_compressed(".csv", ".tsv", ".jsonl", ".ndjson"), ".parquet")
LABEL_SUFFIXES = frozenset(
    {"json", "txt", "xls", "xlsx", *(suffix.rpartition(".")[2] for suffix in RECORD_SUFFIXES)}
)
"""The last suffix of any file that `may_hold_labels`."""
_LABEL_WORD = re.compile(
    r"(label|annot|caption|class|meta|train|val|test)[^/]*\.(json|txt)$|data(set)?\.json$|\.xlsx?$"
)


@dataclass(slots=True)
class LabelPaths:
    record_files: list[InputFile] = field(default_factory=list)
    masks: Inputs | None = None
    among_inputs: set[str] = field(default_factory=set)
    """The names of those that lie in a source folder, and of the --classes file if it does."""

    @classmethod
    def find(cls, request: Request) -> Self:
        options, paths, with_masks = request.options, cls(), []
        for given in dict.fromkeys(options.labels):
            found = find_inputs([given], None, options.storage_options)
            for problem in found.unlisted:
                request.log.bad(problem)
            paths.among_inputs.update(names_among(request.inputs, found.store, found.names()))
            if _holds_records(found):
                paths.record_files += [
                    f for f in found if len(found) == 1 or not is_documentation(f.name)
                ]
            else:
                paths.masks = found
                with_masks.append(given)
        if len(with_masks) > 1:
            paths.masks = find_inputs(with_masks, None, options.storage_options)
        if isinstance(options.classes, str):
            file = find_classes_file(options.classes, options)
            paths.among_inputs.update(names_among(request.inputs, file.store, [file.name]))
        return paths


def names_among(inputs: Inputs, store: Store, names: Iterable[str]) -> Iterator[str]:
    """Yield, for those files of another store that lie among the inputs, their names there."""
    for resolve in (str,) if store.remote else (str, os.path.realpath):
        ours, theirs = (resolve(each.url).rstrip("/") + "/" for each in (inputs.store, store))
        if ours.startswith(theirs) or theirs.startswith(ours):
            urls = (theirs + name for name in names)
            yield from (url[len(ours) :] for url in urls if url.startswith(ours))
            return


def may_hold_labels(name: str) -> bool:
    name = name.lower()
    return name.endswith(RECORD_SUFFIXES) or bool(_LABEL_WORD.search(name))


def likeliest_labels(names: Iterable[str]) -> str | None:
    """Return the file to suggest for --labels, which is not Kaggle's sample_submission.csv."""
    return min(filter(may_hold_labels, names), key=lambda name: "submission" in name, default=None)


def is_metadata(name: str) -> bool:
    return name.rpartition("/")[2] in METADATA_NAMES


def _holds_records(found: Inputs) -> bool:
    """A folder holds a file for each sample, unless it is a zipped table or one in many parts."""
    if not found.folders:
        return not any(map(is_image, found.names()))
    if len(found) == 1:
        return found.all_end_in(RECORD_SUFFIXES)
    parts = (name.rpartition("/")[2].startswith("part-") for name in found.names())
    return found.all_end_in((".parquet",)) or (found.all_end_in(RECORD_SUFFIXES) and any(parts))
