"""Tar members, written from a template and read by stepping over their headers.

    0       100   108  116  124   136    148       156   157   257      345     500  512
    | name  | mode | uid | gid | size | mtime | checksum | type | link | ustar... | prefix |

`tarfile` is most of the cost of reading a WebDataset, so it serves only as the oracle in tests.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import CorruptDataError, InputError
from shardkit.format.limits import MAX_NAME_BYTES

RECORD = 512
END_OF_ARCHIVE = bytes(2 * RECORD)

_NAME_BYTES = 100
_SHORT_NAME_BYTES = 24  # NumPy strips the zeros after a name one by one.
_PREFIX_BYTES = 155
_FILE, _PAX = b"0", b"x"
_MAGIC = b"ustar\x0000"
_OWNER = b"0000644\x00" + b"0000000\x00" * 2
_TIME = b"00000000000\x00"
_BEFORE_PREFIX = bytes(100) + _MAGIC + bytes(80)
_FIXED_SUM = sum(_OWNER + _TIME + b" " * 8 + _BEFORE_PREFIX)
_PADDING = [bytes(-size % RECORD) for size in range(RECORD)]
_OCTAL_PLACES = 8 ** np.arange(10, -1, -1, dtype=np.int64)
_OCTAL_ZEROS = ord("0") * int(_OCTAL_PLACES.sum())
# Below this many members, NumPy's fixed cost outweighs a loop's.
_FEWEST_FOR_ARRAYS = 32


class Members(NamedTuple):
    """The files of a tar, as parallel lists."""

    names: list[str]
    starts: list[int]
    stops: list[int]


def header(name: str, size: int) -> bytes:
    """Return what precedes a member's data: ustar, after a PAX record if the name needs one."""
    path = name.encode()
    if len(path) <= _NAME_BYTES:
        return _ustar(path, size, _FILE)
    if len(path) > MAX_NAME_BYTES:
        raise InputError(
            f"The name {name[:60]!r}... has {len(path):,} bytes; the limit is {MAX_NAME_BYTES:,}."
        )
    slash = path.rfind(b"/", 0, _PREFIX_BYTES + 1)
    if slash > 0 and len(path) - slash - 1 <= _NAME_BYTES:
        return _ustar(path[slash + 1 :], size, _FILE, prefix=path[:slash])
    record = _pax_path(path)
    short = name.encode("ascii", "replace")[:_NAME_BYTES]
    pax = _ustar(b"PaxHeader", len(record), _PAX) + record + padding(len(record))
    return pax + _ustar(short, size, _FILE)


def join(names: Sequence[str], contents: Sequence[bytes]) -> bytes:
    """Return the members with their headers and padding."""
    at_once = join_at_once(names, contents) if len(names) >= _FEWEST_FOR_ARRAYS else None
    return at_once or join_one_by_one(names, contents)


def join_one_by_one(names: Sequence[str], contents: Sequence[bytes]) -> bytes:
    pieces: list[bytes] = []
    for name, data in zip(names, contents, strict=True):
        pieces += header(name, len(data)), data, padding(len(data))
    return b"".join(pieces)


def join_at_once(names: Sequence[str], contents: Sequence[bytes]) -> bytes | None:
    """Join with blank headers and fill them in by array operations, unless a name is long."""
    try:
        paths = np.array(names, "S")
    except UnicodeEncodeError:
        paths = np.array([name.encode() for name in names])
    if paths.itemsize > _NAME_BYTES:
        return None
    sizes = np.fromiter(map(len, contents), np.int64, len(contents))
    pieces = [_BLANK_HEADER] * (2 * len(contents) + 1)
    pieces[1::2] = contents
    pieces[2::2] = _PADDING_AND_BLANK_HEADER[sizes % RECORD].tolist()
    pieces[-1] = padding(len(contents[-1]))
    joined = bytearray().join(pieces)
    name_bytes = paths.view(np.uint8).reshape(len(paths), -1)
    size_digits = _octal(sizes, 11)
    checksums = name_bytes.sum(1, np.int64) + size_digits.sum(1) + (_FIXED_SUM + _FILE[0])
    counts = (sizes + 2 * RECORD - 1) // RECORD
    records, at = np.frombuffer(joined, np.uint8).reshape(-1, RECORD), counts.cumsum() - counts
    records[at, : paths.itemsize] = name_bytes
    records[at, 124:135] = size_digits
    records[at, 148:154] = _octal(checksums, 6)
    return bytes(joined)


def _octal(numbers: NDArray[np.int64], digits: int) -> NDArray[np.int64]:
    return (numbers[:, None] >> np.arange(3 * digits - 3, -1, -3) & 7) + ord("0")


def padding(size: int) -> bytes:
    """Return what follows a member's data."""
    return _PADDING[size % RECORD]


def members(tar: memoryview, expected: int) -> Members:
    """Find the members of a block that holds `expected` of them or more."""
    found = members_at_once(tar) if expected >= _FEWEST_FOR_ARRAYS else None
    return found or members_one_by_one(tar)


def members_one_by_one(tar: memoryview) -> Members:
    found = Members([], [], [])
    offset, long_name = 0, b""
    while offset < len(tar):
        head = tar[offset : offset + RECORD].tobytes()
        start = offset + RECORD
        if head[257:265] != _MAGIC or not head[124:135].isdigit():
            raise CorruptDataError(f"byte {offset} does not start a tar header")
        stop = start + int(head[124:135], 8)
        if stop > len(tar):
            raise CorruptDataError(f"the tar member at byte {offset} runs past the block")
        if head[156:157] == _PAX:
            long_name = tar[start : stop - 1].tobytes().partition(b" path=")[2]
        else:
            name = head[:_NAME_BYTES].rstrip(b"\0")
            if head[345]:
                name = head[345:500].rstrip(b"\0") + b"/" + name
            found.names.append((long_name or name).decode())
            found.starts.append(start)
            found.stops.append(stop)
            long_name = b""
        offset = stop + -stop % RECORD
    return found


def members_at_once(tar: memoryview) -> Members | None:
    if (found := member_arrays(tar)) is None:
        return None
    names, starts, stops = found
    return Members(b"\0".join(names).decode().split("\0"), starts.tolist(), stops.tolist())


def member_arrays(
    tar: memoryview,
) -> tuple[list[bytes], NDArray[np.int64], NDArray[np.int64]] | None:
    """Find short-named members with array operations, or return None if there are others."""
    if len(tar) % RECORD or not tar:
        return None
    count = len(tar) // RECORD

    def column(offset: int, dtype: str) -> NDArray[Any]:
        # NumPy picks from one axis several times as fast as from a matrix.
        return np.ndarray(count, dtype, tar, offset, (RECORD,))

    at = (column(257, "<u8") == int.from_bytes(_MAGIC, "little")).nonzero()[0]
    kinds, prefixes = column(156, "u1")[at].tobytes(), column(345, "u1")[at].tobytes()
    if not len(at) or at[0] or kinds != _FILE * len(at) or prefixes != bytes(len(at)):
        return None
    digits = column(124, "V11")[at].view(np.uint8).reshape(-1, 11)
    sizes = digits @ _OCTAL_PLACES - _OCTAL_ZEROS
    # Data can look like a header. The true ones are those that lead from each to the next.
    following = at + ((sizes + 2 * RECORD - 1) >> 9)
    if following[-1] != count or following[:-1].tobytes() != at[1:].tobytes():
        return None
    are_short = column(_SHORT_NAME_BYTES, "u1")[at].tobytes() == prefixes
    names = column(0, f"S{_SHORT_NAME_BYTES if are_short else _NAME_BYTES}")[at].tolist()
    starts = (at + 1) * RECORD
    return names, starts, starts + sizes


def _ustar(name: bytes, size: int, kind: bytes, prefix: bytes = b"") -> bytes:
    octal = b"%011o\x00" % size
    checksum = _FIXED_SUM + sum(name + octal + kind + prefix)
    return b"".join(
        (
            name.ljust(_NAME_BYTES, b"\0"),
            _OWNER,
            octal,
            _TIME,
            b"%06o\x00 " % checksum,
            kind,
            _BEFORE_PREFIX,
            prefix.ljust(_PREFIX_BYTES + 12, b"\0"),
        )
    )


def _pax_path(path: bytes) -> bytes:
    body = b" path=" + path + b"\n"
    # The record starts with its own length, digits included.
    length = len(body) + len(str(len(body) + len(str(len(body)))))
    return b"%d%s" % (length, body)


_BLANK_HEADER = _ustar(b"", 0, _FILE)
_PADDING_AND_BLANK_HEADER = np.array([zeros + _BLANK_HEADER for zeros in _PADDING], object)
