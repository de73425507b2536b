"""Checkpoints count windows, so neither their places nor their order may ever change."""

import hashlib
import json
from itertools import islice
from pathlib import Path

import pytest

import shardkit

FOLDER = Path(__file__).with_name("version-1-windows")
RUNS = [json.loads(line) for line in (FOLDER / "runs.jsonl").read_text().splitlines()]


def play(run, leg, checkpoint):
    """Return a digest of the last rank's batches, and its checkpoint after them."""
    windows = shardkit.Dataset(FOLDER / "tiles").windows(**run["windows"])
    if run["fold"]:
        windows = windows.folds(4, group_by="tile")[1][0]
    layout = {"rank": leg["ranks"] - 1, "world_size": leg["ranks"], **run["stream"]}
    loader = shardkit.Loader(shardkit.Stream(windows, **layout), 4, arrays="numpy")
    digest = hashlib.sha256()
    if checkpoint:
        loader.load_state_dict(checkpoint)
    for batch in islice(loader, leg["steps"]):
        digest.update(json.dumps(batch["__key__"]).encode())
        for name in ("row", "col", "npy", "label.npy"):
            digest.update(batch[name].astype("<i4").tobytes())
    return digest.hexdigest(), loader.state_dict()


@pytest.mark.parametrize("run", RUNS, ids=range(len(RUNS)))
def test_recorded_checkpoints_resume_to_the_recorded_windows(run):
    recorded = None
    for leg in run["legs"]:
        digest, saved = play(run, leg, recorded)
        recorded = leg["checkpoint"]
        assert digest == leg["sha256"]
        assert {name: saved[name] for name in recorded} == recorded


def test_it_verifies():
    assert shardkit.verify(FOLDER / "tiles").ok
