"""`tars`: WebDataset shards, and shardkit's own."""

from collections.abc import Iterator, Sequence

from shardkit.format.manifest import MANIFEST_NAME
from shardkit.format.samples import Record
from shardkit.sources.compressed import TAR_SUFFIXES
from shardkit.sources.dataset import open_table
from shardkit.sources.inputs import InputFile, Inputs, is_documentation
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log, OrderedSource, Request, Source
from shardkit.sources.tars.archive import is_archive, open_archive
from shardkit.sources.tars.grouping import archive_records
from shardkit.sources.tars.own import TarFile, describe, own_records, own_samples, whole_table

# What img2dataset, OpenCLIP, timm and shardkit keep beside their shards.
_COMPANIONS = (".json", ".parquet", ".idx", ".txt")


def recognise(inputs: Inputs, options: PackOptions) -> str | None:
    if not inputs.all_end_in(TAR_SUFFIXES + _COMPANIONS):
        return None
    if not any(name.lower().endswith(TAR_SUFFIXES) for name in inputs.names()):
        return None
    return "the files are tar archives, read as WebDataset shards"


def open_source(request: Request) -> Source:
    files = select_archives(request.inputs)
    request.snapshot.add(files)
    parts, about = describe(files, request)
    if table := whole_table(parts):
        return open_table(table, request.options, request.base)
    source = TarRecords(parts, b"".join(part.file.stamp() for part in parts))
    source.about = about
    return source


def select_archives(inputs: Inputs) -> list[InputFile]:
    if len(inputs) == 1:
        return list(inputs)
    return inputs.select(_may_be_archive, "tar archive", expected=MANIFEST_NAME)


def _may_be_archive(file: InputFile) -> bool:
    name = file.name.lower()
    if name.endswith(TAR_SUFFIXES):
        return True
    return not name.endswith(_COMPANIONS) and not is_documentation(name) and is_archive(file)


class TarRecords(OrderedSource[TarFile]):
    def __init__(self, parts: Sequence[TarFile], stamp: bytes) -> None:
        self.parts, self.stamp = parts, stamp

    def records(self, part: TarFile, log: Log) -> Iterator[Record]:
        if view := own_samples(part):
            yield from own_records(view, part, log)
            return
        with open_archive(part.file, log) as archive:
            if archive is not None:
                yield from archive_records(archive, log)
