import json
import os

import pytest

import shardkit
from shardkit.sources.protocols import Log
from tests.support.packing import by_key, keys, read_files, strict_warnings, write_files

pytestmark = strict_warnings

TREE = ["a/1.txt", "a/1.dat", "a/sub/2.txt", "b/1.txt", "b[x]/3.txt"]


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path / "in [1]", TREE))
    return tmp_path / "in [1]"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a", {"1": 2, "sub/2": 1}),
        ("./a/../a/", {"1": 2, "sub/2": 1}),
        ("a/1.txt", {"1": 1}),
        ("b[x]", {"3": 1}),
        (["a", "b"], {"a/1": 2, "a/sub/2": 1, "b/1": 1}),
        (["a", "a/sub", "a/1.txt", "a"], {"1": 2, "sub/2": 1}),
        (["a/1.txt", "b/1.txt", "a/1.dat"], {"a/1": 2, "b/1": 1}),
        ("*/1.txt", {"a/1": 1, "b/1": 1}),
        ("a/**/*.txt", {"1": 1, "sub/2": 1}),
        ("a/**", {"1": 2, "sub/2": 1}),
        ("?", {"a/1": 2, "a/sub/2": 1, "b/1": 1}),
    ],
)
def test_files_folders_and_globs_give_each_file_once(tree, tmp_path, source, expected):
    shardkit.pack(source, tmp_path / "out")
    assert {key: len(sample) for key, sample in by_key(tmp_path / "out").items()} == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [("nowhere", "nowhere does not exist"), ("*.png", r"matches \*\.png"), ("empty", "no files")],
)
def test_nothing_to_read_leaves_nothing_behind(tree, tmp_path, source, message):
    (tree / "empty").mkdir()
    with pytest.raises(shardkit.InputError, match=message):
        shardkit.pack(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_links_are_followed_but_not_in_circles_and_pipes_are_left_out(tree, tmp_path):
    (tree / "a/loop").symlink_to(tree / "a")
    (tree / "a/linked").symlink_to(tree / "b")
    os.mkfifo(tree / "a/pipe")
    assert shardkit.pack("a", tmp_path / "out").left_out == 1
    assert sorted(keys(tmp_path / "out")) == ["1", "linked/1", "sub/2"]


def test_a_destination_inside_the_source_is_not_packed(tree):
    shardkit.pack("b", "b/out")
    shardkit.pack("b", "b/out", overwrite=True)
    assert keys("b/out") == ["1"]


@pytest.mark.parametrize("finished", [True, False])
def test_the_output_of_an_earlier_pack_is_neither_samples_nor_a_class(tmp_path, finished):
    source = write_files(tmp_path / "in", ["cat/1.jpg", "dog/1.jpg"])
    shardkit.pack(source, source / "a-packed")
    if not finished:
        (source / "a-packed/manifest.json").rename(source / "a-packed/.pack-journal")
    for kind in ("auto", "files"):
        with pytest.warns(UserWarning, match="earlier pack: a-packed/"):
            shardkit.pack(source, tmp_path / kind, from_=kind)
        assert sorted(keys(tmp_path / kind)) == ["cat/1", "dog/1"]
    assert list(shardkit.Dataset(tmp_path / "auto").classes) == ["cat", "dog"]


def test_files_that_share_a_folder_with_an_earlier_output_are_kept(tree, tmp_path):
    shardkit.pack("b", "a/sub")
    with pytest.warns(UserWarning, match="earlier pack: sub/"):
        shardkit.pack("a", tmp_path / "out")
    assert sorted(keys(tmp_path / "out")) == ["1", "sub/2"]


def test_datasets_that_are_named_or_alone_in_a_folder_are_merged(tree, tmp_path):
    shardkit.pack("b", "sets/one", compression="none")
    shardkit.pack("b[x]", "sets/two")
    write_files(tree, ["sets/README.md"])
    with pytest.warns(UserWarning, match="no tar archive.*README"):
        assert shardkit.pack("sets", tmp_path / "alone").samples == 2
    (tree / "sets/README.md").unlink()
    (tree / "sets/one/manifest.json").write_text('{"by": "another tool"}')
    with pytest.warns(UserWarning, match="earlier pack: two/"):
        assert shardkit.pack("sets", tmp_path / "mixed").samples == 1
    assert shardkit.pack(["sets", "sets/two"], tmp_path / "named").samples == 2


def test_a_folder_of_datasets_is_merged_whatever_is_named_beside_it(tree, tmp_path):
    shardkit.pack("b", "sets/one")
    shardkit.pack("b[x]", "sets/two")
    shardkit.pack("a/sub", "other", compression="none")
    for number, beside in enumerate(["other", "other/shard-000000.tar"]):
        shardkit.pack(["sets", beside], tmp_path / str(number))
        assert sorted(keys(tmp_path / str(number))) == ["1", "2", "3"]


def test_from_tars_merges_datasets_that_lie_among_other_files(tree, tmp_path):
    shardkit.pack("b", "sets/one")
    shardkit.pack("b[x]", "sets/two")
    write_files(tree, ["sets/pack.log", "sets/one/sheet.png"])
    with pytest.warns(UserWarning, match="no tar archive: 2 files"):
        assert shardkit.pack("sets", tmp_path / "out", from_="tars").samples == 2


def test_an_earlier_output_of_a_later_format_is_left_out_too(tree, tmp_path):
    shardkit.pack("b", "a/packed")
    path = tree / "a/packed/manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    with pytest.warns(UserWarning, match="earlier pack: packed/"):
        assert shardkit.pack("a", tmp_path / "out").samples == 2


def test_a_pack_never_replaces_its_own_input(tree):
    shardkit.pack("b", "out")
    before = read_files(tree)
    for source, dest in [("a", "a"), ("a", "a/1.txt"), ("out/shard-*", "out"), ("out", "out")]:
        with pytest.raises(shardkit.InputError, match=r"destination|is a file"):
            shardkit.pack(source, dest, overwrite=True)
    assert read_files(tree) == before


def test_a_link_to_itself_is_one_bad_input(tree, tmp_path):
    (tree / "b/self.txt").symlink_to("self.txt")
    with pytest.warns(UserWarning, match=r"self\.txt cannot be read"):
        assert shardkit.pack("b", tmp_path / "out", skip_bad=True).samples == 1


def test_a_warning_for_each_of_many_files_is_cut_short():
    log = Log(skip_bad=False)
    for number in [0, *range(1000)]:
        log.warn(f"File {number} is odd.")
    assert log.warnings[:2] == ["File 0 is odd.", "File 1 is odd."]
    assert log.warnings[20:] == ["There were more warnings, which are not shown."]
