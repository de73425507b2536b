"""What other tools leave among the data is not packed as data."""

import gzip
import json
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import shardkit
from tests.support.labelled import json_lines, write_zip
from tests.support.packing import keys, read_files, strict_warnings, write_files

pytestmark = strict_warnings

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def write_parts(folder, parts):
    for name, id in parts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"id": [id]}), folder / name)
    return folder


def packed_ids(source, tmp_path, **options):
    shardkit.pack(source, tmp_path / "out", overwrite=True, **options)
    return sorted(row["id"] for row in shardkit.Dataset(tmp_path / "out"))


def write_delta(folder, *commits, first=0):
    logs = {f"_delta_log/{n:020d}.json": json_lines(each) for n, each in enumerate(commits, first)}
    return write_files(folder, logs)


@pytest.mark.parametrize("staging", ["_temporary/0/task_1", "day=1/_temporary", "_tmp.-ext-10000"])
def test_a_staging_folder_is_left_out(folder, tmp_path, staging):
    write_parts(folder, {"part-0.parquet": 1, f"{staging}/part-0.parquet": 2})
    for source in (
        folder,
        folder / "**/*.parquet",
        write_zip(tmp_path / "in.zip", read_files(folder)),
    ):
        with pytest.warns(UserWarning, match="unfinished or replaced"):
            assert packed_ids(source, tmp_path) == [1]
    assert packed_ids(folder / staging, tmp_path) == [2]
    assert shardkit.pack(folder, tmp_path / "all", from_="files").samples == 2


def test_another_folder_with_an_underscore_is_packed_but_not_in_silence(folder, tmp_path):
    with pytest.warns(UserWarning, match="_old/ are packed too"):
        assert packed_ids(write_parts(folder, {"a.parquet": 1, "_old/a.parquet": 2}), tmp_path) == [
            1,
            2,
        ]
    sounds = write_files(tmp_path / "sounds", ["_noise_/1.png", "yes/2.png"])
    assert shardkit.pack(sounds, tmp_path / "kept").samples == 2


def test_only_the_files_of_committed_jobs_count(folder, tmp_path):
    names = [f"part-0-tid-{job}-abc-1-c000.parquet" for job in (11, 22, 33)]
    write_parts(folder, dict(zip(names, (11, 22, 33), strict=True)))
    write_files(folder, {f"_started_{job}": b"" for job in (11, 22, 33)})
    commits = {
        11: {"added": names[:1], "removed": []},
        22: {"added": names[1:2], "removed": names[:1]},
    }
    write_files(
        folder, {f"_committed_{n}": json.dumps(each).encode() for n, each in commits.items()}
    )
    with pytest.warns(UserWarning, match="unfinished or replaced in their table: 2 files"):
        assert packed_ids(folder, tmp_path) == [22]


def test_a_delta_table_gives_its_current_version(folder, tmp_path, bucket, s3_client):
    write_parts(folder, {"old.parquet": 1, "new 1.parquet": 2, "_change_data/c.parquet": 3})
    write_delta(
        folder,
        [{"metaData": {"configuration": {}}}, {"add": {"path": "old.parquet"}}],
        [{"remove": {"path": "old.parquet"}}, {"add": {"path": "new%201.parquet"}}],
    )
    write_parts(folder, {"_delta_log/00000000000000000001.checkpoint.parquet": 4})
    for name, data in read_files(folder).items():
        s3_client.put_object(Bucket=bucket.removeprefix("s3://"), Key=f"t/{name}", Body=data)
    for source in (folder, bucket):
        with pytest.warns(UserWarning, match="replaced in their table: 2 files"):
            assert packed_ids(source, tmp_path) == [2]
    with pytest.warns(UserWarning, match="table of Delta, whose log is not read"):
        assert packed_ids(folder / "*.parquet", tmp_path) == [1, 2]


@pytest.mark.parametrize(
    ("action", "first", "message"),
    [
        ({"add": {"path": "a.parquet"}}, 10, "lacks early versions"),
        ({"add": {"path": "a.parquet", "deletionVector": {"cardinality": 1}}}, 0, "deleted rows"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "id"}}}, 0, "column names"),
        ({"add": {"path": "gone.parquet"}}, 0, "lacks files of its last version: gone"),
        ({"add": 3}, 0, "damaged Delta log"),
    ],
)
def test_a_delta_table_that_its_files_do_not_show_is_refused(folder, action, first, message):
    write_delta(write_parts(folder, {"a.parquet": 1}), [action], first=first)
    with pytest.raises(shardkit.InputError, match=message):
        packed_ids(folder, folder.parent)


def test_tables_whose_log_is_not_read_are_never_packed_in_silence(folder, tmp_path):
    write_files(folder, ["hudi/.hoodie/hoodie.properties", "ice/metadata/v1.metadata.json"])
    write_parts(folder, {"hudi/f-0_0-1-1_2024.parquet": 1, "ice/data/a.parquet": 1})
    write_parts(write_files(folder, ["stream/_spark_metadata/0"]), {"stream/a.parquet": 1})
    for name, system in {"hudi": "Hudi", "ice": "Iceberg", "stream": "Spark Streaming"}.items():
        with pytest.warns(UserWarning, match=f"table of {system}|no table") as warned:
            packed_ids(folder / name, tmp_path, from_="table")
        assert f"table of {system}" in str(warned[0].message)
    write_parts(folder, {"hudi/f-0_0-2-2_2025.parquet": 1})
    with pytest.raises(shardkit.InputError, match="several versions of a Hudi table"):
        packed_ids(folder, tmp_path)


@pytest.mark.parametrize(
    "marker",
    ["cat/1.png:Zone.Identifier", "cat/1.png\uf03aZone.Identifier", "cat/Icon\r", "cat_$folder$"],
)
def test_a_systems_marker_changes_nothing(folder, tmp_path, marker):
    write_files(folder, ["cat/1.png", marker, "$RECYCLE.BIN/2.png"])
    done = shardkit.pack(folder, tmp_path / "out")
    assert (done.source, done.left_out, keys(tmp_path / "out")) == ("images", 2, ["cat/1"])


@pytest.mark.parametrize(
    "name",
    ["cat/1.jpg", "1.wav", "a.parquet", "a.csv", "a.jsonl", "a.tar", "a.tif", "a.npy", "a.zip"],
)
def test_a_git_lfs_pointer_is_refused_whatever_it_stands_for(folder, tmp_path, name):
    write_files(folder, {name: POINTER})
    with pytest.raises(shardkit.InputError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
        shardkit.pack(folder / name.partition("/")[0], tmp_path / "out")


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"RC_2020-01.zst": zstandard.compress(b"{}\n{}\n")}, "a record, pass --from jsonl"),
        ({"dump.gz": gzip.compress(b"a,b\n1,2\n"), "README": b""}, "--from jsonl or table"),
        ({"chat.txt": b'{"a": 1}\n{"a": 2}\n'}, "a record, pass --from jsonl"),
        ({"places.geojsonl": b'{"a": 1}\n{"a": 2}\n'}, "a record, pass --from jsonl"),
        ({"rows.orc": b"ORC"}, "save it as CSV or Parquet"),
        ({"part-00000": b'{"a": 1}\n{"a": 2}\n'}, "a record, pass --from jsonl"),
        ({"a.jsonl": b"1\n", "a.parquet": b""}, "--from jsonl.*--from table"),
    ],
)
def test_many_records_never_become_one_sample_in_silence(folder, tmp_path, files, advice):
    with pytest.warns(UserWarning, match=f"packed unopened, as one sample.*{advice}"):
        shardkit.pack(write_files(folder, files), tmp_path / "out")


@pytest.mark.parametrize(("name", "text"), [("a.csv", b"n\n1\n"), ("a.jsonl", b"{}\n")])
def test_one_file_in_two_formats_is_not_packed_twice_in_silence(folder, tmp_path, name, text):
    write_files(folder, {name: text, f"{name}.gz": gzip.compress(text)})
    with pytest.warns(UserWarning, match=f"Both {name} and {name}.gz are packed"):
        assert shardkit.pack(folder, tmp_path / "out").samples == 2


def test_compressed_samples_and_text_are_no_cause_for_that_warning(folder, tmp_path):
    write_files(folder, ["a.nii.gz", "b.nii.gz", "c.txt", "test.txt"])
    assert shardkit.pack(folder, tmp_path / "out").samples == 4
    texts = write_files(tmp_path / "texts", ["train_1.txt", "train_2.txt"])
    assert shardkit.pack(texts, tmp_path / "packed").samples == 2


def test_an_advised_flag_survives_a_shell(folder, tmp_path):
    write_files(folder, ["x.jpg", "x.ann's.png"])
    with pytest.warns(UserWarning, match="--suffix") as warned:
        shardkit.pack(folder, tmp_path / "out")
    assert shlex.split(str(warned[0].message).partition("--suffix")[2][:-1]) == ["ann's.png"]
