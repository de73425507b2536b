import datetime
import gzip
import json
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardkit
from shardkit.jobs.unpack import unpack
from tests.support.labelled import class_names, json_lines, records, tag_by_key, write_zip
from tests.support.packing import by_key, keys, noise, read_files, strict_warnings, write_files

pytestmark = strict_warnings

HERE = Path()
IMAGES = ["a/007.jpg", "a/7.jpg", "b/v1.2.png"]
ROWS = [
    {"file_name": "a/007.jpg", "label": "dog", "age": 3},
    {"file_name": "a/7.jpg", "label": "cat", "age": None},
    {"file_name": "b/v1.2.png", "label": "dog", "age": 11},
]
CLEAN = "file_name,label,age\na/007.jpg,dog,3\na/7.jpg,cat,\nb/v1.2.png,dog,11\n"
CLASSES = {"a/007": "dog", "a/7": "cat", "b/v1.2": "dog"}


def pack(labels, images=IMAGES, name="labels.csv", dest="out", **options):
    write_files(HERE / "in", images)
    write_files(HERE, {name: labels if isinstance(labels, bytes) else labels.encode()})
    return shardkit.pack("in", dest, **{"labels": name, "class_field": "label", **options})


def as_parquet(table):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", CLEAN),
        ("in/labels.csv", CLEAN),
        ("labels.tsv", CLEAN.replace(",", "\t")),
        ("labels.csv.gz", gzip.compress(CLEAN.encode())),
        ("labels.jsonl", json_lines(ROWS)),
        ("labels.json", json.dumps(ROWS, indent=1)),
        ("labels.parquet", as_parquet(pa.Table.from_pylist(ROWS))),
        ("semicolons.csv", CLEAN.replace(",", ";")),
        ("spaced.csv", CLEAN.replace(",", ", ")),
        ("mark.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("excel.txt", CLEAN.replace(",", "\t").encode("utf-16")),
        ("gaps.csv", CLEAN.replace("\n", "\n,,\n\n")),
        ("title.csv", "Pets, checked by hand\n\n" + CLEAN),
        ("padded title.csv", "Pets,,\n" + CLEAN),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_every_form_of_the_file_gives_the_same_samples(name, content):
    assert pack(content, name=name, tag_field="age").source == "images"
    assert shardkit.Dataset("out").classes == ["cat", "dog"]
    assert class_names("out") == CLASSES
    assert records("out") == dict(zip(CLASSES, ROWS, strict=True))
    assert tag_by_key("out", "age") == {"a/007": 3, "a/7": None, "b/v1.2": 11}
    assert by_key("out")["a/7"]["jpg"] == b"a/7.jpg"


@pytest.mark.parametrize(
    "spelling",
    ["a/{}.jpg", "a/{}", "{}.jpg", "{}", "a\\{}.jpg", "./a/{}.jpg", " in/a/{} ", "../in/a/{}.jpg"],
)
def test_names_are_matched_as_text_however_the_path_is_spelled(spelling):
    lines = [f"{spelling.format(stem)},{stem}x" for stem in ("7", "007", "1.5", "caf\u00e9")]
    images = ["a/007.jpg", "a/7.jpg", "a/1.5.jpg", "a/cafe\u0301.jpg"]
    pack("\n".join(["id,label", *lines]), images, key_field="id")
    expected = {"a/7": "7x", "a/007": "007x", "a/1.5": "1.5x", "a/cafe\u0301": "caf\u00e9x"}
    assert class_names("out") == expected


def test_absolute_paths_of_this_machine_fit_and_those_of_another_with_a_warning(tmp_path):
    pack(f"file_name,label\n{tmp_path}/in/1.jpg,x\n", ["1.jpg"])
    with pytest.warns(UserWarning, match=r"paths outside .* such as C:/data/in/1.jpg"):
        pack("file_name,label\nC:\\data\\in\\1.jpg,x\n", ["1.jpg"], dest="moved")
    assert class_names("out") == class_names("moved") == {"1": "x"}


@pytest.mark.parametrize(
    ("rows", "message", "kept"),
    [
        (
            ["1.jpg,x", "02,y"],
            r"line 3 is for '02', which is no file.*closest is a/2\.jpg",
            ["a/1"],
        ),
        (["1,x", "val/2.jpg,y"], r"line 3 is for 'val/2\.jpg', which is no file", ["a/1"]),
        (["1,x", "2.png,y"], r"line 3 is for '2\.png', which is no file", ["a/1"]),
        (["1,x"], r"2\.jpg has no record", ["a/1"]),
        (["1,x", "2,y", "a/2.jpg,y"], r"2\.jpg has several records; one is .*line 4", ["a/1"]),
        (["1,x", "2,"], r"line 3: the class in 'label' is missing", ["a/1"]),
        (["1,x", ",y", "2,x"], r"line 3 has no file name", ["a/1", "a/2"]),
        (["1,x", "2,x", "3,y,z"], r"line 4 has 3 cells", ["a/1", "a/2"]),
    ],
)
def test_what_does_not_pair_up_is_bad_input(rows, message, kept):
    labels = "\n".join(["file_name,label", *rows])
    with pytest.raises(shardkit.InputError, match=message):
        pack(labels, ["a/1.jpg", "a/2.jpg"])
    with pytest.warns(UserWarning, match=message):
        pack(labels, ["a/1.jpg", "a/2.jpg"], skip_bad=True)
    assert sorted(keys("out")) == kept
    assert shardkit.Dataset("out").classes == ["x"]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (["a/1.jpg", "b/1.jpg"], r"'1', which fits several files: a/1\.jpg, b/1\.jpg"),
        (["1.jpg", "1.png"], "fits several files"),
        (["1.jpg", "1.json"], r"1\.json would be replaced by its sample's record"),
        (["1.jpg", "1.cls"], r"has a \.cls file"),
    ],
)
def test_a_record_never_guesses_its_file_or_replaces_one(images, message):
    with pytest.raises(shardkit.InputError, match=message):
        pack("file_name,label\n1,x\n", images)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "l.csv",
            "id,label\n1,x\n",
            "no column 'file_name'.*--key-field.*columns are 'id', 'label'",
        ),
        ("l.csv", "file_name,Label\n1,x\n", "--class-field names 'label'.*mean 'Label'"),
        ("l.csv", "Pets,final\nfile_name,label\n1,x\n", "'Pets', 'final'.*title"),
        ("l.jsonl", '{"id": "1"}\n', "line 1: the record has no key 'file_name'"),
        ("l.jsonl", '{"file_name": "1", "label": [1, 2]}\n', r"is \[1, 2\], expected one"),
        ("l.jsonl", '{"file_name": "1",\n', "line 1, column 19: this is not JSON"),
        ("l.csv", "", "l.csv is empty"),
        ("l.csv", "1.jpg,x\n", "--no-header"),
        ("l.xlsx", "PK", "spreadsheet. Save it as CSV"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(name, content, message):
    with pytest.raises(shardkit.InputError, match=message):
        pack(content, ["1.jpg"], name)


@pytest.mark.parametrize(("tag", "options"), [("cls", {}), ("width", {"check": True})])
def test_a_tag_is_not_replaced_in_silence(tag, options):
    with pytest.raises(shardkit.InputError, match=f"--tag-field is '{tag}', but that tag holds"):
        pack(f"file_name,label,{tag}\n1,x,5\n", ["1.jpg"], tag_field=tag, **options)


def test_other_files_are_labelled_too_and_a_readme_needs_no_record():
    files = ["1.wav", "1.txt", "2.wav", "README.md", "sample_submission.csv"]
    with pytest.warns(UserWarning, match=r"no label: 2 files \(README.md, sample_submission.csv"):
        assert pack("file_name,label\n1.wav,x\n2,y\n", files, "in/train.csv").source == "files"
    assert sorted(by_key("out")["1"]) == ["cls", "json", "txt", "wav"]
    with pytest.raises(shardkit.InputError, match=r"b\.pdf has no record"):
        pack("file_name,label\n1,x\n2,x\na,y\n", ["a.pdf", "b.pdf"], dest="papers")


def test_class_folders_give_the_class_unless_a_field_does():
    pack(CLEAN, class_field=None)
    assert class_names("out") == {"a/007": "a", "a/7": "a", "b/v1.2": "b"}
    assert records("out")["a/7"] == ROWS[1]


@pytest.mark.parametrize("folder", ["", "train/", "deep/down/"])
def test_other_folders_give_no_class(folder):
    pack("file_name,text\n1.jpg,A cat\n", [folder + "1.jpg"], class_field=None)
    assert sorted(by_key("out")[folder + "1"]) == ["jpg", "json"]


def test_several_files_no_header_a_zipped_file_and_a_nested_class():
    write_files(HERE, {"in/1.jpg": b"", "in/2.jpg": b"", "list.txt": b"1.jpg 1\n2.jpg 0\n"})
    plain = {"delimiter": "space", "header": False, "key_field": "c0", "class_field": "c1"}
    shardkit.pack("in", "listed", labels="list.txt", **plain)
    write_files(HERE, {"1.jsonl": json_lines([{"file_name": 1, "is": {"a": 1}}])})
    write_zip("2.jsonl.zip", {"2.jsonl": json_lines([{"file_name": 2, "is": {"a": 0}}])})
    shardkit.pack("in", "both", labels=[Path("1.jsonl"), "2.jsonl.zip"], class_field="is.a")
    assert class_names("listed") == class_names("both") == {"1": "1", "2": "0"}


def test_parquet_values_that_json_lacks():
    row = {
        "file_name": 1,
        "label": True,
        "day": datetime.date(2024, 2, 1),
        "raw": b"\xff",
        "%s": 0.5,
    }
    pack(as_parquet(pa.Table.from_pylist([row])), ["1.jpg"], "l.parquet", tag_field="day")
    assert records("out")["1"] == {**row, "day": "2024-02-01", "raw": "/w=="}
    assert tag_by_key("out", "day") == {"1": "2024-02-01"}


def test_unpack_gives_the_files_and_their_records_back():
    pack(CLEAN)
    unpack("out", "back")
    assert sorted(read_files("back")) == sorted([*IMAGES, *(f"{key}.json" for key in CLASSES)])


def test_tiffs_stay_rasters_unless_they_are_called_images():
    with pytest.raises(shardkit.InputError, match=r"packed as raster.*--from images"):
        pack("file_name,label\n1,x\n", ["1.tif"])
    pack("file_name,label\n1,x\n", ["1.tif"], from_="images")
    assert by_key("out")["1"]["tif"] == b"1.tif"


@pytest.mark.parametrize("option", ["class_field", "key_field", "tag_field"])
def test_a_field_needs_a_label_file(option):
    with pytest.raises(shardkit.InputError, match="Name one with --labels"):
        shardkit.pack(write_files(HERE / "in", IMAGES), "out", **{option: "label"})


@pytest.mark.parametrize("folder", ["", "cat/"])
@pytest.mark.parametrize("suffix", ["png", "wav"])
def test_hugging_faces_metadata_needs_no_flag(folder, suffix):
    rows = [{"file_name": f"{folder}{n}.{suffix}", "text": f"Number {n}"} for n in range(2)]
    write_files(HERE / "in", {"metadata.jsonl": json_lines(rows)})
    done = shardkit.pack(write_files(HERE / "in", [row["file_name"] for row in rows]), "out")
    assert records("out") == {f"{folder}{n}": row for n, row in enumerate(rows)}
    assert "The labels are from metadata.jsonl." in done.summary
    assert shardkit.Dataset("out").classes == (["cat"] if folder and suffix == "png" else [])


def test_each_split_has_its_own_metadata_and_a_field_may_be_the_class():
    for split in ("train", "test"):
        text = f"file_name,label\n1.jpg,{split}\n".encode()
        write_files(HERE / "in" / split, {"1.jpg": b"", "metadata.csv": text})
    shardkit.pack("in", "out", class_field="label")
    assert class_names("out") == {"train/1": "train", "test/1": "test"}


@pytest.mark.parametrize(
    ("text", "others", "cause"),
    [
        ("file_name,text\n1.png,a\n", [], r"2\.png has no record"),
        ("file_name,text\n1.png,a\n1.png,b\n2.png,c\n", [], "several records"),
        ("id,text\n1.png,a\n2.png,b\n", [], "no column 'file_name'"),
        ("file_name,text\n1.png,a\n2.png,b\n", ["1.json"], r"1\.json would be replaced"),
    ],
)
def test_metadata_that_does_not_fit_is_packed_as_before_with_a_warning(text, others, cause):
    write_files(HERE / "in", {"metadata.csv": text.encode()})
    with pytest.warns(UserWarning, match=f"metadata.csv is not used.*{cause}.*--labels"):
        shardkit.pack(write_files(HERE / "in", ["1.png", "2.png", *others]), "out")
    assert sorted(keys("out")) == ["1", "2", "metadata"]


def test_metadata_may_list_files_that_were_not_downloaded():
    write_files(HERE / "in", {"1.png": b"", "metadata.csv": b"file_name,n\n1.png,1\n2.png,2\n"})
    with pytest.warns(UserWarning, match=r"Left out 1 of the labels.*'2.png'"):
        shardkit.pack("in", "out")
    assert records("out") == {"1": {"file_name": "1.png", "n": 1}}


@pytest.mark.parametrize("folder", ["", "cat/"])
@pytest.mark.parametrize(
    "name", ["Ann's labels.csv", "train.parquet", "annotations.json", "data.json"]
)
def test_another_label_file_gets_a_warning_whose_flag_can_be_pasted(tmp_path, folder, name):
    write_files(
        HERE / "in", [name, "sample_submission.csv", *(f"{folder}{n}.jpg" for n in range(4))]
    )
    with pytest.warns(UserWarning, match="--labels") as warned:
        shardkit.pack("in", "out")
    assert f"--labels {shlex.quote(str(tmp_path / 'in' / name))}" in str(warned[0].message)


def test_an_append_keeps_the_numbers():
    pack(CLEAN)
    write_files(HERE, {"new/1.jpg": b"", "new/2.jpg": b"", "l.csv": b"file_name,y\n1,ant\n2,dog"})
    shardkit.pack("new", "out", labels="l.csv", class_field="y", append=True)
    assert shardkit.Dataset("out").classes == ["cat", "dog", "ant"]
    assert class_names("out") == {**CLASSES, "1": "ant", "2": "dog"}


@pytest.mark.parametrize("changed", [False, True])
def test_a_resumed_pack_keeps_its_shards_unless_their_labels_changed(changed):
    images = {f"{n:02d}.jpg": noise(n, 3000) for n in range(60)}
    text = "file_name,label\n" + "".join(f"{name},{n % 2}\n" for n, name in enumerate(images))
    options = {"shard_size": "30kB", "shuffle": False}
    pointer = {"59.jpg": b"version https://git-lfs.github.com/spec/v1\n"}
    with pytest.raises(shardkit.InputError, match="LFS"):
        pack(text, images | pointer, **options)
    text = text.replace("00.jpg,0", "00.jpg,1") if changed else text
    last = {"59.jpg": images["59.jpg"]}
    assert (pack(text, last, **options).kept_shards > 0) != changed
    pack(text, last, dest="whole", **options)
    assert read_files("out") == read_files("whole")


def test_the_summary_says_when_labels_give_no_class():
    assert "add --class-field" in pack(CLEAN, class_field=None, from_="files").summary[0]
    assert "--class-field" not in str(pack(CLEAN, dest="classes").summary)
