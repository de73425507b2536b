"""A join to a dataset of samples."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from shardkit.dataset.positions import Positions
from shardkit.dataset.records import RecordBatch, read_records
from shardkit.dataset.revised import samples_of
from shardkit.dataset.view import View
from shardkit.errors import InputError
from shardkit.format.manifest import ROWS_LAYOUT, SAMPLES_LAYOUT, Manifest
from shardkit.format.revisions import Contents
from shardkit.format.rows_schema import KEY
from shardkit.format.samples import Record, checked_tar_bytes
from shardkit.packing.shards import PackedShard
from shardkit.shards.catalog import Catalog
from shardkit.sources.classes import CLASS_FIELD, class_number
from shardkit.sources.drafts import BlockCutter, Draft
from shardkit.sources.field_tags import has_value_for
from shardkit.sources.json_rows import json_rows, python_values
from shardkit.sources.jsonl.fields import FIELD
from shardkit.sources.options import PackOptions


class JoinedSamples:
    def __init__(
        self, values: View, positions: Positions, catalog: Catalog, options: PackOptions
    ) -> None:
        self.shard_schema: dict[str, Any] = {"layout": SAMPLES_LAYOUT}
        self.replaced: dict[str, int] = Counter()
        self.stale_tags: list[str] = []
        self._old, given = catalog.manifest, values.catalog.manifest
        self._block_bytes, self._first = options.block_bytes, int(positions[0])
        self._classes = _common_classes(self._old, given, len(positions), catalog.store.url)
        is_table = given.layout == ROWS_LAYOUT
        self._records = _rows_as_records(given) if is_table else RecordBatch.records
        counts = {name: self._old.fields.get(name, 0) for name in given.fields or [FIELD]}
        self._in_all = {name for name, count in counts.items() if count == self._old.stored_samples}
        # Only the samples themselves say whether they have a field that some lack.
        in_some = [name for name, count in counts.items() if count and name not in self._in_all]
        view = View(samples_of(catalog, in_some), positions)
        self._stored = read_records(view) if in_some else None

    def drafts(self, batch: RecordBatch, positions: Positions) -> Iterator[Draft]:
        cutter = BlockCutter(self._block_bytes)
        for record in map(self._with_tags, self._records(batch)):
            had = next(self._stored).fields if self._stored else ()
            for name in record.fields:
                self.replaced[name] += name in self._in_all or name in had
            if draft := cutter.add(record, checked_tar_bytes(record)):
                yield draft
        if positions[0] == self._first:
            self.stale_tags = list(filter(partial(has_value_for, record.fields), self._old.tags))
        if draft := cutter.flush():
            yield draft

    def describe(self, shards: Sequence[PackedShard]) -> tuple[Contents, dict[str, Any]]:
        added = sum((Counter(shard.fields) for shard in shards), Counter[str]())
        fields = Counter(self._old.fields) + added - Counter(self.replaced)
        return Contents(sorted(added), {}), {"fields": dict(fields), "classes": self._classes}

    def _with_tags(self, record: Record) -> Record:
        """Drop the tags that set nothing, and let the tag `cls` follow its field."""
        tags = {name: tag for name, tag in (record.tags or {}).items() if tag is not None}
        number = class_number(record.fields.get(CLASS_FIELD, b""))
        if CLASS_FIELD in self._old.tags and number is not None:
            tags.setdefault(CLASS_FIELD, number)
        return record._replace(tags=tags)


def _common_classes(old: Manifest, given: Manifest, joined: int, url: str) -> Sequence[str]:
    if CLASS_FIELD not in given.fields:
        return old.classes
    if given.classes and not old.classes and CLASS_FIELD in old.fields and joined < old.samples:
        raise InputError(
            f"{url} has `cls` numbers without names, so the input's classes would misname those "
            "that the join leaves. Join all the samples, or pass --from files if the folders are "
            "no classes."
        )
    shorter, longer = sorted([list(old.classes), list(given.classes)], key=len)
    if longer[: len(shorter)] != shorter:
        raise InputError(
            f"The input numbers its classes otherwise than {url}. Give --like with that dataset, "
            "or --from files if the folders are no classes."
        )
    return longer


def _rows_as_records(table: Manifest) -> Callable[[RecordBatch], Iterable[Record]]:
    from shardkit.sources.table.arrow_rows import ArrowConverter

    converter = ArrowConverter(table)

    def records(batch: RecordBatch) -> Iterator[Record]:
        rows = converter.table(batch.columns)
        columns = {name: python_values(rows[name]) for name in rows.column_names}
        keys = columns.pop(KEY)
        if not columns:
            raise InputError("The input has no column but its keys, so nothing was joined.")
        for row, (key, data) in enumerate(zip(keys, json_rows(columns), strict=True)):
            yield Record(key, {FIELD: data}, {name: tags[row] for name, tags in batch.tags.items()})

    return records
