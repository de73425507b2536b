"""A dataset's samples, back as files."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from shardkit.dataset.dataset import Dataset, view_of
from shardkit.dataset.records import read_records
from shardkit.dataset.view import View
from shardkit.errors import InputError, warn
from shardkit.extras import require
from shardkit.format.manifest import SAMPLES_LAYOUT
from shardkit.format.samples import Record
from shardkit.jobs.folder import File, Folder
from shardkit.progress import SILENT, Progress
from shardkit.storage.opening import StorageOptions, Url
from shardkit.units import plural

_AsFiles = Callable[[View], Iterator[tuple[list[File], int]]]
"""Yields files, and how many samples they hold."""


@dataclass(frozen=True, slots=True)
class Unpacked:
    dest: str
    samples: int
    files: int
    bytes: int
    already_there: int
    """Of `files`, those that an earlier run had written."""
    renamed: int


def unpack(
    url: Url,
    dest: str | os.PathLike[str],
    *,
    keys: Collection[str] | None = None,
    storage_options: StorageOptions = None,
    progress: Progress = SILENT,
) -> Unpacked:
    """Write every sample, or those with one of `keys`, into the local folder `dest`."""
    view = view_of(Dataset(url, storage_options=storage_options))
    is_table = view.catalog.manifest.layout != SAMPLES_LAYOUT
    as_files = _rows_as_files() if is_table else _samples_as_files
    if keys:
        view = _with_keys(view, keys, progress)
    progress.start("Unpacking", len(view), "samples")
    with Folder(dest) as folder:
        for files, samples in as_files(view):
            folder.add(files)
            progress.advance(samples)
    if folder.renamed:
        warn(
            f"{plural(folder.renamed, 'file')} got another name, since the original was taken, too "
            f"long or led out of the folder. The first: {folder.first_rename}."
        )
    return Unpacked(
        folder.path, len(view), folder.files, folder.bytes, folder.already_there, folder.renamed
    )


def _with_keys(view: View, keys: Collection[str], progress: Progress) -> View:
    wanted, found = set(keys), dict[int, str]()
    progress.start("Searching", view.shard_count, "shards")
    for number in range(view.shard_count):  # All of them, since a key can repeat in another shard.
        stored = enumerate(view.units.keys(number), int(view.units.starts[number]))
        found |= {position: key for position, key in stored if key in wanted}
        progress.advance(1)
    for position in view.skipped.tolist():
        found.pop(position, None)
    if missing := sorted(wanted.difference(found.values())):
        raise InputError(
            f"{view.url} has no sample with the key {', '.join(map(repr, missing))}. "
            "A file's key is its relative path without the suffix."
        )
    return View(view.units, np.array(list(found), np.int64))


def _rows_as_files() -> _AsFiles:
    require("table", "pyarrow", purpose="Unpacking a table")
    from shardkit.jobs.unpack_rows import parquet_files

    return parquet_files


def _samples_as_files(view: View) -> Iterator[tuple[list[File], int]]:
    return ((_files(record), 1) for record in read_records(view))


def _files(record: Record) -> list[File]:
    """Leave out what came from no file, such as a class number, unless that is all there is."""
    key, data, original = record.key, record.fields, record.file_names or {}
    fields = [field for field in data if original.get(field, "") is not None] or data
    return [File(original.get(field) or f"{key}.{field}", field, data[field]) for field in fields]
