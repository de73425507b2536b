"""How a script that reads starts its workers, takes signals and ends."""

import multiprocessing
import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import shardkit
from tests.support.command import python
from tests.support.numbered import flat, numbers_of
from tests.support.warm import Job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and mounts /dev/shm")
FORK = multiprocessing.get_context("fork")


def test_a_script_ends_quietly_with_every_kind_of_pass_open(dataset_of):
    script = """
import sys, shardkit, torch
def busy(sample):
    for _ in range(20 if sample["__key__"] == "0" else 500):
        torch.ones(200, 200).exp()
    return sample
def stream():
    return shardkit.Stream(sys.argv[1], shuffle=False)
prompts = stream()
prompts.get_batch(3)
passes = [
    iter(stream()),
    iter(shardkit.Loader(stream())),
    iter(shardkit.Loader(stream(), num_workers=1, threads=2)),
    iter(shardkit.Loader(stream(), num_workers=1, persistent_workers=True)),
    iter(shardkit.Loader(stream().map(busy), threads=2)),
]
for each in passes:
    next(each)
"""
    assert python("-c", script, dataset_of(50)).stderr == ""


@pytest.mark.parametrize("catches", [True, False])
def test_sigterm_to_every_process_is_the_scripts_to_handle(dataset_of, tmp_path, catches):
    (tmp_path / "job.py").write_text(f"""
import multiprocessing, os, signal, sys, shardkit
if {catches}:
    signal.signal(signal.SIGTERM, lambda *_: None)
loader = shardkit.Loader(shardkit.Stream(sys.argv[1]), 2, num_workers=2, persistent_workers=True)
for step, batch in enumerate(loader):
    if step == 3:
        workers = [child.pid for child in multiprocessing.active_children()]
        print(*workers, flush=True)
        for process in (*workers, os.getpid()):
            os.kill(process, signal.SIGTERM)
assert step == 24
""")
    status, output = Job("python", "job.py", dataset_of(50), cwd=tmp_path).wait()
    assert status == (0 if catches else -signal.SIGTERM), output
    workers = list(map(int, output.splitlines()[-1].split()))
    assert len(workers) == 2
    alive = [process for process in psutil.process_iter() if process.pid in workers]
    assert not psutil.wait_procs(alive, timeout=30)[1]


def test_a_forked_rank_that_ends_takes_only_its_own_workers_along(dataset_of):
    stream = shardkit.Stream(dataset_of(50))
    loader = shardkit.Loader(stream, 2, num_workers=1, collate_fn=numbers_of)
    list(loader)
    left_open = []

    def rank():
        left_open.append(iter(loader))
        next(left_open[0])

    process = FORK.Process(target=rank)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0
    assert sorted(flat(loader)) == list(range(50))


def test_lambdas_need_no_main_guard_whatever_ran_before(dataset_of, tmp_path):
    (tmp_path / "job.py").write_text("""
import multiprocessing, sys, shardkit
multiprocessing.Lock()  # As tqdm does. It selects Python's default start method.
stream = shardkit.Stream(sys.argv[1]).map(lambda sample: int(sample["cls"]))
assert sum(map(sum, shardkit.Loader(stream, 4, num_workers=1))) == 45
assert shardkit.pack(range(9), "packed", fn=lambda n: {"cls": n}, workers=2).samples == 9
""")
    Job("python", "job.py", dataset_of(10), cwd=tmp_path).check()


def test_a_start_method_that_the_script_chose_holds(dataset_of, tmp_path):
    (tmp_path / "job.py").write_text("""
import multiprocessing, sys, shardkit
multiprocessing.set_start_method("spawn", force=True)
list(shardkit.Loader(shardkit.Stream(sys.argv[1]).map(lambda sample: 1), num_workers=1))
""")
    assert "Can't pickle" in Job("python", "job.py", dataset_of(10), cwd=tmp_path).wait()[1]


def test_a_full_dev_shm_is_an_error_that_names_it(tmp_path):
    mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs /dev/shm && "$@"']
    if not shutil.which("unshare") or subprocess.run([*mounted, "sh", "true"]).returncode:
        pytest.skip("this user cannot mount a private /dev/shm")
    shardkit.pack(range(16), tmp_path, fn=lambda _: {"npy": np.zeros(100_000, "f4")}, workers=0)
    script = """
import sys, shardkit, torch
arrays = shardkit.Stream(sys.argv[1]).decode()
tensors = arrays.map(lambda sample: torch.tensor(sample["npy"]))
for stream, collate in [(arrays, None), (tensors, None), (tensors, list)]:
    try:
        list(shardkit.Loader(stream, 8, num_workers=1, collate_fn=collate))
    except shardkit.StorageError as error:
        print(str(error).splitlines()[-1])
assert len(list(shardkit.Loader(arrays, 8, threads=2))) == 2
"""
    command = [*mounted, "sh", sys.executable, "-c", script, tmp_path]
    errors = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert ["/dev/shm" in error and "threads=" in error for error in errors] == [True] * 3


def test_numpy_batches_need_no_torch(dataset_of):
    script = """
import sys; sys.modules["torch"] = None
import numpy, shardkit
stream = shardkit.Stream(sys.argv[1]).decode().random_map(lambda sample, rng: sample)
loader = shardkit.Loader(stream, 4, threads=2, arrays="numpy")
labels = numpy.concatenate([batch["cls"] for batch in loader])
assert (sorted(labels), len(loader), loader.state_dict()["epoch"]) == (list(range(10)), 3, 1)
for options in ({}, {"arrays": "numpy", "num_workers": 1}):
    try:
        shardkit.Loader(stream, **options)
    except shardkit.ShardkitError as error:
        print(error)
"""
    default, workers = python("-c", script, dataset_of(10)).stdout.splitlines()
    assert 'arrays="numpy"' in default
    assert "num_workers" in workers
