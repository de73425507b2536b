"""Our hand-made tar, judged by tarfile, GNU tar, zstd and WebDataset."""

import io
import shutil
import subprocess
import tarfile

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from shardkit import CorruptDataError
from shardkit.format import tar
from shardkit.format.names import escape_key, escape_keys, is_field, split_name, unescape_key
from shardkit.format.samples import Record, encode_samples
from shardkit.format.samples_layout import decode_samples
from shardkit.jobs.cat import tar_pieces
from tests.support.small_datasets import files_in, numbered_samples, write_dataset

PIECES = [*"./%_~ aB\n\0\\=中\udcff", "..", "__", "%2E", " path=", "x" * 45]
keys = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), min_size=1).map("".join).filter(len)
fields = st.text("ab._é% ", min_size=1, max_size=8).filter(is_field)
nested_tar = tar.header("inner.txt", 3) + b"abc" + tar.padding(3)
payloads = st.binary(max_size=20) | st.sampled_from(
    [bytes(512), bytes(513), nested_tar, nested_tar + tar.END_OF_ARCHIVE, tar.header("a.b", 0)]
)


def blocks_of(keys):
    samples = st.dictionaries(fields, payloads, min_size=1, max_size=3)
    return st.dictionaries(keys, samples, min_size=1, max_size=5)


def encode(samples):
    return encode_samples([Record(key, fields) for key, fields in samples.items()]).tar


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@given(keys, fields)
@example("v1.0/", "txt")
def test_a_name_gives_its_key_and_field_back_and_stays_inside(key, field):
    name = f"{escape_key(key)}.{field}"
    stem, found = split_name(name)
    assert (unescape_key(stem), found) == (key, field)
    assert not {"", ".", ".."} & set(name.split("/"))


@given(st.lists(keys | st.text("a_/", min_size=1), min_size=1, max_size=4))
@example(["a", "__b"])
@example(["a/", "b"])
def test_keys_are_escaped_together_as_they_are_alone(keys):
    assert list(escape_keys(keys)) == [escape_key(key) for key in keys]


@given(blocks_of(keys))
def test_we_read_what_we_wrote(samples):
    found = decode_samples(memoryview(encode(samples)), len(samples))
    assert found == [{"__key__": key, **fields} for key, fields in samples.items()]


@given(blocks_of(keys))
def test_tarfile_finds_the_same_members(samples):
    raw = encode(samples)
    with tarfile.open(fileobj=io.BytesIO(raw + tar.END_OF_ARCHIVE), mode="r:") as archive:
        theirs = [(m.name, m.offset_data, m.offset_data + m.size) for m in archive]
    assert list(zip(*tar.members_one_by_one(memoryview(raw)), strict=True)) == theirs


def test_webdataset_groups_the_same_samples():
    from webdataset.tariterators import group_by_keys, tar_file_expander

    @given(blocks_of(keys))
    def check(samples):
        source = {"url": "block", "stream": io.BytesIO(encode(samples) + tar.END_OF_ARCHIVE)}
        assert list(group_by_keys(tar_file_expander([source]))) == [
            {"__key__": escape_key(key), "__url__": "block", **fields}
            for key, fields in samples.items()
        ]

    check()


@given(blocks_of(keys) | blocks_of(st.text("abé/", min_size=1, max_size=40)))
@example({"a": {"tar": tar.header("a.b", 0)}, "b": {"txt": b""}})
def test_the_fast_path_equals_the_plain_one_or_declines(samples):
    raw = memoryview(encode(samples))
    assert tar.members_at_once(raw) in (None, tar.members_one_by_one(raw))


def test_the_fast_path_takes_ordinary_blocks_and_leaves_nested_tars():
    samples = {f"é/{n:092}": {"txt": b"x" * 50 * n} for n in range(40)}
    raw = memoryview(encode(samples))
    assert tar.members_at_once(raw) == tar.members_one_by_one(raw)
    raw = memoryview(encode({**samples, "outer": {"tar": nested_tar}}))
    assert tar.members_at_once(raw) is None
    assert decode_samples(raw, 41)[-1] == {"__key__": "outer", "tar": nested_tar}


@pytest.mark.parametrize("length", [*range(94, 103), *range(984, 994), 4092])
def test_names_at_the_edges_of_each_kind_of_header(length):
    for name in ("n" * length + ".txt", "d" * min(155, length) + "/" + "n" * 96 + ".txt"):
        with tarfile.open(fileobj=io.BytesIO(tar.header(name, 0) + tar.END_OF_ARCHIVE)) as archive:
            assert archive.getnames() == [name]


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_no_flipped_bit_changes_what_is_read(tmp_path, compression):
    [shard] = write_dataset(tmp_path, numbered_samples(3), compression=compression)
    data, whole = shard.read_bytes(), b"".join(tar_pieces(shard))
    noticed = 0
    for at in range(0, len(data), 17):
        shard.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        try:
            assert b"".join(tar_pieces(shard)) == whole
        except CorruptDataError:
            noticed += 1
    assert noticed > len(data) / 17 / 2


@needs("tar")
@needs("zstd")
@pytest.mark.parametrize(
    ("compression", "flags"), [("zstd", ["--zstd"]), ("zstd", []), ("none", [])]
)
def test_gnu_tar_extracts_every_sample(tmp_path, compression, flags):
    awkward = ["IMG_1.2", "../up", "/root", "中 文", "d" * 120 + "/e", "n" * 200]
    samples = numbered_samples() + [{"__key__": key, "txt": key.encode()} for key in awkward]
    (out := tmp_path / "out").mkdir()
    for shard in write_dataset(tmp_path / "data", samples, compression=compression):
        done = subprocess.run(["tar", *flags, "-xf", shard, "-C", out], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    found = files_in(out)
    assert (found.pop("__index__", None) is not None) == (compression == "none")
    assert found == {
        f"{escape_key(sample['__key__'])}.{field}": data
        for sample in samples
        for field, data in sample.items()
        if field != "__key__"
    }


@needs("zstd")
def test_zstd_gives_the_same_tar_as_cat(tmp_path):
    for shard in write_dataset(tmp_path, numbered_samples()):
        subprocess.run(["zstd", "-qd", shard], check=True)
        assert shard.with_suffix("").read_bytes() == b"".join(tar_pieces(shard))
