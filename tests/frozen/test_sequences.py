"""Checkpoints count rows of tokens, so neither the rows nor their order may ever change."""

import hashlib
import json
from itertools import islice
from pathlib import Path

import pytest

import shardkit

FOLDER = Path(__file__).with_name("version-1-sequences")
RUNS = [json.loads(line) for line in (FOLDER / "runs.jsonl").read_text().splitlines()]


def play(run, leg, checkpoint):
    """Return a digest of the last rank's batches, and its checkpoint after them."""
    ds = shardkit.Dataset(FOLDER / run["dataset"])
    rows = (ds[:: run["every"]] if run["every"] else ds).sequences(**run["sequences"])
    stream = shardkit.Stream(rows, rank=leg["ranks"] - 1, world_size=leg["ranks"], **run["stream"])
    loader, digest = shardkit.Loader(stream, leg["batch_size"], arrays="numpy"), hashlib.sha256()
    if checkpoint:
        loader.load_state_dict(checkpoint)
    for batch in islice(loader, leg["steps"]):
        digest.update(json.dumps(batch.pop("__key__")).encode())
        for name in sorted(batch):
            digest.update(batch[name].astype("<i8").tobytes())
    return digest.hexdigest(), loader.state_dict()


@pytest.mark.parametrize("run", RUNS, ids=range(len(RUNS)))
def test_recorded_checkpoints_resume_to_the_recorded_rows(run):
    recorded = None
    for leg in run["legs"]:
        digest, saved = play(run, leg, recorded)
        recorded = leg["checkpoint"]
        assert digest == leg["sha256"]
        assert {name: saved[name] for name in recorded} == recorded


@pytest.mark.parametrize("name", ["arrays", "table"])
def test_it_verifies(name):
    assert shardkit.verify(FOLDER / name).ok
