"""A join to a table. A column that the table has already keeps its type and its codes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from shardkit.dataset.keys import read_keys
from shardkit.dataset.positions import Positions
from shardkit.dataset.records import RecordBatch
from shardkit.dataset.tags import read_tag
from shardkit.dataset.view import View
from shardkit.errors import InputError
from shardkit.format.manifest import ROWS_LAYOUT
from shardkit.format.revisions import Contents
from shardkit.format.rows import Numbers, RowsLayout, encode_rows, room_for_rows, storable
from shardkit.format.rows_schema import FLOATS, Field, Schema, holds
from shardkit.packing.shards import PackedShard
from shardkit.packing.stored_blocks import EncodedRows
from shardkit.shards.catalog import Catalog
from shardkit.sources.drafts import Draft
from shardkit.sources.options import PackOptions

Column = Numbers | list[Any]


class JoinedRows:
    def __init__(self, values: View, keyed: View, catalog: Catalog, options: PackOptions) -> None:
        """`values` has the columns, and `keyed` the keys and tags of the same rows."""
        self._old, given = catalog.manifest, values.catalog.manifest
        self._schema = Schema.from_json(self._old.schema)
        self._had = {field.name: field for field in self._schema.fields}
        self._given_words = given.source.get("vocabularies", {})
        self._codes = {
            name: {word: code for code, word in enumerate(words)}
            for name, words in self._old.source.get("vocabularies", {}).items()
        }
        own_keys = (options.key_field, self._old.source.get("key_field"))
        self._fields = {
            field.name: self._as_stored(field, has_codes=options.fn is not None)
            for field in Schema.from_json(given.schema).fields
            if field.name not in own_keys
        }
        if not self._fields:
            raise InputError("The input has no column but its keys, so nothing was joined.")
        self._layer = Schema(tuple(self._fields.values()), self._schema.text_keys)
        self.shard_schema = {"layout": ROWS_LAYOUT, **self._layer.to_json()}
        self.replaced = {name: len(values) for name in self._fields if name in self._had}
        self.stale_tags = [name for name in self._fields if name in self._old.tags]
        self._is_complete = len(values) == self._old.samples
        self._keys = np.array(read_keys(keyed), object if self._schema.text_keys else np.int64)
        self._tags = {name: read_tag(keyed, name) for name in keyed.units.tag_names}
        self._compressed, self._done = options.zstd_level is not None, 0
        row_bytes = values.units.raw_bytes.sum() / values.units.starts[-1]
        self._block_rows = max(1, int(room_for_rows(self._layer, options.block_bytes) / row_bytes))

    def drafts(self, batch: RecordBatch, positions: Positions) -> Iterator[Draft]:
        for start in range(0, len(batch), self._block_rows):
            block = batch.take(slice(start, start + self._block_rows))
            rows = slice(self._done, self._done + len(block))
            self._done = rows.stop
            fields = [
                storable(target, self._converted(field, found, target), self._compressed)
                for field, found in cast(RowsLayout, block.layout).fields(block.columns)
                if (target := self._fields.get(field.name))
            ]
            keys = self._keys[rows].tolist() if self._schema.text_keys else self._keys[rows]
            number = int(positions[start] if self._schema.text_keys else keys[0])
            tags = {name: values[rows].tolist() for name, values in self._tags.items()}
            yield EncodedRows(encode_rows(number, keys, fields, tags, compressed=self._compressed))

    def describe(self, shards: Sequence[PackedShard]) -> tuple[Contents, dict[str, Any]]:
        fields, words = dict(self._had), {name: list(codes) for name, codes in self._codes.items()}
        for name, new in self._fields.items():
            if old := self._had.get(name):
                ends = [*old.range, *new.range] if old.range and new.range else []
                bounds = (min(ends), max(ends)) if ends else None
                fields[name] = replace(old, nulls=old.nulls or new.nulls, range=bounds)
            else:
                fields[name] = replace(new, nulls=new.nulls or not self._is_complete)
                words |= {c: self._given_words[c] for c in new.columns if c in self._given_words}
        changes = {
            "schema": replace(self._schema, fields=tuple(fields.values())).to_json(),
            "source": {**self._old.source, **({"vocabularies": words} if words else {})},
        }
        return Contents([], self._layer.to_json()), changes

    def _as_stored(self, new: Field, has_codes: bool) -> Field:
        """Return a column of the input as the layer holds it."""
        old = self._had.get(new.name)
        for other in self._had.values():
            shared = {other.name, *other.columns} & {new.name, *new.columns}
            if shared and (other.name, other.stack) != (new.name, new.stack):
                raise _cannot_replace(min(shared), "it is not stacked as the table's is")
        if old is None:
            return new
        coded = [name for name in old.columns if name in self._codes or name in self._given_words]
        if new.name in self._codes and not has_codes:
            return replace(old, nulls=new.nulls or not new.numeric, range=None)
        if coded:
            raise _cannot_replace(coded[0], "its codes could stand for other values")
        if new.type == old.type:
            return new
        if new.numeric and old.numeric:
            return replace(old, nulls=new.nulls, range=None)
        raise _cannot_replace(new.name, f"it holds {new.type}, and the table's {old.type}")

    def _converted(self, field: Field, found: Column, target: Field) -> Column:
        if field.name in self._codes:
            return self._coded(field, found, target)
        if isinstance(found, list) or field.type == target.type:
            return found
        given = found.values if found.null is None else np.where(found.null, 0, found.values)
        with np.errstate(all="ignore"):
            values = given.astype(str(target.type))
        is_rounded = target.type in FLOATS and (np.isfinite(values) == np.isfinite(given)).all()
        if not (is_rounded or np.array_equal(values, given)):
            raise _cannot_replace(field.name, f"its values do not fit the table's {target.type}")
        return Numbers(values, found.null)

    def _coded(self, field: Field, found: Column, target: Field) -> Numbers:
        """Number the values as the table does, and new ones after its own."""
        codes = self._codes[field.name]
        words = found if isinstance(found, list) else _with_none(found)
        if own := self._given_words.get(field.name):
            words = [None if code is None else own[int(code)] for code in words]
        if len({type(each) for each in [*words, next(iter(codes), None)] if each is not None}) > 1:
            raise _cannot_replace(field.name, "its values have another type than the table's")
        values = [0 if word is None else codes.setdefault(word, len(codes)) for word in words]
        if target.type not in FLOATS and not holds(str(target.type), 0, len(codes) - 1):
            raise _cannot_replace(field.name, f"{target.type} has too few codes for its values")
        null = np.array([word is None for word in words]) if target.nulls else None
        return Numbers(np.array(values, str(target.type)), null)


def _cannot_replace(name: str, reason: str) -> InputError:
    return InputError(
        f"The input's column {name!r} cannot replace the table's: {reason}. Give it another name, "
        "leave it out with --columns, or read it as the table's with --dtype or --stack."
    )


def _with_none(found: Numbers) -> list[Any]:
    masked = np.ma.masked_array(found.values, False if found.null is None else found.null)
    return list(masked.tolist())
