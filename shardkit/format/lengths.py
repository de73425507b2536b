"""The lengths of 1-D arrays and of a table's lists, from which rows of tokens are planned.

Each sample's length is in a section of its own. Each block's total is in the schema section, which
stays small however many samples a shard has.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from shardkit.format import index, tar
from shardkit.format.index import BlockTable
from shardkit.format.rows_schema import NUMERIC, Schema

NO_ARRAY = -1
"""The length of a sample that lacks the field, or has something else in it."""

_TOTALS = "totals"
_NPY_MAGIC = b"\x93NUMPY"
_NPY_TYPE = re.compile(rb"""descr['"] *: *['"]([<>|=]?(?:b1|[iu][1248]|f[248]))['"]""")
_NPY_LENGTH = re.compile(rb"""shape['"] *: *\( *(\d{1,10})L? *, *\)""")
_TYPES = {np.dtype(order + np.dtype(name).char).str for name in NUMERIC for order in "<>"}
# The bytes after msgpack's first that hold a long array's length.
_LENGTH_BYTES = {0xDC: 2, 0xDD: 4}


class Lengths(NamedTuple):
    """Of one field."""

    types: frozenset[str]
    """NumPy's names for the types of the arrays that are not empty, such as `<u2`."""
    counts: NDArray[np.signedinteger[Any]]
    """One for each sample or, as totals, for each block."""


def flat_array(npy: bytes | memoryview) -> NDArray[Any] | None:
    """Return the array in a `.npy` file, with no copy, if it has one axis of plain numbers."""
    if len(npy) < 12 or npy[:6] != _NPY_MAGIC:
        return None
    header = 10 if npy[6] == 1 else 12
    start = header + int.from_bytes(npy[8:header], "little")
    type, length = _NPY_TYPE.search(npy, header, start), _NPY_LENGTH.search(npy, header, start)
    if not (type and length):
        return None
    dtype = np.dtype(type[1].decode())
    whole = len(npy) == start + int(length[1]) * dtype.itemsize
    return np.frombuffer(npy, dtype, offset=start) if whole else None


def is_npy(field: str) -> bool:
    return field.rpartition(".")[2] == "npy"


def array_lengths(
    samples: Sequence[Mapping[str, bytes | memoryview]], fields: Iterable[str]
) -> dict[str, Lengths]:
    """Measure each `.npy` field in which some sample has a flat array."""
    found = {}
    for field in sorted(filter(is_npy, fields)):
        arrays = [flat_array(sample.get(field, b"")) for sample in samples]
        counts = np.array([NO_ARRAY if array is None else len(array) for array in arrays])
        if counts.max() > NO_ARRAY:
            types = {array.dtype for array in arrays if array is not None and len(array)}
            found[field] = Lengths(frozenset(dtype.str for dtype in types), counts)
    return found


def number_lists(schema: Schema) -> dict[str, tuple[str, np.dtype[Any]]]:
    """Return the member and the items' type of each column that holds lists of numbers."""
    return {
        field.name: (f"c{number}.mp", np.dtype(field.type["list"]))
        for number, field in enumerate(schema.fields)
        if isinstance(field.type, dict) and field.type.get("list") in NUMERIC
    }


def list_lengths(raw: bytes, schema: Schema) -> dict[str, Lengths]:
    """Measure each column of lists of numbers in a block of rows. A null counts as empty."""
    if not (columns := number_lists(schema)):
        return {}
    members = table_members(memoryview(raw))
    return {
        name: Lengths(frozenset([dtype.str]), np.array(_msgpack_lengths(members[member])))
        for name, (member, dtype) in columns.items()
    }


def table_members(raw: memoryview) -> dict[str, memoryview]:
    found = zip(*tar.members_one_by_one(raw), strict=True)
    return {name.partition(".")[2]: raw[start:stop] for name, start, stop in found}


def _msgpack_lengths(lists: memoryview) -> list[int]:
    """Step over the items, which takes a tenth of the time of unpacking them."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(lists))
    unpacker.feed(lists)
    lengths = []
    for _ in range(unpacker.read_array_header()):
        at = unpacker.tell()
        unpacker.skip()
        if width := _LENGTH_BYTES.get(lists[at]):
            lengths.append(int.from_bytes(lists[at + 1 : at + 1 + width], "big"))
        else:
            lengths.append(lists[at] & 0x0F)  # This is 0 for nil too.
    return lengths


def to_value(fields: Mapping[str, Lengths]) -> dict[str, list[Any]]:
    """Return what the index stores for a block's lengths, or for a shard's totals."""
    value = {}
    for name, (types, counts) in fields.items():
        narrowest = np.min_scalar_type(-1 - int(counts.max())).newbyteorder("<")
        value[name] = [sorted(types), counts.astype(narrowest).tobytes()]
    return value


def decode_lengths(section: memoryview, blocks: BlockTable) -> dict[str, Lengths]:
    """Return each field's length in every sample of the shard."""
    values, sizes = index.decode_values(section), blocks.samples.tolist()
    with index.well_formed():
        values += [None] * (len(blocks) - len(values))
        by_block = [_from_value(value, size) for value, size in zip(values, sizes, strict=True)]
    found = {}
    for name in set().union(*by_block):
        parts = (own.get(name) or no_arrays(n) for own, n in zip(by_block, sizes, strict=True))
        types, counts = zip(*parts, strict=True)
        found[name] = Lengths(frozenset().union(*types), np.concatenate(counts))
    return found


def decode_totals(section: memoryview, blocks: BlockTable) -> dict[str, Lengths]:
    with index.well_formed():
        [schema] = index.decode_values(section)
        return _from_value(dict(schema).get(_TOTALS), len(blocks))


def no_arrays(samples: int) -> Lengths:
    return Lengths(frozenset(), np.full(samples, NO_ARRAY, np.int8))


def _from_value(value: Any, count: int) -> dict[str, Lengths]:
    fields = {}
    for name, (types, data) in dict(value or {}).items():
        counts = np.frombuffer(data, f"<i{len(data) // count}").reshape(count)
        if not _TYPES.issuperset(types) or counts.min() < NO_ARRAY:
            raise ValueError("expected the types and lengths of arrays")
        fields[name] = Lengths(frozenset(types), counts)
    return fields


class BlockTotals:
    """Sums a shard's lengths by block, for the fields in which every sample has an array."""

    def __init__(self) -> None:
        self._blocks = 0
        self._types: dict[str, set[str]] = defaultdict(set)
        self._totals: dict[str, list[int]] = defaultdict(list)

    def add(self, fields: Mapping[str, Lengths]) -> None:
        for name, (types, counts) in fields.items():
            if len(self._totals.get(name, ())) == self._blocks and counts.min() > NO_ARRAY:
                self._types[name] |= types
                self._totals[name].append(int(counts.sum()))
        self._blocks += 1

    def most_bytes_with(self, fields: Mapping[str, Lengths]) -> int:
        """Return a bound on the totals' size, were a block with these `fields` the last."""
        return sum(4 * len(name) + 128 + 8 * (self._blocks + 1) for name in fields)

    def schema_entry(self) -> dict[str, Any]:
        whole = {
            name: Lengths(frozenset(self._types[name]), np.array(totals))
            for name, totals in self._totals.items()
            if len(totals) == self._blocks
        }
        return {_TOTALS: to_value(whole)} if whole else {}
