from pathlib import Path

import pytest

import shardkit
from tests.support.labelled import class_names
from tests.support.packing import by_key, strict_warnings, write_files

pytestmark = strict_warnings

HERE = Path()


def pack_folders(dest, folders, **options):
    source = write_files(HERE / f"{dest}-in", [f"{name}/{dest}.jpg" for name in folders])
    return shardkit.pack(source, options.pop("into", dest), **options)


def pack_values(dest, values, **options):
    """Return the number that each label got."""
    rows = "".join(f"{dest}{n},{value}\n" for n, value in enumerate(values))
    source = write_files(HERE / f"{dest}-in", [f"{dest}{n}.jpg" for n in range(len(values))])
    write_files(HERE, {f"{dest}.csv": f"file_name,y\n{rows}".encode()})
    into = options.pop("into", dest)
    shardkit.pack(source, into, labels=f"{dest}.csv", class_field="y", **options)
    return [int(by_key(into)[f"{dest}{n}"]["cls"]) for n in range(len(values))]


def test_a_validation_set_that_lacks_a_class_keeps_the_numbers_of_its_training_set():
    pack_folders("train", ["ant", "cat", "dog"])
    (HERE / "val-in/unused").mkdir(parents=True)
    pack_folders("val", ["dog"], like=Path("train"))
    assert shardkit.Dataset("val").classes == ["ant", "cat", "dog"]
    assert by_key("val")["dog/val"]["cls"] == b"2"
    assert pack_values("test", ["dog", "cat"], like="train") == [2, 1]


@pytest.mark.parametrize("options", [{"like": "train"}, {"classes": ["cat"]}])
def test_a_class_that_the_list_lacks_is_named_and_never_skipped(options):
    pack_folders("train", ["cat"])
    with pytest.raises(shardkit.InputError, match=r"1 class that --.* lacks: 'emu'"):
        pack_folders("val", ["cat", "emu"], skip_bad=True, **options)


@pytest.mark.parametrize(
    "text",
    [b"dog\nant\ncat\n", "\ufeffdog \r\nant\r\n\r\ncat".encode(), "dog\nant\ncat".encode("utf-16")],
)
def test_a_file_gives_the_order(text):
    write_files(HERE, {"out-in/classes.txt": text})
    source = write_files(HERE / "out-in", ["cat/1.jpg", "dog/2.jpg"])
    shardkit.pack(source, "out", classes="out-in/classes.txt")
    assert shardkit.Dataset("out").classes == ["dog", "ant", "cat"]
    assert class_names("out") == {"cat/1": "cat", "dog/2": "dog"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "twice.txt"}, "lists 'cat' twice"),
        ({"classes": "empty.txt"}, "is empty"),
        ({"classes": "latin.txt"}, "--encoding"),
        ({"classes": "list.json"}, "is JSON"),
        ({"classes": "in"}, "expected one file.*--like"),
        ({"classes": "nowhere.txt"}, "does not exist"),
        ({"like": "in"}, "holds no dataset"),
        ({"like": "a", "classes": "b"}, "exclude each other"),
    ],
)
def test_a_wrong_list_is_refused(options, message):
    write_files(HERE, {"twice.txt": b"cat\ncat", "empty.txt": b"\n", "latin.txt": b"\xe9l\xe9"})
    write_files(HERE, {"list.json": b'[\n "cat"\n]'})
    with pytest.raises(shardkit.InputError, match=message):
        shardkit.pack(write_files(HERE / "in", ["cat/1.jpg"]), "out", **options)


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{:02d}"])
def test_labels_from_zero_keep_their_values(spelling):
    values = [10, *range(10)]
    assert pack_values("out", [spelling.format(value) for value in values]) == values


def test_other_whole_numbers_are_sorted_as_numbers_with_a_warning():
    with pytest.warns(UserWarning, match=r"renumbered.*label -1 has `cls` 0"):
        assert pack_values("out", [10, 2, -1]) == [2, 1, 0]
    assert shardkit.Dataset("out").classes == ["-1", "2", "10"]
    assert pack_values("val", [10], like="out") == [2]


def test_one_spoilt_number_does_not_renumber_the_others_in_silence():
    with pytest.warns(UserWarning, match="'#DIV/0!'") as warned:
        pack_values("out", [0, 1, "#DIV/0!"])
    assert any("renumbered" in str(each.message) for each in warned)
    with pytest.raises(shardkit.InputError, match="line 4: the class in 'y' is nan"):
        pack_values("missing", [0, 1, "NaN"])


@pytest.mark.parametrize("other", ["CAF\u00c9", "caf\u00e9.", "cafe\u0301"])
def test_two_spellings_of_a_label_get_a_warning(other):
    with pytest.warns(UserWarning, match="look alike"):
        pack_values("out", ["caf\u00e9", other])
    assert pack_values("letters", ["a", "A", "C#", "C"]) == [3, 0, 2, 1]


def test_text_that_looks_like_a_number_or_a_null_stays_as_it_was_typed():
    assert pack_values("codes", ["1.10", "1.1"]) == [1, 0]
    assert pack_values("regions", ["NA", "EU", "None"]) == [1, 0, 2]


def test_a_list_names_the_labels_that_are_numbers():
    assert pack_values("train", [2, 0], classes=["dog", "ant", "cat"]) == [2, 0]
    assert pack_values("val", [1], like="train") == [1]
    assert pack_values("more", [1], append=True, into="train") == [1]
    assert class_names("train") == {"train0": "cat", "train1": "dog", "more0": "ant"}
    with pytest.raises(shardkit.InputError, match="label 3 names no class"):
        pack_values("wrong", [1, 2, 3], classes=["dog", "ant", "cat"])


def test_numbers_are_not_taken_for_the_named_classes_of_another_dataset():
    pack_folders("train", ["cat", "dog"])
    with pytest.raises(shardkit.InputError, match="lacks: '0', '1'"):
        pack_values("val", [0, 1], like="train")


def test_an_append_may_extend_the_list_but_not_change_it():
    pack_folders("out", ["cat"])
    with pytest.raises(shardkit.InputError, match="do not start with the dataset's"):
        pack_folders("more", ["ant"], classes=["ant", "cat"], append=True, into="out")
    pack_folders("more", ["ant"], classes=["cat", "emu", "ant"], append=True, into="out")
    assert class_names("out") == {"cat/out": "cat", "ant/more": "ant"}


def test_samples_that_get_no_class_are_not_packed_like_others_in_silence():
    pack_folders("train", ["cat"])
    with pytest.warns(UserWarning, match="get no `cls`, though --like train"):
        shardkit.pack(write_files(HERE / "flat", ["1.jpg"]), "out", like="train")


def test_a_class_is_found_as_macos_or_a_spreadsheet_spells_it():
    pack_folders("train", ["caf\u00e9", "false", "true"])
    pack_folders("val", ["cafe\u0301"], like="train")
    pack_folders("more", ["cafe\u0301"], append=True, into="train")
    assert by_key("val")["cafe\u0301/val"]["cls"] == b"0"
    assert shardkit.Dataset("train").classes == ["caf\u00e9", "false", "true"]
    assert pack_values("test", ["TRUE", "FALSE"], like="train") == [2, 1]


@pytest.mark.parametrize("first", ["# the classes", "Pets:", "class_name", "id,name"])
def test_a_heading_does_not_move_the_numbers_in_silence(first):
    write_files(HERE, {"list.txt": f"{first}\ndog\ncat\n".encode()})
    with pytest.warns(UserWarning, match="is class 0. If that line is a heading"):
        pack_values("out", [0, 1], classes="list.txt")
