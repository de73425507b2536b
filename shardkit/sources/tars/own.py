"""Repacking shardkit's shards: checked, and with their keys, tags and classes as they were."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from shardkit.dataset.records import read_batches
from shardkit.dataset.units import StoredSamples
from shardkit.dataset.view import View
from shardkit.errors import CorruptDataError, InputError, warn
from shardkit.format import frames
from shardkit.format.footer import FOOTER_BYTES, decode_footer, footer_offset
from shardkit.format.manifest import ROWS_LAYOUT, SAMPLES_LAYOUT, Manifest, ShardEntry
from shardkit.format.samples import Record
from shardkit.shards.catalog import Catalog
from shardkit.shards.manifest import find_manifest
from shardkit.shards.reader import ShardReader
from shardkit.sources.dataset import common_classes
from shardkit.sources.earlier_packs import only_whole
from shardkit.sources.inputs import InputFile, first_few, warn_of_left_out
from shardkit.sources.protocols import About, Log, Request


class DamagedInputError(CorruptDataError, InputError):
    """A shard that was named as an input is damaged."""


@dataclass(frozen=True, slots=True)
class TarFile:
    file: InputFile
    size: int
    catalog: Catalog | None = None
    """The dataset whose manifest lists it."""
    number: int = 0
    """Its place in that list."""


def describe(files: Sequence[InputFile], request: Request) -> tuple[list[TarFile], About]:
    """Match files with the manifests beside them, and return what those say that still holds."""
    parts: list[TarFile] = []
    manifests = []
    for folder, group in groupby(sorted(files, key=_folder), _folder):
        if (catalog := _dataset_in(folder, request)) is not None:
            manifests.append(catalog.manifest)
            parts += _listed(folder, list(group), catalog, request)
        else:
            parts += (TarFile(file, file.size_or_zero()) for file in group)
    places = {file.name: place for place, file in enumerate(files)}
    parts.sort(key=lambda part: places[part.file.name])
    return parts, _about(manifests, request.base)


def whole_table(parts: Sequence[TarFile]) -> View | None:
    """Return the table that has just these shards, if there is one."""
    catalog = parts[0].catalog if parts else None
    if not catalog or catalog.manifest.layout != ROWS_LAYOUT:
        return None
    is_whole = len(parts) == len(catalog) and all(part.catalog is catalog for part in parts)
    return View(StoredSamples(catalog)) if is_whole else None


def own_samples(part: TarFile) -> View | None:
    """Return the samples of a shard, or None if the file is some other tar."""
    if not (catalog := part.catalog or _catalog_of_one(part)):
        return None
    if catalog.manifest.layout != SAMPLES_LAYOUT:
        raise _holds_rows(part)
    return View(
        StoredSamples(catalog),
        np.arange(catalog.starts[part.number], catalog.starts[part.number + 1]),
    )


def own_records(view: View, part: TarFile, log: Log) -> Iterator[Record]:
    """Yield a shard's samples. --skip-bad salvages those outside its damaged blocks."""

    def skip(error: Exception) -> bool:
        if is_damage := isinstance(error, CorruptDataError):
            _report_damage(str(error), log)
        return is_damage

    done = 0
    for batch in read_batches(view, skip):
        yield from batch.records()
        log.advance(share := part.size * len(batch) // len(view))
        done += share
    log.advance(part.size - done)


def _report_damage(problem: str, log: Log) -> None:
    """Give no advice to skip it, since the remedy is a sound copy."""
    try:
        log.bad(problem)
    except InputError:
        raise DamagedInputError(problem) from None


def _holds_rows(part: TarFile) -> InputError:
    return InputError(
        f"{part.file.url} holds blocks of a table's rows. A table can be repacked only whole and "
        "by itself: name its folder and nothing else."
    )


def _catalog_of_one(part: TarFile) -> Catalog | None:
    """Describe a shard that no manifest lists by its own index."""
    store, name = part.file.store, part.file.name
    if not (offset := _footer_offset(part)):
        return None
    shard = ShardReader.open_alone(store, name)
    if shard.schema().get("layout", SAMPLES_LAYOUT) != SAMPLES_LAYOUT:
        raise _holds_rows(part)
    entry = ShardEntry(
        name=name,
        bytes=part.size,
        raw_bytes=int(shard.blocks.raw_bytes.sum()),
        samples=int(shard.blocks.starts[-1]),
        blocks=len(shard.blocks),
        sha256="",
        footer_offset=offset,
        footer_checksum=f"{shard.footer.checksum:016x}",
    )
    return Catalog(store, Manifest([entry], tags=sorted(shard.tags())))


def _folder(file: InputFile) -> str:
    return file.name[: file.name.rfind("/") + 1]


def _dataset_in(folder: str, request: Request) -> Catalog | None:
    """Return the dataset with its shards named as the inputs are, which may lie in a zip."""
    try:
        manifest = find_manifest(request.inputs.store, folder)
    except CorruptDataError:
        return None  # Other tools write a manifest.json too.
    if not manifest:
        return None
    if manifest.revisions:
        raise only_whole(request.inputs.store, folder)
    shards = [replace(entry, name=folder + entry.name) for entry in manifest.shards]
    return Catalog(request.inputs.store, replace(manifest, shards=shards))


def _listed(
    folder: str, files: list[InputFile], catalog: Catalog, request: Request
) -> list[TarFile]:
    numbers = {entry.name: n for n, entry in enumerate(catalog.manifest.shards)}
    listed = [file for file in files if file.name in numbers]
    parts = [TarFile(file, file.size_or_zero(), catalog, numbers[file.name]) for file in listed]
    others = [file for file in files if file.name not in numbers]
    if not any(map(folder.startswith, request.inputs.folders)):
        return parts + [TarFile(file, file.size_or_zero()) for file in others]
    if missing := sorted(numbers.keys() - {file.name for file in files}):
        lacking = f"{catalog.store.url} lacks shards that its manifest lists: {first_few(missing)}."
        _report_damage(lacking, request.log)
    warn_of_left_out([file.name for file in others], "not listed in the dataset's manifest")
    return parts


def _about(manifests: Sequence[Manifest], base: Manifest | None) -> About:
    everyone = [*([base] if base else []), *manifests]
    classes = common_classes(everyone)
    if len(everyone) == 1:
        return About(classes=classes, metadata=everyone[0].metadata)
    if sum("tiles" in each.source for each in everyone) > 1:
        warn(
            "Each of these datasets numbers its tiles from 0, so tiles of different scenes now "
            "share a number, and the manifest does not describe their scenes."
        )
    return About(classes=classes)


def _footer_offset(part: TarFile) -> int | None:
    if part.size < FOOTER_BYTES:
        return None
    try:
        with part.file.open() as stored:
            stored.seek(max(0, part.size - frames.SEEK_TRAILER.size))
            offset = stored.seek(footer_offset(part.size, stored.read(frames.SEEK_TRAILER.size)))
            decode_footer(stored.read(FOOTER_BYTES))
    except (CorruptDataError, InputError):
        return None
    return offset
