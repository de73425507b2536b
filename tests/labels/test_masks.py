from pathlib import Path

import pytest

import shardkit
from tests.support.labelled import class_names, picture, records, write_zip
from tests.support.packing import by_key, keys, strict_warnings, write_files

pytestmark = strict_warnings

HERE = Path()


@pytest.mark.parametrize(
    ("source", "labels", "prefix"),
    [
        ("set/rgb", "set/gt", ""),
        ("set", "set/gt", "rgb/"),
        ("set/rgb", "set/gt/*", ""),
        ("set.zip/rgb", "set.zip/set/gt", ""),
        ("set.zip", "set.zip/gt", "rgb/"),
    ],
)
def test_masks_are_matched_by_stem_and_kept_byte_for_byte(source, labels, prefix):
    names = ["rgb/1.jpg", "rgb/v1.2.jpg", "gt/1.png", "gt/v1.2.BMP"]
    write_files(HERE / "set", names)
    write_zip("set.zip", {f"set/{name}": name for name in names})
    shardkit.pack(source, "out", labels=labels)
    assert by_key("out") == {
        prefix + "1": {"jpg": b"rgb/1.jpg", "label.png": b"gt/1.png"},
        prefix + "v1.2": {"jpg": b"rgb/v1.2.jpg", "label.bmp": b"gt/v1.2.BMP"},
    }


def test_masks_go_with_class_folders_and_with_records():
    write_files(HERE, ["in/cat/1.jpg", "in/dog/1.jpg", "gt/cat/1.png", "gt/dog/1.png"])
    write_files(HERE, {"l.csv": b"file_name,n\ncat/1,1\ndog/1,2\n"})
    shardkit.pack("in", "out", labels=["gt", "l.csv"], classes=["dog", "cat"])
    assert class_names("out") == {"cat/1": "cat", "dog/1": "dog"}
    assert by_key("out")["dog/1"]["label.png"] == b"gt/dog/1.png"
    assert records("out")["dog/1"]["n"] == 2


def test_several_folders_of_masks_and_names_for_their_values():
    write_files(HERE, ["in/train/1.jpg", "in/val/1.jpg", "gt/train/1.png", "gt/val/1.png"])
    shardkit.pack("in", "out", labels=["gt/train", "gt/val"], classes=["sky", "road"])
    assert by_key("out")["val/1"] == {"jpg": b"in/val/1.jpg", "label.png": b"gt/val/1.png"}
    assert shardkit.Dataset("out").classes == ["sky", "road"]


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([], r"2\.jpg has no mask"),
        (["2_mask.png"], r"2_mask\.png is for '2_mask', which is no file"),
        (["2.png", "2.bmp"], r"2\.jpg has several masks"),
    ],
)
def test_what_does_not_pair_up_is_bad_input(masks, message):
    write_files(HERE / "in", ["1.jpg", "2.jpg"])
    write_files(HERE / "gt", ["1.png", "README.md", *masks])
    with pytest.raises(shardkit.InputError, match=message):
        shardkit.pack("in", "out", labels="gt")
    with pytest.warns(UserWarning, match=message):
        shardkit.pack("in", "out", labels="gt", skip_bad=True)
    assert keys("out") == ["1"]


def test_masks_are_for_images():
    write_files(HERE, ["in/1.wav", "gt/1.png"])
    with pytest.raises(shardkit.InputError, match="masks, which are for images"):
        shardkit.pack("in", "out", labels="gt")


@pytest.mark.parametrize(
    ("first", "second", "stems", "image_of"),
    [
        ("images", "gt", ["1", "2"], lambda folder, n: picture()),
        ("train/images", "train/masks", ["1", "2"], lambda folder, n: picture()),
        ("rgb", "depth", ["1", "2"], lambda folder, n: picture()),
        ("left", "right", ["1", "2"], lambda folder, n: picture()),
        ("day", "night", ["oslo", "rome"], lambda folder, n: picture()),
        ("a", "b", ["1", "2"], lambda folder, n: picture(mode="L" if folder == "b" else "RGB")),
        ("a", "b", ["1", "2"], lambda folder, n: picture((5 + n, 7))),
    ],
)
def test_parallel_folders_get_a_warning(first, second, stems, image_of):
    for folder in (first, second):
        images = {f"{stem}.png": image_of(folder, n) for n, stem in enumerate(stems)}
        write_files(HERE / "in" / folder, images)
    with pytest.warns(UserWarning, match=r"have the same stems.*--labels"):
        shardkit.pack("in", "out")
    if shardkit.Dataset("out").classes:
        shardkit.pack("in", "meant", classes=[first, second])


def test_labels_that_are_no_images_get_that_warning_too():
    write_files(HERE / "in", ["images/1.jpg", "images/2.jpg", "labels/1.txt", "labels/2.txt"])
    with pytest.warns(UserWarning, match=r"have the same stems.*--labels \S+/in/labels"):
        shardkit.pack("in", "out")


def test_classes_that_number_their_files_alike_get_only_a_note():
    images = {f"{name}/img_{n}.png": picture() for name in ("cat", "dog") for n in range(3)}
    done = shardkit.pack(write_files(HERE / "in", images), "out")
    assert shardkit.Dataset("out").classes == ["cat", "dog"]
    assert "cat/ and dog/ have the same stems" in done.summary[0]
