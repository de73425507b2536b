import struct
import tarfile
import zipfile

import pytest

import shardkit
from tests.support import rasters as write
from tests.support.labelled import class_names, write_zip
from tests.support.packing import by_key, keys, noise, read_files, strict_warnings, write_files
from tests.support.rasters import cube

pytestmark = strict_warnings

PETS = ["cat/1.jpg", "cat/1.txt", "cat/1-b.jpg", "cat 2/a.JPG", "猫/图.png"]
JUNK = ["cat/.DS_Store", "__MACOSX/cat/._1.jpg", "__MACOSX/._cat"]


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("top", ["", "photos/", "./", "photos\\"])
@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_a_zip_gives_the_bytes_of_the_folder_that_it_holds(tmp_path, top, method):
    files = read_files(write_files(tmp_path / "in", PETS + JUNK))
    write_zip("in.ZIP", {top + name: files[name] for name in reversed(files)}, method)
    zipped, plain = shardkit.pack("in.ZIP", "zipped"), shardkit.pack("in", "plain")
    assert read_files("zipped") == read_files("plain")
    assert (zipped.source, zipped.left_out) == ("images", plain.left_out)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_every_kind_is_read_from_a_zip(tmp_path, method):
    rows = "".join(f"{n},{noise(n, 2000).hex()}\n" for n in range(1200))
    folder = write_files(tmp_path / "in", {"table/a.csv": f"n,text\n{rows}".encode()})
    write_files(folder, {"jsonl/a.jsonl": b"1\n2\n", "big/a.bin": noise(0, 5_000_000)})
    write.envi(folder / "raster/a.img", cube(), "bsq")
    write.tiff(folder / "raster/b.tif", cube(seed=1))
    shardkit.pack(write_files(tmp_path / "pets", PETS), folder / "own")
    (folder / "tars").mkdir()
    with tarfile.open(folder / "tars/a.tar", "w") as archive:
        archive.add(folder / "raster", "raster")
    write_zip("all.zip", read_files(folder), method)
    for name in ("table", "jsonl", "big", "raster", "own", "tars", "table/a.csv"):
        shardkit.pack(f"all.zip/{name}", "zipped", overwrite=True)
        shardkit.pack(folder / name, "plain", overwrite=True)
        assert by_key("zipped") == by_key("plain")
        assert shardkit.Dataset("zipped").classes == shardkit.Dataset("plain").classes


def test_several_zips_are_several_folders_and_an_empty_folder_is_a_class():
    write_zip("a.zip", ["cat/1.jpg", "emu/"])
    write_zip("b.zip", ["photos/cat/1.jpg", "photos/ant/2.jpg"])
    with pytest.warns(UserWarning, match=r"hold no image.*emu"):
        shardkit.pack("*.zip", "out")
    assert class_names("out") == {"a/cat/1": "cat", "b/cat/1": "cat", "b/ant/2": "ant"}


def test_a_zip_stays_shut_unless_every_source_is_one(tmp_path):
    write_zip(write_files(tmp_path / "in", ["a.txt"]) / "b.zip", ["1.txt"])
    shardkit.pack("in/b.zip", "meant", from_="files")
    assert by_key("meant") == {"b": {"zip": (tmp_path / "in/b.zip").read_bytes()}}
    for number, source in enumerate(["in", ["in/a.txt", "in/b.zip"]]):
        with pytest.warns(UserWarning, match="b.zip is packed unopened"):
            shardkit.pack(source, str(number))
        assert sorted(keys(str(number))) == ["a", "b"]


def test_a_zip_in_a_bucket_and_its_label_file(tmp_path, bucket, s3_client):
    write_zip("set.zip", {"train/1.jpg": b"1", "test/2.jpg": b"2", "l.csv": b"file_name,y\n1,x\n"})
    data = (tmp_path / "set.zip").read_bytes()
    s3_client.put_object(Bucket=bucket.removeprefix("s3://"), Key="set.zip", Body=data)
    url = f"{bucket}/set.zip"
    shardkit.pack(f"{url}/train", "out", labels=f"{url}/l.csv", class_field="y")
    assert class_names("out") == {"1": "x"}


def patch(path, find, offset, data):
    content = bytearray(path.read_bytes())
    at = content.rindex(find) + offset
    content[at : at + len(data)] = data
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("find", "offset", "data", "message"),
    [
        (b"MARK", 0, b"m", "damaged there .it fails its checksum"),
        (b"PK\3\4", 0, b"??", "damaged there .its header is missing"),
        (b"PK\1\2", 8, b"\1", "it is encrypted"),
        (b"PK\1\2", 10, b"\x09", "Deflate64"),
        (b"PK\1\2", 10, b"\x62", "its compression is unknown"),
        (b"PK\1\2", 40, struct.pack("<H", 0o120777), "it is a link"),
    ],
)
@pytest.mark.parametrize("size", [10, 5_000_000])
def test_a_member_that_cannot_be_read_is_bad_input(tmp_path, find, offset, data, message, size):
    files = {"a.txt": b"a", "b.txt": b"MARK" + bytes(size)}
    patch(write_zip(tmp_path / "in.zip", files, zipfile.ZIP_STORED), find, offset, data)
    with pytest.warns(UserWarning, match=f"in.zip/b.txt cannot be read: .*{message}"):
        shardkit.pack("in.zip", "out", skip_bad=True)
    assert keys("out") == ["a"]


def test_a_large_stored_member_is_checked_before_ranges_of_it_are_read(tmp_path):
    files = {"a.jsonl": b'"MARK"\n' * 700_000}
    patch(write_zip(tmp_path / "in.zip", files, zipfile.ZIP_STORED), b"MARK", 0, b"m")
    with pytest.raises(shardkit.InputError, match="fails its checksum"):
        shardkit.pack("in.zip", "out")


@pytest.mark.parametrize(
    ("names", "source", "message"),
    [
        ([], "in.zip", "no files"),
        (["../a.txt"], "in.zip", "leads out"),
        (["a/1.txt"], "in.zip/b", "holds no b. At its top are: a"),
        (["scene.zarr/.zarray", "scene.zarr/0.0"], "in.zip", "Zarr store. Extract"),
    ],
)
def test_what_a_zip_cannot_give_is_refused(names, source, message):
    write_zip("in.zip", names)
    with pytest.raises(shardkit.InputError, match=message):
        shardkit.pack(source, "out")


def test_a_zip_that_is_cut_off_is_refused(tmp_path):
    path = write_zip(tmp_path / "in.zip", PETS)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(shardkit.InputError, match=r"cannot be read as a zip.*cut off"):
        shardkit.pack(path, "out")


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_without_the_flag_for_utf8(tmp_path, encoding):
    name = "é".encode(encoding)
    path = write_zip(tmp_path / "in.zip", {"Q" * len(name) + ".txt": b""})
    path.write_bytes(path.read_bytes().replace(b"Q" * len(name) + b".txt", name + b".txt"))
    shardkit.pack(path, "out")
    assert keys("out") == ["é"]


def test_the_last_of_two_members_of_one_name_counts():
    write_zip("in.zip", {"a.txt": b"old", "./a.txt": b"new"})
    with pytest.warns(UserWarning, match="a.txt more than once"):
        shardkit.pack("in.zip", "out")
    assert by_key("out") == {"a": {"txt": b"new"}}


def test_zip64_and_bytes_before_the_zip(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 5)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    path = write_zip(tmp_path / "in.zip", PETS)
    monkeypatch.undo()
    shardkit.pack(path, tmp_path / "large")
    path.write_bytes(b"#!/bin/sh\n" + write_zip(path, PETS).read_bytes())
    shardkit.pack(path, tmp_path / "prefixed")
    shardkit.pack(write_files(tmp_path / "in", PETS), tmp_path / "plain")
    assert by_key(tmp_path / "large") == by_key(tmp_path / "prefixed") == by_key(tmp_path / "plain")
