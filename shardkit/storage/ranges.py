"""Reading the requested bytes from the reply to a ranged GET, whatever range it holds."""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from email.message import Message
from typing import Any, NamedTuple

from shardkit.storage.retry import TransientError
from shardkit.units import MiB

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
_MD5_ETAG = re.compile(r"[0-9a-f]{32}(-[1-9][0-9]{0,4})?")
_PIECE_BYTES = 4 * MiB


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str] | Message
    body: Any


def range_header(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"


def total_size(reply: Reply) -> int | None:
    """Return the size of the whole object, if the reply states it."""
    stated = reply.headers.get("content-range") or reply.headers.get("content-length") or ""
    size = stated.rpartition("/")[2]
    return int(size) if size.isdecimal() else None


def md5_in_etag(headers: Mapping[str, str] | Message) -> str | None:
    """Return the ETag of a reply from S3, unless it is clear that no MD5 went into it."""
    etag = (headers.get("etag") or "").strip('"').lower()
    is_under_kms = (headers.get("x-amz-server-side-encryption") or "").startswith("aws:kms")
    return etag if _MD5_ETAG.fullmatch(etag) and not is_under_kms else None


def fill(reply: Reply, offset: int, buffer: memoryview) -> int:
    """Put the bytes from `offset` on into `buffer`, and return their number."""

    def take(at: int, most: int) -> int:
        if hasattr(reply.body, "readinto"):
            return int(reply.body.readinto(buffer[at : at + most]))
        piece = reply.body.read(most)
        buffer[at : at + len(piece)] = piece
        return len(piece)

    return _read_range(reply, offset, len(buffer), take)


def first_bytes(reply: Reply, limit: int, offset: int = 0) -> bytes:
    """Return up to `limit` bytes from `offset` on."""
    pieces: list[bytes] = []

    def take(_: int, most: int) -> int:
        pieces.append(reply.body.read(most))
        return len(pieces[-1])

    _read_range(reply, offset, limit, take)
    return b"".join(pieces)


def _read_range(reply: Reply, offset: int, size: int, take: Callable[[int, int], int]) -> int:
    """Have `take(taken, most)` read `size` bytes, and fewer only where the object ends."""
    with closing(reply.body):
        position, promised_end = _body_range(reply, offset, size)
        end = offset + size if promised_end is None else min(offset + size, promised_end)
        while position < end:
            if position < offset:
                count = len(reply.body.read(min(offset - position, _PIECE_BYTES)))
            else:
                count = take(position - offset, min(end - position, _PIECE_BYTES))
            if not count:
                if promised_end is None:
                    break
                raise TransientError("the reply was cut short")
            position += count
        if position == promised_end:
            reply.body.read(1)  # Reaching the end hands the connection back for the next request.
    return max(0, position - offset)


def _body_range(reply: Reply, offset: int, size: int) -> tuple[int, int | None]:
    """Return where the body starts and ends in the object."""
    stated = reply.headers.get("content-range")
    if reply.status == 200 and not stated:  # The server ignored the range.
        length = reply.headers.get("content-length", "")
        return 0, int(length) if length.isdecimal() else None
    if (size_of_object := total_size(reply)) is not None and stated and offset >= size_of_object:
        return size_of_object, size_of_object  # Some servers answer so, rather than with 416.
    if match := _CONTENT_RANGE.fullmatch(stated or ""):
        start, end = int(match[1]), int(match[2]) + 1
        if start <= offset and (end >= offset + size or match[3] in ("*", str(end))):
            return start, end
    raise TransientError(f"the reply holds the range {stated!r}, not the one that was asked for")
