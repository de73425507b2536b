"""Tars that other programs wrote, read as WebDataset reads them.

Indexing and reading go through the same functions, so they cannot disagree about a sample.
"""

import re
import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from shardkit.errors import CorruptDataError
from shardkit.format.rows_schema import KEY
from shardkit.format.samples import Sample
from shardkit.format.samples_layout import Fields, SamplesLayout, SampleTuple, as_dict
from shardkit.format.tar import RECORD
from shardkit.units import MiB

FieldSpans = dict[str, tuple[int, int]]
"""Where each field of a sample starts and stops in its block."""

_END = bytes(RECORD)
_FILES, _WITHOUT_DATA, _FOLDER = b"0\x007", b"123456", ord("5")
_PAX, _GLOBAL_PAX, _LONG_NAME, _SPARSE = b"xX", ord("g"), ord("L"), ord("S")
_EXTENSIONS = b"xXgLK"
_MOST_EXTENSION_BYTES = 16 * MiB
_BLANKS = 8 * ord(" ")
"""What the place of a header's checksum counts as in that checksum."""

_TELLING_RECORD = re.compile(rb" (?:path=|size=|GNU\.sparse\.)")
_METADATA = re.compile(r"__[^/]*__($|/)")
_KEY_AND_FIELD = re.compile(r"((?:.*/|)[^.]+)[.]([^/]*)$")


class CutHeaderError(ValueError):
    """The data ends inside a header."""


class TarMember(NamedTuple):
    name: str
    kind: int
    start: int
    stop: int

    @property
    def is_folder(self) -> bool:
        return self.kind == _FOLDER or self.name.endswith("/")

    def key_and_field(self) -> tuple[str, str] | None:
        """Return None for a member that is no part of any sample."""
        name, kind, _, _ = self
        if kind not in _FILES or (name.startswith("__") and _METADATA.match(name)):
            return None
        last_part = name.rfind("/") + 1
        if (dot := name.find(".", last_part)) > last_part and "\n" not in name:
            return name[:dot], name[dot + 1 :].lower()  # What the pattern gives, but sooner.
        match = _KEY_AND_FIELD.match(name)
        return (match[1], match[2].lower()) if match else None


_new_member: Callable[[tuple[Any, ...]], TarMember] = partial(tuple.__new__, TarMember)


def read_member(data: memoryview, at: int, check: bool = False) -> TarMember | None:
    """Return the member whose headers start `at` an offset, or None at the end of the archive.

    Its data may lie beyond `data`. A header that is wrong raises `ValueError`.
    """
    name = long_size = None
    while (head := data[at : at + RECORD].tobytes()) != _END:
        if len(head) < RECORD:
            raise CutHeaderError
        kind, start = head[156], at + RECORD
        if kind not in _EXTENSIONS:
            size = _size(head, check)
            if kind == _SPARSE:
                raise ValueError("it is a sparse file")
            size = 0 if kind in _WITHOUT_DATA else size if long_size is None else long_size
            text = (name or _short_name(head)).decode(errors="surrogateescape")
            return _new_member((text, kind, start, start + size))
        if (size := _extension_size(head, check)) > _MOST_EXTENSION_BYTES:
            raise ValueError("its header is too long")
        if len(body := data[start : start + size].tobytes()) < size:
            raise CutHeaderError
        if kind == _LONG_NAME:
            name = name or body.partition(b"\0")[0]
        elif _TELLING_RECORD.search(body):
            records = _pax_records(body) if kind in _PAX or kind == _GLOBAL_PAX else {}
            if any(key.startswith(b"GNU.sparse.") for key in records):
                raise ValueError("it is a sparse file")
            if kind == _GLOBAL_PAX and records.keys() & {b"path", b"size"}:
                raise ValueError("a global header names or sizes the files")
            name = name or records.get(b"path")
            long_size = abs(int(records[b"size"])) if b"size" in records else long_size
        at = start + size + -size % RECORD
    return None


def _short_name(head: bytes) -> bytes:
    name = head[:100].partition(b"\0")[0]
    return head[345:500].partition(b"\0")[0] + b"/" + name if head[345] else name


def _size(head: bytes, check: bool) -> int:
    if check:
        # The low half of Adler-32 is one more than the sum of the bytes, and quicker than `sum`.
        total = (zlib.adler32(head) & 0xFFFF) - 1 - sum(stated := head[148:156]) + _BLANKS
        if stated != b"%06o\0 " % total and not _has_right_checksum(head):
            raise ValueError("no tar header is there")
    digits = head[124:135]
    return int(digits, 8) if digits.isdigit() and not head[135] else _number(head[124:136])


# Python's `tarfile` puts much the same PAX header before every file.
_extension_size = lru_cache(maxsize=64)(_size)


def _number(digits: bytes) -> int:
    if digits[0] == 0x80:  # GNU's form for 8 GiB and more.
        return int.from_bytes(digits[1:], "big")
    return abs(int(digits.partition(b"\0")[0].strip() or b"0", 8))


def _has_right_checksum(head: bytes) -> bool:
    try:
        stated = _number(head[148:156])
    except ValueError:
        return False
    blanked = head[:148] + b" " * 8 + head[156:]
    # Some old tars sum signed bytes.
    return stated == sum(blanked) or stated == sum(memoryview(blanked).cast("b"))


def _pax_records(body: bytes) -> dict[bytes, bytes]:
    records, at = {}, 0
    while at < len(body) and body[at]:
        space = body.index(b" ", at)
        if (stop := at + int(body[at:space])) <= space:
            raise ValueError("a PAX record is malformed")
        key, _, records[key] = body[space + 1 : stop - 1].partition(b"=")
        at = stop
    return records


def find_samples(raw: memoryview, count: int) -> list[tuple[str, FieldSpans]]:
    """Return the key and the fields of each sample of a block."""
    samples: list[tuple[str, FieldSpans]] = []
    at, last, fields = 0, None, FieldSpans()
    try:
        while at < len(raw) and (member := read_member(raw, at)):
            _, _, start, stop = member
            at = stop + -stop % RECORD
            if named := member.key_and_field():
                key, field = named
                if key != last:
                    samples.append((last := key, fields := {}))
                fields[field] = start, stop
    except ValueError as error:
        raise CorruptDataError(f"a tar header is malformed ({error})") from None
    if len(samples) != count or at > len(raw):
        raise CorruptDataError(f"it holds {len(samples):,} samples, expected {count:,}")
    return samples


def decode_foreign(
    raw: memoryview, count: int, wanted: Fields, chosen: NDArray[Any] | None = None
) -> list[SampleTuple]:
    tuples, found = [], find_samples(raw, count)
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # One tuple of names, not one a sample.
    for key, every in found if chosen is None else map(found.__getitem__, chosen.tolist()):
        fields = every if wanted is None else {n: s for n, s in every.items() if n in wanted}
        values = [raw[start:stop].tobytes() for start, stop in fields.values()]
        tuples.append((key, *values, shared.setdefault(names := (KEY, *fields), names)))
    return tuples


class ForeignLayout(SamplesLayout):
    """The `samples` layout, for the blocks of an indexed tar."""

    def decode(
        self, raw: memoryview, count: int, chosen: NDArray[Any] | None = None
    ) -> list[NDArray[Any]]:
        return self._of_tuples(decode_foreign(raw, count, self.fields, chosen))

    def keep(self, raw: memoryview, count: int) -> tuple[Callable[[int], Sample], int]:
        tuples = decode_foreign(raw, count, self.fields)
        return lambda at: as_dict(tuples[at]), len(raw)
