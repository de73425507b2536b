"""docs/format.md is true and complete: a reader made from it agrees with ours."""

import hashlib
import json
import random
import re
import struct
from pathlib import Path

import pytest
import zstandard
from xxhash import xxh3_64_intdigest

from shardkit import CorruptDataError, InputError
from shardkit.format.index import encode_value
from shardkit.format.names import escape_key
from shardkit.jobs.cat import tar_pieces
from shardkit.jobs.info import describe
from tests.format import page_reader
from tests.support.small_datasets import numbered_samples, write_dataset

PAGE = Path(__file__).parents[2] / "docs" / "format.md"
AWKWARD_KEYS = [
    "a.b",
    "50%",
    "/x//y/",
    "../up",
    "__x__",
    "é中",
    "\udcff",
    "d" * 90 + "/" + "e" * 90,
]


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_the_page_is_enough_to_read_a_dataset(tmp_path, compression):
    keys = [*AWKWARD_KEYS, "long" * 200, *map(str, range(60))]
    expected = [
        (key, {"txt": b"x" * 97 * n, "seg.png": b""}, {"n": n, "s": "é"} if n % 9 == 0 else {}, {})
        for n, key in enumerate(keys)
    ]
    samples = [{"__key__": key, **fields, "__tags__": tags} for key, fields, tags, _ in expected]
    write_dataset(tmp_path, samples, compression=compression)

    assert list(page_reader.read_dataset(tmp_path)) == expected
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert page_reader.fingerprint(manifest) == describe(tmp_path).fingerprint


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_the_page_is_enough_to_read_large_samples_by_their_places(tmp_path, compression):
    sizes = [2**17 - 1, 2**17, 2**17 + 1, 2**18, 400_000, 120_000, 170_001, 512 * 200]
    noise = random.Random(0).randbytes
    large = [
        (key, {"bin": noise(size), "cls": b"7", "seg.png": noise(17), "empty": b""})
        for key, size in zip(AWKWARD_KEYS, sizes, strict=True)
    ]
    small = [(str(n), {"txt": b"text"}) for n in range(300)]
    samples = [{"__key__": key, **fields} for key, fields in small[:150] + large + small[150:]]
    [shard] = write_dataset(tmp_path, samples, compression=compression, shard_size="64MB")

    whole = [(key, fields) for key, fields, _, _ in page_reader.read_dataset(tmp_path)]
    assert whole == small[:150] + large + small[150:]
    assert list(page_reader.read_by_places(shard.read_bytes())) == large


def test_a_huge_sample_spans_frames(tmp_path):
    data = bytes(range(256)) * (65 * 4096)
    [shard] = write_dataset(tmp_path, [{"__key__": "big", "bin": data}])
    assert [raw for _, raw in seek_table(shard.read_bytes())] == [2**26, 2**20 + 512, 1024, 0]
    assert list(page_reader.read_dataset(tmp_path)) == [("big", {"bin": data}, {}, {})]


def test_the_seek_table_lists_every_frame(tmp_path):
    data = write_dataset(tmp_path, numbered_samples())[0].read_bytes()
    *frames, (index_bytes, nothing) = seek_table(data)
    at = 0
    for stored, raw in frames:
        assert zstandard.get_frame_parameters(data[at:]).has_checksum
        assert len(zstandard.decompress(data[at : at + stored])) == raw
        at += stored
    assert struct.unpack_from("<II", data, at) == (0x184D2A50, index_bytes - 8)
    assert struct.unpack_from("<I", data, at + index_bytes) == (0x184D2A5E,)
    assert nothing == 0


def test_the_escapes_on_the_page_are_the_real_ones():
    examples = re.findall(r"\| `([^`]+)` \| `([^`]*%[^`]*)` \|\n", PAGE.read_text())
    assert len(examples) == 5
    assert [(key, escape_key(key)) for key, _ in examples] == examples


def test_unknown_manifest_keys_are_ignored(tmp_path):
    write_dataset(tmp_path, numbered_samples())
    before = describe(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["later"] = manifest["shards"][0]["later"] = {"any": ["thing"]}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert describe(tmp_path) == before


def test_an_unknown_section_is_ignored(tmp_path):
    shard = write_dataset(tmp_path, numbered_samples(), compression="none")[0]
    before = b"".join(tar_pieces(shard))

    def add_section(data, at):
        # It takes the zeros that pad the index member in front.
        section, offset = encode_value(1), data.index(b"__index__") + 512
        assert not any(data[offset : offset + len(section)])
        data[offset : offset + len(section)] = section
        slot = b"next", offset, len(section), xxh3_64_intdigest(section)
        struct.pack_into("<4sQQQ", data, at + 16 + 5 * 28, *slot)
        struct.pack_into("<I", data, at + 12, 6)

    rewrite_footer(shard, add_section)
    assert page_reader.read_sections(shard.read_bytes())["next"] == [1]
    assert b"".join(tar_pieces(shard)) == before


def test_a_newer_manifest_is_refused_by_name(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 3, "all": "different"}')
    with pytest.raises(InputError, match=r"format_version is 3.*Upgrade"):
        describe(tmp_path)


def test_a_newer_shard_is_refused_by_name(tmp_path):
    shard = write_dataset(tmp_path, numbered_samples())[0]
    rewrite_footer(shard, lambda data, at: struct.pack_into("<I", data, at + 8, 2))
    with pytest.raises(InputError, match=rf"{shard.name}.*format_version is 2"):
        list(tar_pieces(shard))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda m: m.update(layout="cubes"), InputError, "layout 'cubes' is unknown"),
        (lambda m: m["shards"][0].update(name="../a.tar"), CorruptDataError, "cannot be the name"),
        (lambda m: m["shards"][0].update(samples=0), CorruptDataError, "impossible"),
        (lambda m: m.update(classes="abc"), CorruptDataError, "`classes`"),
    ],
)
def test_a_manifest_with_a_good_checksum_must_still_make_sense(tmp_path, change, error, message):
    write_dataset(tmp_path, numbered_samples())
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    change(manifest)
    save_manifest(tmp_path, manifest)
    with pytest.raises(error, match=message):
        describe(tmp_path)


def test_a_manifest_that_lost_a_shard_is_noticed(tmp_path):
    write_dataset(tmp_path, numbered_samples())
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["samples"] -= manifest["shards"].pop()["samples"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(CorruptDataError, match="checksum"):
        describe(tmp_path)


def seek_table(data):
    frames = int.from_bytes(data[-9:-5], "little")
    return list(struct.iter_unpack("<II", data[-9 - 8 * frames : -9]))


def rewrite_footer(shard, change):
    """Change a shard as a later version might, and make every checksum above it right again."""
    data = bytearray(shard.read_bytes())
    at = page_reader.find_footer(data)
    change(data, at)
    digest = xxh3_64_intdigest(data[at : at + 248])
    struct.pack_into("<Q", data, at + 248, digest)
    shard.write_bytes(data)
    manifest = json.loads((shard.parent / "manifest.json").read_text())
    manifest["shards"][0]["footer_checksum"] = f"{digest:016x}"
    manifest["shards"][0]["sha256"] = hashlib.sha256(data).hexdigest()
    save_manifest(shard.parent, manifest)


def save_manifest(folder, manifest):
    manifest["checksum"] = page_reader.manifest_checksum(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
