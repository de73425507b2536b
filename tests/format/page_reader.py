"""A reader made from docs/format.md alone. It shares no code with shardkit."""

import hashlib
import io
import json
import struct
from urllib.parse import unquote_to_bytes

import msgpack
import zstandard
from xxhash import xxh3_64_intdigest as checksum

KEYS = (
    "format_version",
    "layout",
    "samples",
    "fields",
    "schema",
    "tags",
    "classes",
    "source",
    "shuffled",
)
SHARD_KEYS = (
    "name",
    "bytes",
    "raw_bytes",
    "samples",
    "blocks",
    "sha256",
    "footer_offset",
    "footer_checksum",
)
COLUMNS = ("offset", "size", "raw_bytes", "samples", "checksum", "raw_checksum")


def read_dataset(folder):
    """Yield each sample as (key, fields, tags, original file names)."""
    manifest = json.loads((folder / "manifest.json").read_bytes())
    assert manifest["format_version"] == 1
    assert manifest["checksum"] == manifest_checksum(manifest)
    for entry in manifest["shards"]:
        data = (folder / entry["name"]).read_bytes()
        assert (len(data), hashlib.sha256(data).hexdigest()) == (entry["bytes"], entry["sha256"])
        at = entry["footer_offset"]
        assert at == find_footer(data)
        assert entry["footer_checksum"] == f"{checksum(data[at : at + 248]):016x}"
        yield from read_shard(data)


def manifest_checksum(manifest):
    known = {key: manifest[key] for key in KEYS}
    known["shards"] = [{key: shard[key] for key in SHARD_KEYS} for shard in manifest["shards"]]
    text = json.dumps(known, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint(manifest):
    text = ",".join(shard["footer_checksum"] for shard in manifest["shards"]) + ";"
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def find_footer(data):
    frames, _, magic = struct.unpack("<IBI", data[-9:])
    return len(data) - 256 - (17 + 8 * frames if magic == 0x8F92EAB1 else 1024)


def read_sections(data):
    footer = data[find_footer(data) :][:256]
    magic, version, count = struct.unpack_from("<8sII", footer)
    assert (magic, version) == (b"SHARDKIT", 1)
    assert checksum(footer[:248]) == int.from_bytes(footer[248:], "little")
    sections = {}
    for name, offset, size, digest in struct.iter_unpack("<4sQQQ", footer[16 : 16 + 28 * count]):
        stored = data[offset : offset + size]
        assert checksum(stored) == digest
        values = msgpack.Unpacker(io.BytesIO(unzstd(stored)), unicode_errors="surrogateescape")
        sections[name.decode()] = list(values)
    return sections


def read_shard(data):
    sections = read_sections(data)
    [table], [schema] = sections["blks"], sections["schm"]
    assert schema["layout"] == "samples"
    columns = [[value for (value,) in struct.iter_unpack("<Q", table[name])] for name in COLUMNS]
    blocks = zip(*columns, sections["keys"], sections["tags"], sections["file"], strict=True)
    for offset, size, raw_bytes, count, digest, raw_digest, keys, tags, files in blocks:
        stored = data[offset : offset + size]
        assert checksum(stored) == digest
        raw = unzstd(stored) if table["compression"] == "zstd" else stored
        assert (len(raw), checksum(raw)) == (raw_bytes, raw_digest)
        if isinstance(keys, bytes):
            keys = [str(number) for (number,) in struct.iter_unpack("<q", keys)]
        samples = read_block(raw)
        assert (list(samples), len(samples)) == (keys, count)
        for n, (key, fields) in enumerate(samples.items()):
            own_tags = {name: values[n] for name, values in tags.items() if values[n] is not None}
            yield key, fields, own_tags, (files and files[n]) or {}


def read_by_places(data):
    """Yield (key, fields) for each sample that has places, with no block read."""
    sections = read_sections(data)
    [table] = sections["blks"]
    offsets = [value for (value,) in struct.iter_unpack("<Q", table["offset"])]
    gap = 3 if table["compression"] == "zstd" else 0
    for offset, places in zip(offsets, sections.get("plcs", []), strict=False):
        for key, fields in places or []:
            yield key, {name: read_field(data, offset, gap, at) for name, at in fields.items()}


def read_field(data, block_offset, gap, place):
    if isinstance(place, bytes):
        return place
    _, stored_offset, size, digest = place
    starts = range(block_offset + stored_offset, len(data), 2**17 + gap)[: -(-size // 2**17)]
    field = b"".join(data[start : start + 2**17] for start in starts)[:size]
    assert checksum(field) == digest
    return field


def read_block(raw):
    samples, at, long_name = {}, 0, None
    while at < len(raw):
        header = raw[at : at + 512]
        size = int(header[124:135], 8)
        body = raw[at + 512 : at + 512 + size]
        at += 512 + size + -size % 512
        if header[156:157] == b"x":
            long_name = body.split(b" path=", 1)[1][:-1]
            continue
        parts = header[345:500].rstrip(b"\0"), header[:100].rstrip(b"\0")
        name, long_name = long_name or b"/".join(filter(None, parts)), None
        dot = name.index(b".", name.rfind(b"/") + 1)
        key = unquote_to_bytes(name[:dot]).decode(errors="surrogateescape")
        samples.setdefault(key, {})[name[dot + 1 :].decode()] = body
    return samples


def unzstd(frames):
    return zstandard.ZstdDecompressor().stream_reader(frames, read_across_frames=True).read()
