"""Numbers as people type them: with a decimal point or comma, in groups of three, or missing."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

POINT, COMMA = ".", ","
OTHER_MARK = {POINT: COMMA, COMMA: POINT}
NULLS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "Null", "None", "\\N")
EXACT_IN_FLOAT = 2**53
WHOLE = r"^[+-]?[0-9]+$"

Mask = NDArray[np.bool_]

_NULLS = pa.array(NULLS)
_BOOLEANS = pa.array(["false", "true"])
_PROBED_CELLS = 32
_GROUP_MARKS = {POINT: "[,\xa0\u202f]", COMMA: "[.\xa0\u202f]"}
_PATTERNS = {
    mark: (
        f"^[+-]?((([0-9]+|[1-9][0-9]{{0,2}}({groups}[0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
        "([eE][+-]?[0-9]+)?|(?i:inf|infinity|nan))$"
    )
    for mark, groups in _GROUP_MARKS.items()
}


class Numerals(NamedTuple):
    """Cells as pyarrow can cast them, and null where they are missing or no number."""

    text: pa.Array
    floats: pa.Array
    misfits: Mask | None
    """Where a cell is neither missing nor a number."""


def mask(booleans: pa.Array) -> Mask:
    found: Mask = booleans.fill_null(False).to_numpy(zero_copy_only=False)
    return found


def matching(cells: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(cells, pattern))


def without(values: pa.Array, where: Mask) -> pa.Array:
    """Return the values with nulls in those places."""
    return pc.if_else(where, pa.scalar(None, values.type), values) if where.any() else values


def bare(cells: pa.Array) -> pa.Array:
    """Return the cells without the spaces around them, and null where they say so."""
    cells = pc.utf8_trim_whitespace(cells)
    return without(cells, mask(pc.is_in(cells, _NULLS)))


def try_cast(cells: pa.Array, type: pa.DataType) -> pa.Array | None:
    try:
        # A cast that fails does so for each cell in turn, and slowly.
        cells[:_PROBED_CELLS].cast(type)
        return cells.cast(type)
    except pa.ArrowInvalid:
        return None


def plain_numerals(cells: pa.Array) -> Numerals | None:
    """Return the numbers, if all cells are missing or written as a program would."""
    if (floats := try_cast(cells, pa.float64())) is None:
        cells = bare(cells)
        floats = try_cast(cells, pa.float64())
    if floats is None or b"(" in characters(cells):  # pyarrow takes `nan(any text)` for NaN.
        return None
    return Numerals(cells, floats, None)


def numerals(cells: pa.Array, mark: str) -> Numerals:
    """Read cells with `mark` as the decimal mark."""
    if mark == POINT and (plain := plain_numerals(cells)):
        return plain
    cells = bare(cells)
    misfits = mask(pc.invert(pc.match_substring_regex(cells, _PATTERNS[mark])))
    text = without(cells, misfits)
    if holds_any(characters(text), OTHER_MARK[mark].encode() + b"\xa0\xaf"):  # No-break spaces too.
        text = pc.replace_substring_regex(text, _GROUP_MARKS[mark], "")
    if mark == COMMA:
        text = pc.replace_substring(text, COMMA, POINT)
    return Numerals(text, text.cast(pa.float64()), misfits if misfits.any() else None)


def exact_integers(text: pa.Array) -> pa.Array | None:
    """Return numerals as int64 or uint64, if all are integers that one of these holds."""
    text = pc.utf8_ltrim(text, "+")
    signed = try_cast(text, pa.int64())
    return try_cast(text, pa.uint64()) if signed is None else signed


def booleans(cells: pa.Array) -> pa.Array:
    """Return `true` and `false`, in any letter case, as such, and null for all other cells."""
    return pc.index_in(pc.ascii_lower(pc.utf8_trim_whitespace(cells)), _BOOLEANS).cast(pa.bool_())


def characters(text: pa.Array) -> bytes:
    """Return all the cells joined, in which a byte is found at the speed of memory."""
    offsets, data = _buffers(text.drop_null() if text.null_count else text)
    return data[offsets[0] : offsets[-1]].tobytes()


def holds_any(text: bytes, wanted: bytes) -> bool:
    return any(character in text for character in wanted)


def has_leading_zero(text: pa.Array) -> Mask:
    """Return where a number starts like `007` or `-01`."""
    offsets, data = _buffers(text)
    data = np.concatenate([data, np.zeros(3, np.uint8)])
    at = offsets[:-1].astype(np.intp)
    at += data.take(at) < ord(".")  # Both signs come before the point.
    found: Mask = data.take(at) == ord("0")
    at += 1
    found &= (data.take(at) - ord("0") < 10) & (at < offsets[1:])
    return found & mask(text.is_valid()) if text.null_count else found


def _buffers(text: pa.Array) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    _, offsets, data = text.buffers()
    width = np.int64 if pa.types.is_large_string(text.type) else np.int32
    starts = np.frombuffer(offsets, width, text.offset + len(text) + 1)[text.offset :]
    return starts, np.frombuffer(data or b"", np.uint8)
