"""The first release's batches never change, and its checkpoints resume to the same ones."""

import json
from pathlib import Path

import pytest

from tests.frozen.golden import play

pytestmark = pytest.mark.filterwarnings("ignore")
FOLDER = Path(__file__).with_name("version-1-orders")
RUNS = [json.loads(line) for line in (FOLDER / "runs.jsonl").read_text().splitlines()]


def top_level(state):
    """All but the form of `stretches`, which is the package's own affair."""
    return {**state, "stretches": len(state["stretches"])}


@pytest.mark.parametrize("part", range(4))
def test_recorded_runs_from_their_own_checkpoints_and_from_todays(part):
    for run in RUNS[part::4]:
        recorded = todays = None
        for leg in run["legs"]:
            if recorded:
                assert play(FOLDER, run, leg, recorded)[0] == leg["batches"], run
            batches, todays = play(FOLDER, run, leg, todays)
            recorded = leg["checkpoint"]
            assert (batches, top_level(todays)) == (leg["batches"], top_level(recorded)), run
