"""The manual's training scripts, stopped and started again, go on as their unbroken runs do."""

import json
import shutil

import pytest

import shardkit
from tests.support.command import python
from tests.support.pages import scripts_on, write_photos
from tests.support.warm import Job, rendezvous

pytestmark = pytest.mark.slow

SCRIPTS = scripts_on("recipes.md") | scripts_on("trainers.md")

# An addition to task.py. The sum of a model's output depends on the batch and on the weights.
RECORDING = """
import itertools, json, os, psutil, signal

def make_model(plain=make_model):
    torch.manual_seed(0)
    model, steps = plain(), itertools.count(1)
    rank = os.environ.get("SLURM_PROCID") or os.environ.get("RANK", "0")

    def record(_, inputs, output):
        if not torch.is_grad_enabled():
            return
        with open(f"steps-{rank}.log", "a") as log:
            print(json.dumps([inputs[0].sum((1, 2, 3)).tolist(), output.sum().item()]), file=log)
        step, _, name = os.environ.get("STOP", "").partition(" ")
        if step == str(next(steps)):
            for process in [*psutil.Process().children(), psutil.Process()]:
                process.send_signal(signal.Signals[name])

    model.register_forward_hook(record)
    return model
"""


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    write_photos(folder / "photos")
    shardkit.pack(folder / "photos", folder / "shards")
    return folder / "shards"


@pytest.fixture
def new_folder(shards, tmp_path):
    def make(name):
        shutil.copytree(shards, tmp_path / name / "shards")
        for script, code in {**SCRIPTS, "task.py": SCRIPTS["task.py"] + RECORDING}.items():
            (tmp_path / name / script).write_text(code)
        return tmp_path / name

    return make


def take_steps(folder):
    """Return each rank's steps since the last call."""
    ranks = []
    for log in sorted(folder.glob("steps-*.log")):
        ranks.append(list(map(json.loads, log.read_text().splitlines())))
        log.unlink()
    return ranks


def photos_in(ranks):
    return sorted(photo for steps in ranks for photos, _ in steps for photo in photos)


def torchrun(processes, script, folder, **variables):
    return Job("torchrun", f"--nproc-per-node={processes}", script, cwd=folder, **variables)


@pytest.mark.parametrize(
    ("script", "processes", "other_processes"),
    [
        ("fsdp.py", 2, 3),
        ("accelerated.py", 2, 1),
        ("lit.py", 2, None),
        ("hugging_face.py", 2, None),
        ("hugging_face.py", 1, None),
    ],
)
def test_a_job_killed_in_its_second_epoch_resumes(new_folder, script, processes, other_processes):
    whole, broken = new_folder("whole"), new_folder("broken")
    torchrun(processes, script, whole).check()
    unbroken = take_steps(whole)
    assert len(photos_in(unbroken)) == 240
    saved = {1: 20, 2: 10}[processes]
    assert "SIGKILL" in torchrun(processes, script, broken, STOP=f"{saved + 3} SIGKILL").wait()[1]
    before = [steps[:saved] for steps in take_steps(broken)]
    if other_processes:
        moved = shutil.copytree(broken, broken.with_name("moved"))
        torchrun(other_processes, script, moved).check()
        assert photos_in(before + take_steps(moved)) == photos_in(unbroken)
    torchrun(processes, script, broken).check()
    assert take_steps(broken) == [steps[saved:] for steps in unbroken]


def test_a_preempted_slurm_job_saves_and_its_next_run_goes_on(new_folder):
    def srun(folder, *stops):
        shared = {**rendezvous(), "SLURM_NTASKS": str(len(stops)), "cwd": folder}
        tasks = [
            Job("python", "preemptible.py", SLURM_PROCID=str(task), STOP=stop, **shared)
            for task, stop in enumerate(stops)
        ]
        assert not any("Traceback" in task.check() for task in tasks)
        return take_steps(folder)

    unbroken, folder = srun(new_folder("whole"), "", ""), new_folder("preempted")
    before = srun(folder, "12 SIGTERM", "11 SIGTERM")
    assert before == [steps[:11] for steps in unbroken]
    assert srun(folder, "", "") == [steps[11:] for steps in unbroken]


def test_jax_trains_with_no_torch(new_folder):
    script = "import sys; sys.modules['torch'] = None; import with_jax"
    assert python("-c", script, cwd=new_folder("jax")).stdout == "240 samples\n"
