"""The source of `files` and `images`: each sample's files, with its class, record and mask."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shardkit.format.index import Tag
from shardkit.format.samples import Record
from shardkit.sources.classes import CLASS_FIELD
from shardkit.sources.file_samples import FileSamples
from shardkit.sources.jsonl.fields import FIELD as RECORD_FIELD
from shardkit.sources.labels.joining import MaskLabels, RecordLabels
from shardkit.sources.protocols import About, PositionalSource


@dataclass(eq=False)
class FileSource(PositionalSource):
    files: FileSamples
    kept: Sequence[int]
    """The samples of `files` that are packed. A position here is one in this list."""
    class_numbers: Sequence[int] | None
    records: RecordLabels | None
    masks: MaskLabels | None
    about: About = field(default_factory=About)

    def __len__(self) -> int:
        return len(self.kept)

    def read(self, position: int, fetched: None) -> Sequence[Record]:
        sample = self.kept[position]
        key, fields, file_names = self.files.read(sample)
        tags: dict[str, Tag] = {}
        if masks := self.masks:
            mask = masks.file(sample)
            fields[masks.field(mask.name)] = mask.read()
        if records := self.records:
            fields[RECORD_FIELD] = records.json(sample)
            for name, values in records.tags.items():
                tags[name] = values[records.numbers[sample]]
        if self.class_numbers:
            tags[CLASS_FIELD] = number = self.class_numbers[position]
            fields[CLASS_FIELD], file_names[CLASS_FIELD] = b"%d" % number, None
        return [Record(key, fields, tags or None, file_names or None)]

    def name(self, position: int) -> str:
        return self.files.url(self.kept[position])

    def stamp(self, position: int) -> bytes:
        sample = self.kept[position]
        stamp = self.files.stamp(sample)
        if self.masks:
            stamp += self.masks.file(sample).stamp()
        return stamp + self.records.json(sample) if self.records else stamp
