"""Checkpoints count a mix's slots and a bucket's batches, so their orders may never change."""

import hashlib
import json
from itertools import islice
from pathlib import Path

import pytest

import shardkit

DATASETS = Path(__file__).with_name("version-1-orders")
RECORDED = Path(__file__).with_name("version-1-mixes-and-buckets.jsonl")
RUNS = [json.loads(line) for line in RECORDED.read_text().splitlines()]

pytestmark = pytest.mark.filterwarnings("ignore:The buckets")


def play(run, leg, checkpoint):
    """Return a digest of the last rank's keys and draws, and its checkpoint after them."""
    data = shardkit.Dataset(DATASETS / run["dataset"])
    if "mix" in leg:
        views = {"most": data[:55], "some": data[55:], "one": data[3:4]}
        data = shardkit.Mix({name: views[name] for name in leg["mix"]["weights"]}, **leg["mix"])
    stream = shardkit.Stream(data, rank=leg["ranks"] - 1, world_size=leg["ranks"], **run["stream"])
    stream = stream.random_map(lambda sample, rng: (sample["__key__"], rng.random()))
    loader = shardkit.Loader(stream, collate_fn=list, arrays="numpy", **leg["loader"])
    if checkpoint:
        loader.load_state_dict(checkpoint)
    batches = json.dumps(list(islice(loader, leg["steps"])))
    return hashlib.sha256(batches.encode()).hexdigest()[:16], loader.state_dict()


@pytest.mark.parametrize("run", RUNS, ids=range(len(RUNS)))
def test_recorded_checkpoints_resume_to_the_recorded_batches(run):
    recorded = None
    for leg in run["legs"]:
        digest, saved = play(run, leg, recorded)
        recorded = leg["checkpoint"]
        assert digest == leg["sha256"]
        assert {name: saved[name] for name in recorded} == recorded
