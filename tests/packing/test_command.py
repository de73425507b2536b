import json

import pytest

import shardkit
from tests.support.command import run
from tests.support.packing import read_files, strict_warnings, write_files

pytestmark = strict_warnings


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "in", ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg", ".DS_Store"])


def test_the_summary_says_what_was_chosen_and_left_out(photos, tmp_path):
    result = run("pack", photos, tmp_path / "out")
    assert "Packing as images" in result.stderr
    for words in ("3 samples", "1 shard", "2 classes: cat, dog", "1 hidden"):
        assert words in result.stdout


def test_the_command_and_the_function_write_the_same(photos, tmp_path):
    flags = ["--from", "files", "--no-shuffle", "--level", 9, "--shard-size", "64m", "--json"]
    result = run("pack", photos, tmp_path / "a", *flags)
    shardkit.pack(photos, tmp_path / "b", from_="files", no_shuffle=True, level=9, shard_size="64m")
    assert read_files(tmp_path / "a") == read_files(tmp_path / "b")
    assert (json.loads(result.stdout)["samples"], result.stderr) == (3, "")


def test_wrong_usage_exits_with_2_and_bad_input_with_1(photos, tmp_path):
    assert "256MB" in run("pack", photos, tmp_path / "o", "--shard-size", "big", status=2).stderr
    assert "does not exist" in run("pack", tmp_path / "no", tmp_path / "o", status=1).stderr
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard_size": 0}, "--shard-size is 0"),
        ({"block_size": "2GB"}, "--block-size"),
        ({"level": 23}, "1 to 22"),
        ({"workers": -1}, "--workers is -1"),
        ({"seed": 0.5}, "--seed is 0.5"),
        ({"compression": "gzip"}, "zstd or none"),
        ({"from_": "video"}, "expected one of auto"),
        ({"append": True, "overwrite": True}, "exclude each other"),
        ({"overwrite": "no"}, "True or False"),
        ({"suffix": "a/b"}, "--suffix is"),
        ({"patch": 32}, "--patch applies to raster, but this input is packed as images"),
        ({"from_": "files", "no_header": True}, "--no-header applies to table"),
        ({"shardsize": 1}, "Did you mean `shard_size`"),
    ],
)
def test_a_wrong_option_is_named(photos, tmp_path, options, message):
    with pytest.raises(shardkit.InputError, match=message):
        shardkit.pack(photos, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_forgotten_dest_is_called_so(tmp_path):
    assert "both SOURCE and DEST" in run("pack", tmp_path, status=2).stderr
    assert "both TAR and DEST" in run("index", tmp_path, status=2).stderr


def test_a_file_of_a_dataset_points_to_its_folder(tmp_path):
    shardkit.pack([{"txt": "a"}], tmp_path)
    for file in tmp_path.iterdir():
        with pytest.raises(shardkit.InputError, match=f"[Gg]ive its folder, {tmp_path}[;.]"):
            shardkit.Dataset(file)
