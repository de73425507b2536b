"""Repacking shardkit's shards: checked, and with their keys, tags and classes as they were."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from shardkit.errors import CorruptDataError, InputError, warn
from shardkit.format import frames
from shardkit.format.footer import FOOTER_BYTES, decode_footer, footer_offset
from shardkit.format.manifest import SAMPLES_LAYOUT, Manifest, ShardEntry
from shardkit.format.samples import Record, decode_samples
from shardkit.shards.manifest import find_manifest
from shardkit.shards.reader import ShardReader
from shardkit.sources.inputs import InputFile, first_few, warn_of_left_out
from shardkit.sources.protocols import About, Log, Request


@dataclass(frozen=True, slots=True)
class Part:
    file: InputFile
    size: int
    entry: ShardEntry | None = None
    """What the manifest beside it says of it."""


def describe(files: Sequence[InputFile], request: Request) -> tuple[list[Part], About]:
    """Match files with the manifests beside them, and return what those say that still holds."""
    parts: list[Part] = []
    manifests = []
    for folder, group in groupby(sorted(files, key=_folder), _folder):
        if manifest := _manifest_in(folder, request):
            manifests.append(manifest)
            parts += _listed(folder, list(group), manifest, request)
        else:
            parts += (Part(file, _size(file)) for file in group)
    places = {file.name: place for place, file in enumerate(files)}
    parts.sort(key=lambda part: places[part.file.name])
    return parts, _about(manifests, request.base)


def own_shard(part: Part) -> ShardReader | None:
    store, name = part.file.store, part.file.name
    if part.entry:
        return ShardReader.open(store, replace(part.entry, name=name))
    return ShardReader.open_alone(store, name) if _has_footer(part) else None


def own_records(shard: ShardReader, part: Part, log: Log) -> Iterator[Record]:
    if shard.schema().get("layout", SAMPLES_LAYOUT) != SAMPLES_LAYOUT:
        raise InputError(
            f"{part.file.url} holds blocks of a table's rows, not samples. Pack the table again."
        )
    tags, file_names = shard.tags(), shard.file_names()
    log.advance(part.size - shard.blocks[-1].stored.end)
    for number, block in enumerate(shard.blocks):
        log.advance(block.stored.size)
        try:
            samples = shard.read_block(number, partial(decode_samples, count=block.samples))
        except CorruptDataError as error:
            log.bad(str(error))
            continue
        for at, sample in enumerate(samples, int(shard.blocks.starts[number])):
            own_tags = {name: column[at] for name, column in tags.items()}
            yield Record(sample.pop("__key__"), sample, own_tags, file_names[at] or None)


def _folder(file: InputFile) -> str:
    return file.name[: file.name.rfind("/") + 1]


def _size(file: InputFile) -> int:
    try:
        return file.size()
    except InputError:
        return 0  # Reading it will say what is wrong.


def _manifest_in(folder: str, request: Request) -> Manifest | None:
    try:
        return find_manifest(request.inputs.store, folder)
    except CorruptDataError:
        return None  # Other tools write a manifest.json too.


def _listed(
    folder: str, files: list[InputFile], manifest: Manifest, request: Request
) -> list[Part]:
    entries = {folder + entry.name: entry for entry in manifest.shards}
    if not any(map(folder.startswith, request.inputs.folders)):
        return [Part(file, _size(file), entries.get(file.name)) for file in files]
    if missing := sorted(entries.keys() - {file.name for file in files}):
        url = request.inputs.store.url
        request.log.bad(f"{url} lacks shards that its manifest lists: {first_few(missing)}.")
    strays = [file.name for file in files if file.name not in entries]
    warn_of_left_out(strays, "not listed in the dataset's manifest")
    return [Part(file, _size(file), entries[file.name]) for file in files if file.name in entries]


def _about(manifests: Sequence[Manifest], base: Manifest | None) -> About:
    everyone = [*([base] if base else []), *manifests]
    classes = max((list(each.classes) for each in everyone), key=len, default=[])
    if any(list(each.classes) != classes[: len(each.classes)] for each in everyone):
        raise InputError(
            "These datasets number their classes differently, so one `cls` would stand for "
            "several. Pack their images together, or keep the datasets apart."
        )
    if len(everyone) == 1:
        metadata = {name: value for name, value in everyone[0].source.items() if name != "kind"}
        return About(classes=classes, metadata=metadata)
    if sum("tiles" in each.source for each in everyone) > 1:
        warn(
            "Each of these datasets numbers its tiles from 0, so tiles of different scenes now "
            "share a number, and the manifest does not describe their scenes."
        )
    return About(classes=classes)


def _has_footer(part: Part) -> bool:
    if part.size < FOOTER_BYTES:
        return False
    try:
        with part.file.open() as stored:
            stored.seek(max(0, part.size - frames.SEEK_TRAILER.size))
            stored.seek(footer_offset(part.size, stored.read(frames.SEEK_TRAILER.size)))
            decode_footer(stored.read(FOOTER_BYTES))
    except (CorruptDataError, InputError):
        return False
    return True
