"""The first release's batches never change, and its checkpoints resume to the same ones."""

import json
from pathlib import Path

import pytest

from tests.frozen.golden import play

pytestmark = pytest.mark.filterwarnings("ignore")
FOLDER = Path(__file__).with_name("version-1-orders")
RUNS = [json.loads(line) for line in (FOLDER / "runs.jsonl").read_text().splitlines()]


def in_todays_form(state):
    return {**state, "stretches": [list(stretch.values()) for stretch in state["stretches"]]}


@pytest.mark.parametrize("part", range(4))
def test_recorded_checkpoints_resume_to_the_recorded_batches(part):
    for run in RUNS[part::4]:
        recorded = None
        for leg in run["legs"]:
            batches, saved = play(FOLDER, run, leg, recorded)
            recorded = leg["checkpoint"]
            assert (batches, saved) == (leg["batches"], in_todays_form(recorded)), run
