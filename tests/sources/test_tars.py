import gzip
import io
import shutil
import subprocess
import tarfile
from collections import Counter

import pytest
import zstandard

import shardkit
from shardkit import InputError
from shardkit.errors import ShardkitWarning
from tests.support.packing import (
    by_key,
    keys,
    manifest,
    noise,
    stock_samples,
    strict_warnings,
    write_files,
)

pytestmark = strict_warnings


def tar(*members, format=tarfile.GNU_FORMAT):
    """Each member is a name, which it holds; a name and content; or a name, a type and a target."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=format) as archive:
        for member in members:
            name, *rest = [member, member.encode()] if isinstance(member, str) else member
            info, data = tarfile.TarInfo(name), b""
            if len(rest) == 2:
                info.type, info.linkname = rest
            else:
                info.size = len(data := rest[0])
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def pack(folder, data, **options):
    path = write_files(folder, {"a.tar": data}) / "a.tar"
    return shardkit.pack(path, folder.parent / "out", **options)


PAIRS = tar("0.jpg", "0.txt", "1.jpg", "1.txt")
TWO = {key: {field: f"{key}.{field}".encode() for field in ("jpg", "txt")} for key in "01"}


@pytest.mark.parametrize("store", [bytes, gzip.compress, zstandard.compress])
@pytest.mark.parametrize(
    "data", [PAIRS, tar("0.jpg", "1.jpg", "0.txt", "1.txt")], ids=["", "apart"]
)
def test_samples_are_whole_in_any_order_and_compression(folder, out, data, store):
    assert pack(folder, store(data)).source == "tars"
    assert by_key(out) == TWO


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_names_are_split_as_webdataset_splits_them(folder, out, format):
    from webdataset import WebDataset

    names = ["v1.0/a.seg.PNG", "v1.0/a.cls", "a%20b.txt", "\u4e2d/" + "x" * 200 + ".txt", "_a_.b"]
    pack(folder, tar(*names, ("empty.txt", b""), format=format))
    theirs = {
        sample["__key__"]: {name: sample[name] for name in sample if not name.startswith("__")}
        for sample in WebDataset(str(folder / "a.tar"), shardshuffle=False)
    }
    assert by_key(out) == theirs


def test_only_the_ninth_sample_has_a_mask(folder, out):
    pack(folder, tar(*(f"./{n}.jpg" for n in range(10)), "./8.mask.png"))
    assert {key for key, sample in by_key(out).items() if "mask.png" in sample} == {"8"}
    assert len(keys(out)) == 10


def test_links_hold_what_they_point_to(folder, out):
    links = [("d/1.txt", tarfile.LNKTYPE, "d/0.txt"), ("e/2.txt", tarfile.SYMTYPE, "../d/1.txt")]
    pack(folder, tar(("d", tarfile.DIRTYPE, ""), links[1], "d/0.txt", links[0]))
    assert by_key(out) == {key: {"txt": b"d/0.txt"} for key in ("d/0", "d/1", "e/2")}


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
def test_a_sparse_member(folder, out):
    with open(folder / "0.bin", "wb") as file:
        file.seek(100_000)
        file.write(b"end")
    subprocess.run(["tar", "-cSf", "a.tar", "0.bin"], cwd=folder, check=True)
    shardkit.pack(folder / "a.tar", out)
    assert by_key(out) == {"0": {"bin": bytes(100_000) + b"end"}}


def test_members_that_are_no_field_are_counted(folder, out):
    others = ["README", "d/._0.jpg", "__meta__/a.json", "a.", ("p.txt", tarfile.FIFOTYPE, "")]
    with pytest.warns(ShardkitWarning, match=r"a\.tar.*5 members \(README, d/\._0\.jpg"):
        pack(folder, tar("0.jpg", *others, "0.txt"))
    assert by_key(out) == {"0": TWO["0"]}


@pytest.mark.parametrize(
    "archives",
    [
        [[("img.jpg", b"1")], [("img.jpg", b"2")]],
        [[("img.jpg", b"1"), ("img.JPG", b"2")]],
    ],
)
def test_a_repeated_key_gives_two_samples(folder, out, archives):
    write_files(folder, {f"{n}.tar": tar(*members) for n, members in enumerate(archives)})
    with pytest.warns(ShardkitWarning, match="img~2"):
        shardkit.pack(folder, out, compression="none")
    assert sorted(sample["jpg"] for sample in stock_samples(out)) == [b"1", b"2"]


def test_joined_archives_are_all_read(folder, out):
    with pytest.warns(ShardkitWarning, match="2 archives"):
        pack(folder, tar("0.jpg", "0.txt") + tar("1.jpg", "1.txt"))
    assert by_key(out) == TWO


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PAIRS[:2048], "cut off after 0.txt"),
        (gzip.compress(PAIRS[:2048]), "cut off after 0.txt"),
        (PAIRS[:2100], "cut off after 0.txt"),
        (PAIRS[:1538], "cut off inside 0.txt"),
        (gzip.compress(PAIRS)[:-4], "cut off"),
        (zstandard.compress(PAIRS)[:-4], "cut off"),
        (PAIRS[:2048] + b"?" + PAIRS[2049:], "damaged after 0.txt"),
        (PAIRS[:2048] + bytes(512) + PAIRS[2560:], "damaged after 0.txt"),
        (PAIRS + b"trailing", "after 1.txt"),
        (b"<html>Not found</html>", "not a tar archive.*<html>"),
        (b"", "is empty"),
        (tar(("0.jpg", tarfile.SYMTYPE, "/data/0.jpg")), "0.jpg is a link to /data/0.jpg"),
        (tar(("0.jpg", tarfile.SYMTYPE, "0.jpg")), "0.jpg is a link"),
        (tar("0.jpg", "1.jpg", "0.txt", "1.txt", "0.jpg"), "several samples with the key '0'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_archive_is_an_error(folder, out, data, message):
    with pytest.raises(InputError, match=rf"a\.tar.*{message}"):
        pack(folder, data)
    assert not (out / "manifest.json").exists()


def test_skip_bad_leaves_out_a_cut_archive_whole(folder, out):
    write_files(
        folder, {"a.tar": PAIRS, "b.tar": tar("2.jpg", "2.txt")[:1024], "a_stats.json": b""}
    )
    with pytest.warns(ShardkitWarning) as warnings:
        packed = shardkit.pack(folder, out, skip_bad=True)
    assert "a_stats.json" in str(warnings[0].message)
    assert "b.tar is cut off" in packed.skipped[0]
    assert by_key(out) == TWO


def test_a_brace_pattern_names_each_shard(folder, out):
    write_files(folder, {f"data-{n:03d}.tar": tar(f"{n}.txt") for n in range(8, 13)})
    shardkit.pack(f"{folder}/data-{{009..011}}.tar", out, shuffle=False)
    assert keys(out) == ["9", "10", "11"]
    with pytest.raises(InputError, match=r"data-013\.tar does not exist"):
        shardkit.pack(f"{folder}/data-{{011..013}}.tar", out, overwrite=True)


@pytest.fixture(params=["zstd", "none"])
def own(request, tmp_path):
    names = ["cat/IMG_1.2.JPG", "cat/50%2E.jpg", "dog/__x__.png", "dog/b.jpg"]
    photos = write_files(tmp_path / "photos", {name: noise(name, 9000) for name in names})
    shardkit.pack(photos, tmp_path / "own", compression=request.param, shard_size=25_000)
    return tmp_path / "own"


def test_own_shards_keep_their_keys_tags_and_classes(own, out):
    assert shardkit.pack(own, out).source == "tars"
    assert by_key(out) == by_key(own)
    assert manifest(out)["classes"] == ["cat", "dog"]
    dataset = shardkit.Dataset(out)
    assert dataset.tag("cls").tolist() == [int(sample["cls"]) for sample in dataset]
    samples = by_key(own)
    (own / "manifest.json").unlink()
    shardkit.pack(own, out, overwrite=True)
    assert by_key(out) == samples


def test_own_shards_are_checked(own, out):
    first, second, *_ = sorted(own.glob("shard-*"))
    data = bytearray(first.read_bytes())
    data[2000] ^= 1
    first.write_bytes(data)
    with pytest.raises(InputError, match=f"{first.name}.*checksum"):
        shardkit.pack(own, out)
    second.unlink()
    with pytest.raises(InputError, match=f"lacks .*{second.name}"):
        shardkit.pack(own, out)


def test_datasets_with_other_classes_are_not_merged(own, tmp_path, out):
    shardkit.pack(write_files(tmp_path / "more", ["ant/a.jpg", "bee/b.jpg"]), tmp_path / "other")
    with pytest.raises(InputError, match="number their classes differently"):
        shardkit.pack([own, tmp_path / "other"], out)


@pytest.mark.parametrize("name", ["wds/sample.tgz", "wds/compressed.tar", "wds/mpdata.tar"])
def test_the_public_samples(public_samples, expected, out, name):
    facts = expected[name]
    assert shardkit.pack(public_samples / name, out, shuffle=False).samples == facts["samples"]
    samples = by_key(out)
    assert [keys(out)[0], keys(out)[-1]] == [facts["first_key"], facts["last_key"]]
    assert Counter(field for each in samples.values() for field in each) == facts["field_counts"]
    assert sum(len(b"".join(each.values())) for each in samples.values()) == facts["payload_bytes"]


@pytest.mark.parametrize(
    ("names", "samples"),
    [
        (["cat.0.jpg", "cat.1.jpg", "dog.0.jpg", "dog.1.jpg"], 2),
        (["scans/2024.01.05.png", "scans/2024.01.06.png"], 1),
        (["a_jpg.rf.c0ffee.jpg", "b_jpg.rf.decade.jpg"], 2),
    ],
)
def test_names_with_dots_are_grouped_as_webdataset_does_with_a_warning(folder, out, names, samples):
    with pytest.warns(ShardkitWarning, match="ends a key at the first dot"):
        assert shardkit.pack(write_files(folder, {"a.tar": tar(*names)}), out).samples == samples


def test_fields_with_dots_get_no_warning(folder, out):
    names = [f"{key}.{field}" for key in "ab" for field in ("cam0.jpg", "3d.npy", "txt.gz")]
    assert shardkit.pack(write_files(folder, {"a.tar": tar(*names)}), out).samples == 2
