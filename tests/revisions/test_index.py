"""`index`: the samples are those that WebDataset reads, and the tars are never touched."""

import gzip
import io
import json
import re
import shutil
import subprocess
import tarfile
import warnings

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st

import shardkit
from shardkit.format.foreign_tar import TarMember
from tests.support.command import run
from tests.support.foreign_tars import numbered_tars, webdataset_samples, write_tar
from tests.support.numbered import flip_bit, numbered, numbers_of, payload
from tests.support.packing import write_files
from tests.support.publishing import in_both
from tests.support.small_datasets import files_in
from tests.support.web import ranged, web_server
from tools.faults import Reply

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

STEMS = ["a", "v1.0/b", "größe/猫 1", "50%25", "d" * 90 + "/" + "e" * 90]
LONG_STEMS = [*STEMS, "f" * 300, "ü" * 80]


def members(stems, size):
    fields = {"JPG": size, "seg.png": 600, "txt": 0}
    return [(f"{s}.{f}", payload(n, z)) for n, s in enumerate(stems) for f, z in fields.items()]


def reads_as_webdataset(paths, dest):
    expected, done = webdataset_samples(paths), shardkit.index(paths, dest)
    dataset = shardkit.Dataset(dest)
    assert done.samples == len(dataset) == len(expected) > 0
    assert dataset.sample_keys() == [sample["__key__"] for sample in expected]
    assert list(shardkit.Stream(dataset, shuffle=False)) == list(dataset) == expected
    assert list(shardkit.Dataset(dest, preload=True)) == expected
    for _ in ("cold", "warm"):
        assert list(shardkit.Dataset(dest, cache_dir=dest.parent / "cache")) == expected
    return shardkit.verify(dest).ok


@pytest.mark.parametrize("size", [700, 400_000])
@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_the_dialects_of_tarfile(tmp_path, format, size):
    stems = STEMS if format == tarfile.USTAR_FORMAT else LONG_STEMS
    path = write_tar(tmp_path / "a.tar", members(stems, size), format)
    assert reads_as_webdataset([path], tmp_path / "out")


@pytest.mark.parametrize("format", ["gnu", "oldgnu", "posix", "ustar", "v7"])
def test_the_dialects_of_gnu_tar(tmp_path, format):
    if b"GNU tar" not in subprocess.run(["tar", "--version"], capture_output=True).stdout:
        pytest.skip("tar is not GNU's")
    stems = {"v7": STEMS[:4], "ustar": STEMS}.get(format, [*STEMS, "f" * 240])
    write_files(tmp_path / "in", dict(members(stems, 300_000)))
    command = ["tar", "--sort=name", f"--format={format}", "-cf", "../a.tar"]
    names = sorted(path.name for path in (tmp_path / "in").iterdir())
    subprocess.run([*command, *(f"./{name}" for name in names)], cwd=tmp_path / "in", check=True)
    assert reads_as_webdataset([tmp_path / "a.tar"], tmp_path / "out")


def test_webdatasets_own_writer(tmp_path):
    with webdataset.ShardWriter(f"{tmp_path}/%02d.tar", maxcount=900, verbose=0) as writer:
        for n in range(1000):
            writer.write({"__key__": f"{n % 7}/{n}", "json": {"n": n}, "cls": n % 3})
    assert reads_as_webdataset(sorted(tmp_path.glob("*.tar")), tmp_path / "out")
    dataset = shardkit.Dataset(tmp_path / "out")
    assert dataset.tag("cls").tolist() == [n % 3 for n in range(1000)]
    assert dataset.manifest["fields"] == {"cls": 1000, "json": 1000}


@pytest.mark.filterwarnings("ignore:Left out")
def test_the_public_samples(public_samples, tmp_path):
    for name in ("compressed.tar", "mpdata.tar"):
        assert reads_as_webdataset([public_samples / "wds" / name], tmp_path / name)
    with pytest.raises(shardkit.InputError, match=r"compressed with gzip.*shardkit pack"):
        shardkit.index(public_samples / "wds" / "sample.tgz", tmp_path / "out")


def test_what_webdataset_passes_over_is_reported(tmp_path):
    names = ["a.txt", "README", "__meta__/a.txt", "b.txt", "a.txt"]
    path = write_tar(tmp_path / "a.tar", [(name, b"x") for name in names])
    with tarfile.open(path, "a") as tar:
        link = tarfile.TarInfo("a.jpg")
        link.type, link.linkname = tarfile.LNKTYPE, "b.txt"
        tar.addfile(link)
    empty = write_tar(tmp_path / "b.tar", [])
    with pytest.warns() as caught:
        assert reads_as_webdataset([path, empty], tmp_path / "out")
    said = "\n".join(str(each.message) for each in caught)
    assert "3 members (README, __meta__/a.txt, a.jpg)" in said
    assert "several samples with one key ('a')" in said
    assert "b.tar, which holds no sample" in said


def tar_of(tmp_path, *names):
    return write_tar(tmp_path / "made.tar", [(name, b"x" * 2000) for name in names]).read_bytes()


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda at: tar_of(at, "a.jpg", "b.jpg", "a.txt"), "not neighbours.*shardkit pack"),
        (lambda at: tar_of(at, "a.jpg", "a.JPG"), "twice in a row"),
        (lambda at: tar_of(at, "a.__x"), "cannot be a field"),
        (lambda at: gzip.compress(tar_of(at, "a.jpg")), "compressed with gzip"),
        (lambda at: tar_of(at, "a.jpg") * 2, "goes on after its end"),
        (lambda at: tar_of(at, "a.jpg", "b.jpg")[:4000], "cut off inside b.jpg"),
        (lambda at: tar_of(at, "a.jpg", "b.jpg")[:2600], "damaged at byte 2,560"),
        (lambda at: tar_of(at, "a.jpg", "b.jpg").replace(b"b.j", b"c.j"), "damaged at byte 2,560"),
        (lambda at: b"<html>" * 200, "not a tar"),
        (lambda at: b"", "not a tar"),
    ],
)
def test_tars_that_are_refused(tmp_path, make, problem):
    (tmp_path / "a.tar").write_bytes(make(tmp_path))
    with pytest.raises(shardkit.InputError, match=f"a.tar.*{problem}"):
        shardkit.index(tmp_path / "a.tar", tmp_path / "out")
    assert not files_in(tmp_path / "out")


@pytest.mark.parametrize("size", [40, 100_000])
def test_one_flipped_bit_is_found(tmp_path, size):
    path = numbered_tars(tmp_path / "tars", [5, 30], size)[1]
    shardkit.index(tmp_path / "tars", out := tmp_path / "out")
    flip_bit(path, path.read_bytes().index(payload(20, size)) + 7)
    [finding] = shardkit.verify(out).findings
    assert (finding.kind, finding.name) == ("block", str(path))
    assert "20" in finding.keys
    with pytest.raises(shardkit.CorruptDataError, match=f"{path} is not as it was indexed"):
        list(shardkit.Stream(out))
    path.unlink()
    assert [each.kind for each in shardkit.verify(out, quick=True).findings] == ["missing"]
    flip_bit(out / "shard-000000.index", 520)
    assert len(shardkit.verify(out).findings) == 2


def test_sorted_tars_get_a_warning(tmp_path):
    def index(name, label):
        samples = [(f"{n}.cls", b"%d" % label(n)) for n in range(300)]
        shardkit.index(write_tar(tmp_path / f"{name}.tar", samples), tmp_path / name)

    with pytest.warns(match="look sorted"):
        index("sorted", lambda n: n // 30)
    with warnings.catch_warnings(action="error"):
        index("mixed", lambda n: n * 7 % 10)


@pytest.mark.filterwarnings("ignore:The appended samples lack")
def test_in_the_folder_of_the_tars_nothing_ever_replaces_them(tmp_path):
    numbered_tars(folder := tmp_path / "tars", [3, 4])
    tars = files_in(folder)
    shardkit.index(folder, folder)
    shardkit.index(folder, folder, overwrite=True)
    shardkit.pack([numbered(7)], folder, append=True, compression="none")
    with pytest.raises(shardkit.InputError, match="not a shardkit shard"):
        shardkit.pack([numbered(0)], folder, overwrite=True, compression="none")
    with pytest.raises(shardkit.InputError, match="a shard that shardkit wrote"):
        shardkit.index(folder, folder, overwrite=True)
    run("recover", folder, "--discard")
    assert tars.items() <= files_in(folder).items()
    assert numbers_of(shardkit.Dataset(folder.rename(tmp_path / "moved"))) == list(range(8))


def test_append_adds_only_the_new_tars(tmp_path):
    first, _ = numbered_tars(tars := tmp_path / "tars", [3, 4])
    shardkit.index(tars, out := tmp_path / "out")
    numbered_tars(tars, [2], first=7)
    with pytest.raises(shardkit.InputError, match="holds a dataset already"):
        shardkit.index(tars, out)
    assert [shardkit.index(tars, out, append=True).samples for _ in range(2)] == [2, 0]
    assert numbers_of(shardkit.Dataset(out)) == list(range(9))
    write_tar(first, [("a.bin", bytes(20_000))])
    with pytest.raises(shardkit.InputError, match="has changed since"):
        shardkit.index(tars, out, append=True)


def test_a_second_run_keeps_the_finished_tars(tmp_path):
    *_, last = numbered_tars(tmp_path / "tars", [3, 4, 5])
    sound = last.read_bytes()
    last.write_bytes(sound[:3000])
    with pytest.raises(shardkit.InputError):
        shardkit.index(tmp_path / "tars", tmp_path / "out", workers=1)
    last.write_bytes(sound)
    pattern = tmp_path / "tars" / "shard-{000000..000002}.tar"
    done = json.loads(run("index", pattern, tmp_path / "out", "--json").stdout)
    assert (done["tars"], done["kept_tars"], done["samples"]) == (3, 2, 12)
    shardkit.index(tmp_path / "tars", tmp_path / "fresh")
    assert files_in(tmp_path / "out") == files_in(tmp_path / "fresh")


@in_both
@pytest.mark.slow
def test_a_kill_at_any_write_is_made_good_by_a_second_run(place, tmp_path):
    paths = numbered_tars(tmp_path / "tars", [2, 3])
    tars = f"{place.url}-tars" if place.proxy else tmp_path / "tars"
    if place.proxy:
        shardkit.upload(paths[0].parent, tars)
    for step in range(100):
        place.start_afresh()
        if not place.killed(lambda: shardkit.index(tars, place.url, workers=1), step):
            break
        place.move_to_a_new_machine()
        if place.names() & {"manifest.json", ".publish.json", ".pack-lock"} != {"manifest.json"}:
            shardkit.index(tars, place.url)
        assert place.holds_only(list("01234"))
    assert step > 4


def test_tars_on_a_web_server_need_a_local_manifest(tmp_path, bucket):
    numbered_tars(tmp_path / "tars", [30, 4], size=50_000)
    files = files_in(tmp_path / "tars")

    def answer(request):
        name = request.target.rpartition("/")[2]
        return ranged(request, files[name]) if name in files else Reply(404)

    with web_server(answer) as server:
        pattern = f"{server.url}/shard-00000{{0,1}}.tar"
        with pytest.raises(shardkit.InputError, match="Index into a local folder"):
            shardkit.index(pattern, bucket)
        shardkit.index(pattern, tmp_path / "out")
        assert sorted(numbers_of(shardkit.Stream(tmp_path / "out"))) == list(range(34))
        assert numbers_of(shardkit.Dataset(tmp_path / "out")[5:7]) == [5, 6]
        assert shardkit.verify(tmp_path / "out").ok


def test_a_remote_manifest_cannot_name_local_files(tmp_path, bucket, s3_client):
    numbered_tars(tmp_path / "tars", [3])
    shardkit.index(tmp_path / "tars", tmp_path / "out")
    name, _, prefix = f"{bucket}/raw".removeprefix("s3://").partition("/")
    for path in (tmp_path / "out").iterdir():
        s3_client.put_object(Bucket=name, Key=f"{prefix}/{path.name}", Body=path.read_bytes())
    for read in (shardkit.Dataset, shardkit.verify):
        with pytest.raises(shardkit.InputError, match="only its own store and host"):
            read(f"{bucket}/raw")


def test_an_upload_brings_the_tars_along(tmp_path, bucket):
    numbered_tars(tmp_path / "tars", [3, 4])
    shardkit.index(tmp_path / "tars", tmp_path / "out")
    shardkit.upload(tmp_path / "out", bucket)
    assert shardkit.verify(bucket, against=tmp_path / "out").ok
    shutil.rmtree(tmp_path / "tars")
    assert numbers_of(shardkit.Dataset(bucket)) == list(range(7))
    assert shardkit.verify(bucket).files == 4


def test_a_cluster_writes_the_same_files(tmp_path, scheduler):
    numbered_tars(tmp_path / "tars", [3, 4, 5])
    shardkit.index(tmp_path / "tars", tmp_path / "here")
    shardkit.index(tmp_path / "tars", tmp_path / "there", scheduler=scheduler)
    assert files_in(tmp_path / "here") == files_in(tmp_path / "there")


def test_rows_of_tokens_and_chosen_fields(tmp_path):
    def npy(n):
        np.save(file := io.BytesIO(), np.full(n, n, np.uint16))
        return file.getvalue()

    named = [(f"{'d' * 120}{n}.{f}", npy(n)) for n in range(1, 9) for f in ("x", "tokens.npy")]
    shardkit.index(write_tar(tmp_path / "a.tar", named, tarfile.GNU_FORMAT), tmp_path / "out")
    rows = shardkit.Dataset(tmp_path / "out").sequences(6)
    tokens = np.concatenate([row["tokens.npy"] for row in rows]).tolist()
    assert tokens == [n for n in range(1, 9) for _ in range(n)]
    assert list(shardkit.Dataset(tmp_path / "out", fields=["x"])[0]) == ["__key__", "x"]


@given(st.text("a./_\n", max_size=9))
def test_any_name_splits_as_in_webdataset(name):
    key, field = webdataset.tariterators.base_plus_ext(name)
    is_skipped = key is None or re.match(r"__[^/]*__($|/)", name)
    assert TarMember(name, ord("0"), 0, 0).key_and_field() == (None if is_skipped else (key, field))


def test_a_long_tar_with_samples_of_all_sizes(tmp_path):
    sizes = [10, 11_000_000, 10, *[10] * 2500, *[1_050_000] * 64, 900_000]
    path = write_tar(tmp_path / "a.tar", [(f"{n}.bin", payload(n, z)) for n, z in enumerate(sizes)])
    assert reads_as_webdataset([path], tmp_path / "out")
