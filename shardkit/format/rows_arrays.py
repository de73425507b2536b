"""The numeric members of a block of rows: `.npy` files, as small as their values allow.

Most floats in tables were once short decimals, and zstd cannot see that in their bits. They shrink
by up to two thirds as *planes*: their digits as one whole number, cut into bytes.

    -1.25, 2 decimals   ->   125 * 2 + sign = 251   ->   planes[0] = 251, planes[1] = 0, ...
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.format.rows_schema import NUMERIC, narrowest_integer

Array = NDArray[Any]

_MAGIC = b"\x93NUMPY\x01\x00"
_HEADER = re.compile(
    rb"\{'descr': '(...)', 'fortran_order': (True|False), 'shape': \(([\d, ]+)\), \} *\n"
)
_TYPES = {dtype.str.encode(): dtype for dtype in (np.dtype(n).newbyteorder("<") for n in NUMERIC)}
_POWERS = np.array([10**decimals for decimals in range(10)], np.float64)
_PROBED_ROWS = 16
# Digits must be exact in their float type, and leave a bit of 32 for the sign.
_MOST_DIGITS = {4: 2**23, 8: 2**31}


def to_npy(array: Array) -> bytes:
    """Return the file, whose bytes depend on no version of NumPy."""
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    head = f"{{'descr': '{array.dtype.str}', 'fortran_order': {fortran}, 'shape': {array.shape}, }}"
    head += " " * (-(len(_MAGIC) + 3 + len(head)) % 64) + "\n"
    size = len(head).to_bytes(2, "little")
    return b"".join([_MAGIC, size, head.encode(), array.ravel("A").view("u1").data])


def from_npy(data: memoryview) -> Array:
    """Return an array that points into `data`. Anything but plain numbers is a ValueError."""
    start = len(_MAGIC) + 2 + int.from_bytes(data[8:10], "little")
    dtype, shape, order = _parse_header(data[:start].tobytes())
    return np.frombuffer(data, dtype, offset=start).reshape(shape, order=order)


@lru_cache(maxsize=256)
def _parse_header(head: bytes) -> tuple[np.dtype[Any], tuple[int, ...], Any]:
    found = _HEADER.fullmatch(head, len(_MAGIC) + 2)
    if not (found and head.startswith(_MAGIC) and found[1] in _TYPES):
        raise ValueError("expected a .npy file of numbers")
    shape = tuple(map(int, found[3].replace(b",", b" ").split()))
    return _TYPES[found[1]], shape, "F" if found[2] == b"True" else "C"


def narrowed(values: Array) -> Array:
    if values.dtype.kind not in "iu":
        return values
    return values.astype(narrowest_integer(int(values.min()), int(values.max())), copy=False)


def to_planes(values: Array) -> tuple[int, Array] | None:
    """Return the decimals and planes that give the values back bit for bit, if that saves room."""
    found = _decimal_digits(values) if values.dtype.kind == "f" else _integer_digits(values)
    if found is None:
        return None
    decimals, digits = found
    signed = np.ascontiguousarray((digits.astype(np.uint32) << 1 | np.signbit(values)).T)
    used = max(1, (int(signed.max()).bit_length() + 7) // 8)
    return decimals, np.stack([(signed >> 8 * n).astype(np.uint8) for n in range(used)])


def from_planes(planes: Array, decimals: int, dtype: np.dtype[Any]) -> Array:
    if planes.dtype != np.uint8 or not 0 < len(planes) <= 4 or not 0 <= decimals < len(_POWERS):
        raise ValueError("expected one to four planes of bytes")
    signed = planes[-1].astype(np.uint32)
    for plane in planes[-2::-1]:
        signed <<= 8
        signed |= plane
    values: Array = (signed >> 1).view(np.int32)
    if dtype.kind != "f":
        values *= 1 - 2 * (signed & 1).view(np.int32)
        return values.astype(dtype).T
    values = values.astype(dtype)
    values /= dtype.type(10**decimals)
    bits = values.view(f"u{dtype.itemsize}")
    bits |= signed.astype(bits.dtype, copy=False) << (8 * dtype.itemsize - 1)
    return values.T


def _integer_digits(values: Array) -> tuple[int, Array] | None:
    """NumPy has no type of three bytes, and none that is as narrow as each column of a matrix."""
    largest = max(-int(values.min()), int(values.max()))
    worth_it = 2**16 <= largest < 2**23 if values.ndim == 1 else 2**8 <= largest < 2**31
    return (0, np.abs(values.astype(np.int64))) if worth_it else None


def _decimal_digits(values: Array) -> tuple[int, Array] | None:
    if values.itemsize not in _MOST_DIGITS:
        return None
    sizes = np.abs(values)
    probe = sizes[:: max(1, len(sizes) // _PROBED_ROWS)].reshape(-1, 1)
    for decimals in np.flatnonzero(_scaled(probe, _POWERS)[1].all(axis=0)).tolist():
        digits, exact = _scaled(sizes, _POWERS[decimals])
        if exact.all():
            return decimals, digits
    return None


def _scaled(sizes: Array, powers: Any) -> tuple[Array, Array]:
    """Return the digits, and where they give the sizes back."""
    with np.errstate(all="ignore"):
        digits = np.rint(sizes.astype(np.float64) * powers)
        restored = digits.astype(sizes.dtype) / powers.astype(sizes.dtype)
    return digits, (restored == sizes) & (digits < _MOST_DIGITS[sizes.itemsize])
