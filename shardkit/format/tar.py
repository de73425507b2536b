"""Tar members, written from a template and read by stepping over their headers.

    0       100   108  116  124   136    148       156   157   257      345     500  512
    | name  | mode | uid | gid | size | mtime | checksum | type | link | ustar... | prefix |

`tarfile` is most of the cost of reading a WebDataset, so it serves only as the oracle in tests.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import CorruptDataError, InputError
from shardkit.format.limits import MAX_NAME_BYTES

RECORD = 512
END_OF_ARCHIVE = bytes(2 * RECORD)

_NAME_BYTES = 100
_PREFIX_BYTES = 155
_FILE, _PAX = b"0", b"x"
_MAGIC = b"ustar\x0000"
_OWNER = b"0000644\x00" + b"0000000\x00" * 2
_TIME = b"00000000000\x00"
_BEFORE_PREFIX = bytes(100) + _MAGIC + bytes(80)
_FIXED_SUM = sum(_OWNER + _TIME + b" " * 8 + _BEFORE_PREFIX)
_PADDING = [bytes(-size % RECORD) for size in range(RECORD)]
_OCTAL_PLACES = 8 ** np.arange(10, -1, -1, dtype=np.int64)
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
    sizes = list(map(len, contents))
    heads = headers_at_once(names, sizes) if len(names) >= _FEWEST_FOR_ARRAYS else None
    pieces = [b""] * (3 * len(names))
    pieces[0::3] = heads or map(header, names, sizes)
    pieces[1::3] = contents
    pieces[2::3] = [_PADDING[size % RECORD] for size in sizes]
    return b"".join(pieces)


def headers_at_once(names: Sequence[str], sizes: Sequence[int]) -> list[bytes] | None:
    """Return what `header` would for each, by array operations, or None if a name is long."""
    paths = "\0".join(names).encode().split(b"\0")
    longest = max(map(len, paths))
    if longest > _NAME_BYTES:
        return None
    name_bytes = np.array(paths, f"S{longest}").view(np.uint8).reshape(-1, longest)
    size_digits = _octal(np.array(sizes), 11)
    blank = _ustar(b"", 0, _FILE)
    checksums = name_bytes.sum(1, np.int64) + size_digits.sum(1) + (_FIXED_SUM + _FILE[0])
    records = np.tile(np.frombuffer(blank, np.uint8), (len(paths), 1))
    records[:, :longest] = name_bytes
    records[:, 124:135] = size_digits
    records[:, 148:154] = _octal(checksums, 6)
    heads: list[bytes] = records.view(f"V{RECORD}")[:, 0].tolist()
    return heads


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
    if len(tar) % RECORD:
        return None
    records = np.frombuffer(tar, np.uint8).reshape(-1, RECORD)
    at = np.flatnonzero(records[:, 257:265].view("<u8")[:, 0] == int.from_bytes(_MAGIC, "little"))
    if not len(at) or at[0] or records[at, 345].any() or (records[at, 156] != _FILE[0]).any():
        return None
    sizes = (records[at, 124:135].astype(np.int64) - ord("0")) @ _OCTAL_PLACES
    # Data can look like a header. The true ones are those that lead from each to the next.
    following = at + 1 + (sizes + RECORD - 1) // RECORD
    if following[-1] != len(records) or (following[:-1] != at[1:]).any():
        return None
    names = records[at, :_NAME_BYTES].view(f"S{_NAME_BYTES}")[:, 0].tolist()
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
