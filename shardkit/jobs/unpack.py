"""A dataset's samples, back as files."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardkit.errors import InputError, warn
from shardkit.extras import require
from shardkit.format.index import FileNames
from shardkit.format.manifest import SAMPLES_LAYOUT, Manifest
from shardkit.format.samples import Sample, decode_samples
from shardkit.jobs.blocks import read_in_order
from shardkit.jobs.folder import File, Folder
from shardkit.progress import SILENT, Progress
from shardkit.shards.manifest import read_manifest
from shardkit.shards.reader import ShardReader
from shardkit.storage.opening import StorageOptions, Url, open_store
from shardkit.storage.store import Store
from shardkit.units import plural


@dataclass(frozen=True, slots=True)
class Unpacked:
    dest: str
    samples: int
    files: int
    bytes: int
    already_there: int
    """Of `files`, those that an earlier run had written."""
    renamed: int


class _Part(NamedTuple):
    """The wanted samples of one shard."""

    shard: ShardReader
    positions: Collection[int]


def unpack(
    url: Url,
    dest: str | os.PathLike[str],
    *,
    keys: Collection[str] | None = None,
    storage_options: StorageOptions = None,
    progress: Progress = SILENT,
) -> Unpacked:
    """Write every sample, or those with one of `keys`, into the local folder `dest`."""
    store = open_store(url, storage_options)
    manifest = read_manifest(store)
    as_files = _samples_as_files if manifest.layout == SAMPLES_LAYOUT else _rows_as_files(manifest)
    parts: Iterable[_Part]
    if keys:
        parts = _find(store, manifest, keys, progress)
        total = sum(len(part.positions) for part in parts)
    else:
        parts = (
            _Part(ShardReader.open(store, entry), range(entry.samples)) for entry in manifest.shards
        )
        total = manifest.samples
    progress.start("Unpacking", total, "samples")
    with Folder(dest) as folder:
        for part in parts:
            for files, samples in as_files(part):
                folder.add(files)
                progress.advance(samples)
    if folder.renamed:
        warn(
            f"{plural(folder.renamed, 'file')} got another name, since the original was taken, too "
            f"long or led out of the folder. The first: {folder.first_rename}."
        )
    return Unpacked(
        folder.path, total, folder.files, folder.bytes, folder.already_there, folder.renamed
    )


def _find(
    store: Store, manifest: Manifest, keys: Collection[str], progress: Progress
) -> list[_Part]:
    wanted, missing, parts = set(keys), set(keys), []
    progress.start("Searching", len(manifest.shards), "shards")
    for entry in manifest.shards:  # All of them, since a key can repeat in another shard.
        shard = ShardReader.open(store, entry)
        if found := {at: key for at, key in enumerate(shard.keys()) if key in wanted}:
            parts.append(_Part(shard, found))
            missing.difference_update(found.values())
        progress.advance(1)
    if missing:
        raise InputError(
            f"{store.url} has no sample with the key {', '.join(map(repr, sorted(missing)))}. "
            "A file's key is its relative path without the suffix."
        )
    return parts


def _rows_as_files(manifest: Manifest) -> Callable[[_Part], Iterator[tuple[list[File], int]]]:
    require("table", "pyarrow", purpose="Unpacking a table")
    from shardkit.jobs.unpack_rows import ParquetFiles

    files = ParquetFiles(manifest)
    return lambda part: (([file], rows) for file, rows in files.of(*part))


def _samples_as_files(part: _Part) -> Iterator[tuple[list[File], int]]:
    shard, blocks = part.shard, part.shard.blocks
    file_names = shard.file_names()
    numbers: Sequence[int] = range(len(blocks))
    if len(part.positions) < len(file_names):
        numbers = sorted({blocks.block_of(position) for position in part.positions})

    def decode(number: int, raw: memoryview) -> Iterable[tuple[int, Sample]]:
        samples = decode_samples(raw, int(blocks.samples[number]))
        return enumerate(samples, int(blocks.starts[number]))

    for block in read_in_order(shard, numbers, decode):
        for position, sample in block:
            if position in part.positions:
                yield _files(sample, file_names[position]), 1


def _files(sample: Sample, original: FileNames) -> list[File]:
    """Leave out what came from no file, such as a class number, unless that is all there is."""
    key = sample.pop("__key__")
    fields = [field for field in sample if original.get(field, "") is not None] or sample
    return [File(original.get(field) or f"{key}.{field}", field, sample[field]) for field in fields]
