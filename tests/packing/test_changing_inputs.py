"""An input that changes while it is read is refused, whatever its kind."""

import io
import json
import os
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardkit
from shardkit.packing.pack import run_pack
from shardkit.progress import Progress
from shardkit.sources.options import PackOptions
from tests.support import rasters
from tests.support.packing import write_files


def jsonl(version):
    return b"".join(json.dumps({"version": version, "n": n}).encode() + b"\n" for n in range(50))


def tar(version):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for n in range(50):
            member = tarfile.TarInfo(f"{n}.cls")
            member.size = 1
            archive.addfile(member, io.BytesIO(b"%d" % version))
    return data.getvalue()


def parquet(version):
    data = io.BytesIO()
    pq.write_table(pa.table({"word": [f"v{version}"] * 50}), data, compression="none")
    return data.getvalue()


CONTENTS = {
    "a.jsonl": jsonl,
    "a.tar": tar,
    "a.parquet": parquet,
    "a.csv": lambda version: b"version,n\n" + b"%d,1\n" % version * 50,
}


class Meddler(Progress):
    """Does something when the packing begins."""

    def __init__(self, action):
        self._action = action

    def start(self, task, total, unit="bytes"):
        if task == "Packing":
            self._action()


def check_refused(source, dest, name, action, **options):
    with pytest.raises(shardkit.InputError, match=f"{name} changed while it was being packed"):
        run_pack(source, dest, PackOptions.parse(**options), Meddler(action))
    assert not (dest / "manifest.json").exists()


@pytest.mark.parametrize("skip_bad", [False, True])
@pytest.mark.parametrize("change", ["rewritten", "cut", "grown", "removed"])
@pytest.mark.parametrize("name", CONTENTS)
def test_a_file_that_changes(tmp_path, name, change, skip_bad):
    old = CONTENTS[name](1)
    path = write_files(tmp_path / "in", {name: old}) / name
    os.utime(path, (5, 5))

    def act():
        new = {"cut": old[: len(old) // 3], "grown": old + old}.get(change, CONTENTS[name](2))
        path.write_bytes(new)
        os.utime(path, (5, 5))
        if change == "removed":
            path.unlink()

    check_refused(path, tmp_path / "out", name, act, skip_bad=skip_bad)


@pytest.mark.parametrize("name", CONTENTS)
def test_an_object_that_is_replaced(tmp_path, bucket, s3_client, name):
    def put(version):
        s3_client.put_object(Bucket=bucket[5:], Key=name, Body=CONTENTS[name](version))

    put(1)
    check_refused(f"{bucket}/{name}", tmp_path / "out", name, lambda: put(2))


def test_the_data_beside_a_header(tmp_path):
    data = tmp_path / "scene.img"
    rasters.envi(data, rasters.cube())

    def act():
        data.write_bytes(data.read_bytes()[::-1])

    check_refused(tmp_path / "scene.hdr", tmp_path / "out", data.name, act, patch=4)


@pytest.mark.parametrize(
    ("name", "options"),
    [("cat/1.jpg", {}), ("cat/1.jpg", {"from_": "files"}), ("l.csv", {"labels": "l.csv"})],
)
def test_one_of_many_files(tmp_path, monkeypatch, name, options):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"photos/cat/1.jpg": b"1", "l.csv": b"file_name,size\ncat/1.jpg,1\n"})
    path = tmp_path / name if name == "l.csv" else tmp_path / "photos" / name
    check_refused("photos", tmp_path / "out", name, lambda: path.write_text("2"), **options)


def test_a_file_that_is_left_out_may_change(tmp_path):
    folder = write_files(tmp_path / "in", {"a.jsonl": jsonl(1), "pack.log": b"began"})
    meddler = Meddler(lambda: (folder / "pack.log").write_text("packing"))
    with pytest.warns(UserWarning, match="pack.log"):
        done = run_pack(folder, tmp_path / "out", PackOptions.parse(from_="jsonl"), meddler)
    assert done.samples == 50
