import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:Patches of 16")
def test_hyperspectral_folds(capsys):
    text = output_of("hyperspectral_folds.py", capsys)
    folds = re.findall(r"180 \+ 45 patches, accuracy ([\d.]+)", text)
    assert len(folds) == 5
    assert min(map(float, folds)) > 0.9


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
