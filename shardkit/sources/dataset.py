"""A `Dataset` or a view as the source of a pack. Each of its blocks is read once."""

from collections.abc import Generator, Sequence

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset.block_map import BlockMap
from shardkit.dataset.dataset import Dataset, view_of
from shardkit.dataset.records import read_records
from shardkit.dataset.view import View
from shardkit.errors import InputError
from shardkit.extras import require
from shardkit.format.manifest import Manifest
from shardkit.format.rows import RowsLayout
from shardkit.format.samples import Record
from shardkit.sources.field_tags import followed_tags
from shardkit.sources.items import Items
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import About, Source


def open_dataset(dataset: Dataset, options: PackOptions, base: Manifest | None) -> Source:
    view = view_of(dataset)
    if len(dataset) != len(view):  # A subclass that has items of its own.
        return Items(dataset, options, base)
    if not (view.is_stored or options.fn):
        raise InputError(
            "This view's samples are made as they are read, so `pack` takes them only with an "
            "`fn` that returns the fields to store. To copy the data, pack the dataset itself."
        )
    if isinstance(view.units.layout, RowsLayout) and not options.fn and not _transforms(dataset):
        return open_table(view, options, base)
    return DatasetSamples(dataset, options, base)


def open_table(view: View, options: PackOptions, base: Manifest | None) -> Source:
    require("table", "pyarrow", purpose="Packing tables")
    from shardkit.sources.table.repacking import RepackedTable

    return RepackedTable(view, options, base)


def common_classes(manifests: Sequence[Manifest]) -> list[str]:
    """Return class names that hold for each of these datasets."""
    classes = max((list(each.classes) for each in manifests), key=len, default=[])
    if any(list(each.classes) != classes[: len(each.classes)] for each in manifests):
        raise InputError(
            "These datasets number their classes differently, so one `cls` would stand for "
            "several. Pack their images together, or keep the datasets apart."
        )
    return classes


class DatasetSamples(Items):
    def __init__(self, dataset: Dataset, options: PackOptions, base: Manifest | None) -> None:
        super().__init__(dataset, options, base)
        self._view = view = view_of(dataset)
        self._transforms = _transforms(dataset)
        self.in_processes = bool(options.fn) or self._transforms
        self._as_stored = not (self.in_processes or options.key_field or options.tag_field)
        self._joins_itself = options.join and base is not None
        self.recipe += view.content_fingerprint()
        blocks = BlockMap.of(view)
        self.fetched_bytes = int(blocks.mean_bytes.max(initial=0))
        self._windows = blocks.windows(options.seed) if options.shuffle else []
        self.mixing = "whole" if len(self._windows) <= 1 else "buffer"
        manifest = view.catalog.manifest
        # What the old manifest says of its samples need not hold for what `fn` makes of them.
        metadata = {"input": dict(manifest.source)} if options.fn else manifest.metadata
        self.about = About(
            classes=common_classes([base, manifest] if base else [manifest]),
            metadata={} if base else metadata,
        )

    def order(self, seed: int) -> NDArray[np.int64]:
        return np.concatenate([np.empty(0, np.int64), *self._windows])

    def stamp(self, position: int) -> bytes:
        """The recipe stands for all that is stored."""
        return super().stamp(position) if self._transforms else b""

    def fetch(self, positions: NDArray[np.int64]) -> Generator[Record, None, None]:
        return read_records(self._view.subset(positions))

    def read(self, position: int, fetched: Record) -> Sequence[Record]:
        if self._as_stored:
            return [fetched]
        if self._transforms:
            made = super().read(position, fetched)
        else:
            try:
                made = self._records({"__key__": fetched.key, **fetched.fields}, position)
            except Exception as error:
                self._blame(position, error)
        made = [_inheriting(record, fetched) for record in made]
        if self._joins_itself:
            return [new for record in made if (new := _only_changes(record, fetched))]
        return made


def _transforms(dataset: Dataset) -> bool:
    """Whether it is of a subclass whose samples may differ from those that are stored."""
    return type(dataset).__getitem__ is not Dataset.__getitem__


def _only_changes(made: Record, stored: Record) -> Record | None:
    """Leave out the fields that a function has passed on, and the tags that stay as they are."""
    if made.key != stored.key or not made.fields:
        return made
    old = stored.tags or {}
    tags = {name: tag for name, tag in (made.tags or {}).items() if tag != old.get(name)}
    fields = {
        name: data for name, data in made.fields.items() if data is not stored.fields.get(name)
    }
    if tags and not fields:  # A sample cannot be stored without a field.
        fields = dict([min(made.fields.items(), key=lambda field: len(field[1]))])
    return Record(made.key, fields, tags) if fields else None


def _inheriting(made: Record, stored: Record) -> Record:
    """Give a new sample the tags of the one that it was made from, and unchanged files' names."""
    names = stored.file_names if stored.file_names and made.key == stored.key else {}
    same = {f: name for f, name in names.items() if made.fields.get(f) == stored.fields.get(f)}
    tags = {**followed_tags(stored, made), **(made.tags or {})}
    return made._replace(tags=tags, file_names=same or None)
