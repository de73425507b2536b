import numpy as np
import pytest
from PIL import Image

import shardkit
from shardkit.errors import ShardkitWarning
from shardkit.jobs.preview import draw_preview
from tests.support.command import run


def written(folder, samples):
    with shardkit.Writer(folder) as writer:
        for number, fields in enumerate(samples):
            writer.write({"__key__": f"照片/{number}", **fields})
    return folder


def large_colours(path):
    """Return the colours that cover more than any lettering does."""
    return {colour for count, colour in Image.open(path).getcolors(2**20) if count > 5000}


def test_the_sheet_shows_samples_from_all_over_the_dataset(tmp_path):
    samples = [{"png": np.full((9, 12, 3), (n, 0, 200), np.uint8), "cls": n} for n in range(64)]
    result = run("info", written(tmp_path / "ds", samples), "--preview", tmp_path / "sheet.png")
    assert "32 samples in" in result.stdout
    assert {(n, 0, 200) for n in range(0, 64, 2)} <= large_colours(tmp_path / "sheet.png")


def test_patches_are_stretched_and_stand_beside_their_masks(tmp_path):
    patch, mask = np.full((8, 8, 100), 1000, np.float32), np.zeros((8, 8), np.uint8)
    patch[:3], patch[5:], mask[4:] = 1001, np.nan, 1
    folder = written(tmp_path / "ds", [{"npy": patch, "label.npy": mask}])
    draw_preview(shardkit.Dataset(folder), tmp_path / "sheet.png")
    white, black, missing, label = (255, 255, 255), (0, 0, 0), (255, 0, 255), (211, 127, 169)
    assert {white, black, missing, label} <= large_colours(tmp_path / "sheet.png")


def test_a_broken_image_is_marked_and_the_rest_are_drawn(tmp_path):
    samples = [{"jpg": b"not an image"}, {"png": np.full((4, 4), 77, np.uint8)}]
    ds = shardkit.Dataset(written(tmp_path / "ds", samples))
    with pytest.warns(ShardkitWarning, match="1 sample could not be decoded"):
        draw_preview(ds, tmp_path / "sheet.png")
    assert (77, 77, 77) in large_colours(tmp_path / "sheet.png")


def test_nothing_to_draw_and_nowhere_to_draw_it(tmp_path):
    folder = written(tmp_path / "ds", [{"txt": "words", "npy": np.zeros(5)}])
    assert "no image" in run("info", folder, "--preview", tmp_path / "s.png", status=1).stderr
    assert "--preview" in run("info", folder, "--preview", tmp_path / "s", status=2).stderr
    assert not (tmp_path / "s.png").exists()


def test_nothing_is_left_to_draw(tmp_path):
    folder = written(tmp_path / "ds", [{"npy": np.zeros((4, 4))}])
    shardkit.remove(folder, "照片/0")
    with pytest.raises(shardkit.InputError, match="no image"):
        draw_preview(shardkit.Dataset(folder), tmp_path / "sheet.png")
