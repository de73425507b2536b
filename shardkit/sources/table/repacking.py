"""A packed table, or a view of one, as a table again: with its types, codes, keys and tags."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import msgpack
import numpy as np

from shardkit.dataset.block_map import BlockMap
from shardkit.dataset.positions import Positions
from shardkit.dataset.records import RecordBatch, read_batches
from shardkit.dataset.view import View
from shardkit.errors import InputError, UsageError
from shardkit.format.manifest import ROWS_LAYOUT, Manifest
from shardkit.format.rows import Numbers, RowsLayout, room_for_rows
from shardkit.format.rows_arrays import Array
from shardkit.format.rows_schema import Field, Schema
from shardkit.sources.drafts import Draft
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import About, Log, RowSource
from shardkit.sources.table.blocks import RowsDraft, is_unpacked
from shardkit.sources.table.shuffle_rows import SIZE, RowArrays, blocks
from shardkit.sources.table.survey import joined_range


class RepackedTable(RowSource[Positions]):
    """A part is a window of the view's indices, in the order in which they are written."""

    def __init__(self, view: View, options: PackOptions, base: Manifest | None) -> None:
        manifest = _as_read(view)
        self._view = view
        self._schema = schema = Schema.from_json(manifest.schema)
        self._vocabularies = manifest.source.get("vocabularies", {})
        self._block_bytes, self._compressed = options.block_bytes, options.zstd_level is not None
        self._first_number = base.written if base else 0
        self._new_tags = options.tag_field
        _check_options(options, schema)
        block_map = BlockMap.of(view)
        self._row_bytes = int(block_map.mean_bytes.max(initial=0))
        self.parts = block_map.windows(options.seed if options.shuffle else None)
        self.stamp = view.content_fingerprint().encode()
        # The packer refuses to append rows to other samples, and says why.
        if base and base.layout == ROWS_LAYOUT:
            self.about = _appended(base, manifest)
        else:
            self.about = About(manifest.classes, manifest.metadata, manifest.schema)

    def size(self, part: Positions) -> int:
        return len(part) * self._row_bytes

    def drafts(self, parts: Sequence[Positions], log: Log, seed: str | None) -> Iterator[Draft]:
        room = room_for_rows(self._schema, self._block_bytes)
        layout = cast(RowsLayout, self._view.units.layout)
        for rows in blocks(self._rows(parts, layout, log), room, seed=None):
            yield RowsDraft(rows, self._schema, self._compressed)

    def _rows(
        self, parts: Sequence[Positions], layout: RowsLayout, log: Log
    ) -> Iterator[RowArrays]:
        indices = np.concatenate([np.empty(0, np.int64), *parts])
        with closing(read_batches(self._view.subset(indices))) as batches:
            for batch in batches:
                numbers, indices = indices[: len(batch)], indices[len(batch) :]
                arrays = self._arrays(batch, layout)
                arrays["number"] = numbers + self._first_number
                log.advance(self.size(numbers))
                yield RowArrays(arrays)

    def _arrays(self, batch: RecordBatch, layout: RowsLayout) -> dict[str, Array]:
        keys = layout.keys(batch.columns)
        if self._schema.text_keys:
            arrays = {"key": _objects(keys)}
            sizes = _lengths(_packed(keys))
        else:
            arrays = {"key": np.array(keys, np.int64)}
            sizes = np.full(len(batch), arrays["key"].itemsize)
        arrays |= {f"tag {name}": values for name, values in batch.tags.items()}
        for n, (field, found) in enumerate(layout.fields(batch.columns)):
            if field.name in self._new_tags:
                arrays[f"tag {field.name}"] = _objects(self._tag(field, found))
            if isinstance(found, list):
                packed = _packed(found)
                arrays[f"c{n}"] = _objects(found) if is_unpacked(field.type) else packed
                sizes += _lengths(packed)
                continue
            values, null = found
            if null is not None:
                values[null] = 0
                arrays[f"c{n}.null"] = null
                sizes += null[:1].nbytes
            arrays[f"c{n}"] = values.astype(field.held_as, copy=False)
            sizes += arrays[f"c{n}"][:1].nbytes
        return {**arrays, SIZE: sizes}

    def _tag(self, field: Field, found: Numbers | list[Any]) -> list[Any]:
        if isinstance(found, list):
            return found
        values = np.ma.masked_array(
            found.values, False if found.null is None else found.null
        ).tolist()
        if (words := self._vocabularies.get(field.name)) is None:
            return list(values)
        return [None if code is None else words[int(code)] for code in values]


def _as_read(view: View) -> Manifest:
    """Return the manifest without the columns that `fields=` leaves out."""
    manifest, schema = view.catalog.manifest, cast(RowsLayout, view.units.layout).schema
    source, names = dict(manifest.source), {field.name for field in schema.fields}
    if words := source.get("vocabularies"):
        source["vocabularies"] = {name: words[name] for name in words if name in names}
    return replace(manifest, schema=schema.to_json(), source=source)


def _check_options(options: PackOptions, schema: Schema) -> None:
    if options.key_field:
        raise UsageError("A packed table keeps its keys. For others, pack its input again.")
    simple = [f.name for f in schema.fields if (f.numeric or f.type == "text") and not f.stack]
    for name in options.tag_field:
        if name not in simple:
            raise InputError(f"The table has no column {name!r} of numbers or text to tag by.")


def _appended(base: Manifest, added: Manifest) -> About:
    """Describe two tables as one, which needs the same columns and codes that mean the same."""
    old, new = Schema.from_json(base.schema), Schema.from_json(added.schema)
    old_words, new_words = (each.source.get("vocabularies", {}) for each in (base, added))
    forms = [[(f.name, f.type, f.stack) for f in each.fields] for each in (old, new)]
    if forms[0] != forms[1] or old.text_keys != new.text_keys or set(old_words) != set(new_words):
        raise InputError(
            "The two tables differ in their columns, types or keys, so one cannot be appended to "
            "the other. Pack it elsewhere."
        )
    vocabularies = {}
    for name in old_words:
        shorter, vocabularies[name] = sorted([old_words[name], new_words[name]], key=len)
        if vocabularies[name][: len(shorter)] != shorter:
            raise InputError(
                f"The two tables give the column {name!r} different codes, so one cannot be "
                "appended to the other. Pack their inputs together."
            )
    fields = tuple(map(_widened, old.fields, new.fields))
    rows = max(each.source.get("rows_read", each.samples) for each in (base, added))
    metadata = {"rows_read": rows} | ({"vocabularies": vocabularies} if vocabularies else {})
    return About(metadata=metadata, schema=replace(old, fields=fields).to_json())


def _widened(old: Field, new: Field) -> Field:
    bounds = old.range and new.range and joined_range([old.range, new.range])
    return replace(old, nulls=old.nulls or new.nulls, range=bounds)


def _objects(values: Sequence[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def _packed(values: Sequence[Any]) -> Array:
    return _objects(list(map(msgpack.Packer().pack, values)))


def _lengths(values: Array) -> Array:
    return np.fromiter(map(len, values), np.int64, len(values))
