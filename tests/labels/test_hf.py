import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardkit
from tests.support.labelled import class_names, picture, records, tag_by_key, write_zip
from tests.support.packing import by_key, keys, strict_warnings, write_files

pytestmark = strict_warnings

PNG, JPEG, WAV = picture(), picture(kind="JPEG"), b"RIFF\0\0\0\0WAVEfmt "


def file(data, path=None):
    return {"bytes": data, "path": path}


def write(path, columns, **class_labels):
    features = {name: {"_type": "Value"} for name in columns}
    features |= {
        name: {"_type": "ClassLabel", "names": each} for name, each in class_labels.items()
    }
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    Path(path).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns).replace_schema_metadata(about), path, row_group_size=2)
    return path


def pets(path="train.parquet", labels=(2, 0, 2), names=("dog", "ant", "cat")):
    images = [file(JPEG, "x/1.JPEG"), file(PNG), file(JPEG, "v1.2")]
    return write(path, {"image": images, "label": labels, "id": [7, 8, 9]}, label=names)


def pack(source, dest="out", **options):
    return shardkit.pack(source, dest, from_="hf", **options)


def test_images_keep_their_bytes_and_classes_their_numbers():
    pack(pets(), tag_field="id", check=True)
    assert shardkit.Dataset("out").classes == ["dog", "ant", "cat"]
    assert by_key("out") == {
        "train/0": {"jpeg": JPEG, "json": b'{"id": 7}', "cls": b"2"},
        "train/1": {"png": PNG, "json": b'{"id": 8}', "cls": b"0"},
        "train/2": {"jpg": JPEG, "json": b'{"id": 9}', "cls": b"2"},
    }
    assert tag_by_key("out", "id")["train/2"] == 9
    assert set(tag_by_key("out", "aspect").values()) == {"4:3"}


def test_several_columns_of_files_are_named_and_a_missing_file_is_left_out():
    columns = {
        "Speech": [file(WAV), None],
        "mask": [file(PNG), file(PNG)],
        "pages": [[file(JPEG), file(PNG)], []],
        "box": [{"x": [1.5]}, None],
    }
    pack(write("a.parquet", columns))
    assert {key: sorted(sample) for key, sample in by_key("out").items()} == {
        "a/0": ["json", "mask.png", "pages.0.jpg", "pages.1.png", "speech.wav"],
        "a/1": ["json", "mask.png"],
    }
    assert records("out") == {"a/0": {"box": {"x": [1.5]}}, "a/1": {"box": None}}


def test_files_agree_by_class_name_with_each_other_with_like_and_in_an_append():
    pack([pets("a.parquet"), pets("b.parquet", [0, 0, 1], ["cat", "emu"])])
    assert shardkit.Dataset("out").classes == ["dog", "ant", "cat", "emu"]
    assert [class_names("out")[key] for key in ("a/0", "b/0", "b/2")] == ["cat", "cat", "emu"]
    pack(pets("val.parquet", [1, 1, 1], ["unused", "emu"]), "val", like="out")
    assert by_key("val")["val/0"]["cls"] == b"3"
    pack("b.parquet", append=True)
    assert class_names("out")["b~2/2"] == "emu"
    with pytest.raises(shardkit.InputError, match="lacks: 'yak'"):
        pack(pets("odd.parquet", [0, 0, 0], ["yak"]), "odd", like="out")


def test_two_classes_of_one_name_keep_their_numbers():
    pack(pets(labels=[0, 1, 2], names=["crane", "crane", "emu"]))
    assert shardkit.Dataset("out").classes == ["crane", "crane~2", "emu"]
    assert by_key("out")["train/2"]["cls"] == b"2"


def test_the_rows_of_a_test_set_have_no_class():
    pack(pets(labels=[-1, None, 1]), key_field="id")
    assert {key: sample.get("cls") for key, sample in by_key("out").items()} == {
        "7": None,
        "8": None,
        "9": b"1",
    }


def test_class_field_chooses_among_columns():
    write("a.parquet", {"fine": [1], "coarse": [0], "word": ["x"]}, fine=["a", "b"], coarse=["c"])
    with pytest.raises(shardkit.InputError, match=r"'fine', 'coarse'.*--class-field"):
        pack("a.parquet", skip_bad=True)
    pack("a.parquet", class_field="fine")
    assert (class_names("out"), records("out")["a/0"]) == ({"a/0": "b"}, {"coarse": 0, "word": "x"})
    pack("a.parquet", "words", class_field="word")
    assert class_names("words") == {"a/0": "x"}


@pytest.mark.parametrize(
    ("image", "label", "message"),
    [
        (file(None, "/etc/hostname"), 0, "row 2: the column 'image' has only the path"),
        (file(PNG), 5, "row 2: the class in 'label' is 5"),
    ],
)
def test_a_bad_row_is_named(image, label, message):
    write("a.parquet", {"image": [file(PNG), image], "label": [0, label]}, label=["x"])
    with pytest.raises(shardkit.InputError, match=message):
        pack("a.parquet")
    with pytest.warns(UserWarning, match=message):
        pack("a.parquet", skip_bad=True)
    assert keys("out") == ["a/0"]


def test_a_download_with_its_splits_its_readme_and_a_broken_file():
    pets("hub/train-00000-of-00001.parquet")
    pets("hub/test-00000-of-00001.parquet")
    write_files(Path("hub"), ["README.md", "cut.parquet"])
    with pytest.warns(UserWarning, match="README|splits|Parquet") as warned:
        assert pack("hub", skip_bad=True).samples == 6
    said = " ".join(str(each.message) for each in warned)
    assert all(each in said for each in ("README.md", "splits test and train", "as Parquet"))


def test_auto_still_packs_a_table_and_points_to_hf():
    with pytest.warns(UserWarning, match="pass --from hf"):
        assert shardkit.pack(pets(), "out").source == "table"
    assert shardkit.pack(write("plain.parquet", {"text": ["a"]}), "plain").source == "table"


def test_every_new_input_packs_on_a_cluster_as_on_one_machine(scheduler):
    images = {f"in/{n}.png": picture(value=n) for n in range(20)}
    masks = {name.replace("in/", "gt/"): data for name, data in images.items()}
    rows = "".join(f"{n},{n % 3}\n" for n in range(20))
    write_zip("set.zip", {**images, **masks, "l.csv": f"file_name,y\n{rows}"})
    write_files(Path(), masks)
    jobs = {
        "set.zip/in": {"labels": ["set.zip/l.csv", "gt"], "class_field": "y"},
        pets(): {"from_": "hf"},
    }
    for source, options in jobs.items():
        for dest, address in (("here", None), ("far", scheduler)):
            shardkit.pack(source, dest, check=True, overwrite=True, scheduler=address, **options)
        assert by_key("far") == by_key("here")
        assert tag_by_key("far", "width") == tag_by_key("here", "width")
