"""The fixed 256 bytes that end an index and vouch for its sections.

0       8         12         16                                   240        248        256
| magic | version | sections | 8 x (name, offset, size, checksum) | reserved | checksum |
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

from shardkit.errors import CorruptDataError
from shardkit.format import frames, tar
from shardkit.format.limits import FORMAT_VERSION, MAX_SECTION_BYTES, check_version
from shardkit.format.span import Span

FOOTER_BYTES = 256
MOST_SECTIONS = 8

_MAGIC = b"SHARDKIT"
_HEAD = struct.Struct("<8sII")
_SLOT = struct.Struct("<4sQQQ")
_CHECKED_BYTES = FOOTER_BYTES - 8


@dataclass(frozen=True, slots=True)
class SectionEntry:
    stored: Span
    checksum: int


@dataclass(frozen=True, slots=True)
class Footer:
    sections: Mapping[str, SectionEntry]
    checksum: int
    """Stands for the content of the whole shard."""


def encode_footer(sections: Mapping[str, SectionEntry]) -> bytes:
    body = _HEAD.pack(_MAGIC, FORMAT_VERSION, len(sections))
    for name, entry in sections.items():
        body += _SLOT.pack(name.encode(), entry.stored.offset, entry.stored.size, entry.checksum)
    body = body.ljust(_CHECKED_BYTES, b"\0")
    return body + xxh3_64_intdigest(body).to_bytes(8, "little")


def decode_footer(data: bytes) -> Footer:
    if len(data) != FOOTER_BYTES or not data.startswith(_MAGIC):
        raise CorruptDataError("the footer is missing")
    checksum = int.from_bytes(data[_CHECKED_BYTES:], "little")
    _, version, count = _HEAD.unpack_from(data)
    if xxh3_64_intdigest(data[:_CHECKED_BYTES]) != checksum or count > MOST_SECTIONS:
        raise CorruptDataError("the footer fails its checksum")
    check_version(version)
    slots = _SLOT.iter_unpack(data[_HEAD.size : _HEAD.size + count * _SLOT.size])
    sections = {
        name.decode("latin-1"): SectionEntry(Span(offset, size), digest)
        for name, offset, size, digest in slots
    }
    if any(entry.stored.size > MAX_SECTION_BYTES for entry in sections.values()):
        raise CorruptDataError(f"an index section passes the limit of {MAX_SECTION_BYTES:,} bytes")
    return Footer(sections, checksum)


def footer_offset(shard_bytes: int, trailer: bytes) -> int:
    """Locate the footer with no manifest, from a shard's size and its last nine bytes."""
    listed = frames.listed_frames(trailer)
    after = len(tar.END_OF_ARCHIVE) if listed is None else frames.seek_table_bytes(listed)
    if shard_bytes < after + FOOTER_BYTES:
        raise CorruptDataError("the footer is missing")
    return shard_bytes - after - FOOTER_BYTES
