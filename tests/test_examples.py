import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


def hyperspectral_folds(monkeypatch, capsys, folder, *files):
    """Return each fold's counts and accuracy, and the two halves of the picture."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "argv", ["", *map(str, files)])
    text = output_of("hyperspectral_folds.py", capsys)
    folds = re.findall(r"(\d+) \+ (\d+) windows, (\d+) left out, accuracy ([\d.]+)", text)
    assert len(folds) == 5
    return np.array(folds, float).T, np.hsplit(np.array(Image.open("prediction.png")), 2)


def test_hyperspectral_folds(monkeypatch, capsys, tmp_path):
    (*_, accuracy), (labels, predicted) = hyperspectral_folds(monkeypatch, capsys, tmp_path)
    assert accuracy.min() > 0.85
    assert predicted.any(axis=2).all()
    assert (labels == predicted).all(axis=2)[labels.any(axis=2)].mean() > 0.85


@pytest.mark.filterwarnings("ignore:.*cannot be validated in every fold")
def test_hyperspectral_folds_on_the_labels_of_indian_pines(
    monkeypatch, capsys, tmp_path, public_samples
):
    truth = np.load(file := public_samples / "rasters" / "Indian_pines_gt.npy")
    cube = runpy.run_path(str(EXAMPLES / "hyperspectral_folds.py"))["make_cube"](truth)
    np.save(tmp_path / "cube.npy", cube)
    (train, val, left_out, accuracy), (labels, _) = hyperspectral_folds(
        monkeypatch, capsys, tmp_path, "cube.npy", file
    )
    assert val.sum() == 10_249
    assert (left_out > 0).all()
    assert (train > 2 * left_out).all()
    assert accuracy.min() > 0.85
    assert (labels.any(axis=2) == (truth > 0)).all()


def test_wide_table(capsys):
    [_, last] = re.findall(r"40 batches, accuracy ([\d.]+)", output_of("wide_table.py", capsys))
    assert float(last) > 0.95


def test_prompts(capsys):
    lines = output_of("prompts.py", capsys).splitlines()
    assert lines[3:6] == lines[7:]
    assert ["new epoch" in line for line in lines[:6]] == [False] * 4 + [True, False]


def test_language_model():
    # In a process of its own, since it forks ranks.
    text = subprocess.check_output([sys.executable, EXAMPLES / "language_model.py"], text=True)
    legs = re.findall(r"(\d) ranks read {'code': (\d+), 'stories': (\d+)}, loss ([\d.]+)", text)
    (ranks, code, stories, losses) = np.array(legs, float).T
    assert ranks.tolist() == [2, 3]
    assert code / (code + stories) == pytest.approx([0.3, 0.6], abs=0.03)
    assert losses[1] < losses[0]
    assert "300 rows were read, 300 of them different" in text
    packed, alone = re.search(r"loss is ([\d.]+), .* documents ([\d.]+)", text).groups()
    assert float(packed) == pytest.approx(float(alone), abs=1e-4)
