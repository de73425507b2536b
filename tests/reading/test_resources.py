"""Streams give back what they take, however they are left."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil
import pytest
import webdataset as wds

import shardkit
from tests.support.numbered import numbered, write_numbered, write_small_shards

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc and /dev/shm")


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("large"), [100, 100], size=20_000)


@pytest.mark.parametrize("make", [shardkit.Loader, wds.WebLoader])
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_fifty_dropped_epochs_leave_nothing_behind(folder, make, options):
    loader = make(shardkit.Stream(folder, shuffle_bytes="500kB"), batch_size=4, **options)
    me = psutil.Process()
    others = set(me.children())

    def drop_epochs(count):
        for _ in range(count):
            assert len(list(islice(loader, 3))) == 3
        gc.collect()

    def held():
        processes = [me, *set(me.children()) - others]
        return sum(p.num_threads() for p in processes), sum(p.num_fds() for p in processes)

    drop_epochs(3)
    threads, descriptors = held()
    tracemalloc.start()
    try:
        drop_epochs(50)
        # A worker may be in the middle of a fetch at either count; a leak would add 50 or more.
        eventually(lambda: held()[0] <= threads + 6 and held()[1] <= descriptors + 4)
        eventually(lambda: tracemalloc.get_traced_memory()[0] < 1_000_000)
    finally:
        tracemalloc.stop()


def test_an_abandoned_pass_ends_its_threads(folder):
    before = set(threading.enumerate())
    samples = iter(shardkit.Stream(folder, shuffle_bytes="500kB"))
    next(samples)
    assert set(threading.enumerate()) - before
    del samples
    eventually(lambda: not set(threading.enumerate()) - before)


def test_ctrl_c_leaves_no_process_and_no_shared_memory(folder):
    script = """
import sys, shardkit
stream = shardkit.Stream(shardkit.Dataset(sys.argv[1], preload=True), shuffle_bytes="500kB")
loader = shardkit.Loader(stream, batch_size=4, num_workers=2, persistent_workers=True)
next(iter(loader))
print(flush=True)
while True:
    list(loader)
"""
    command = [sys.executable, "-c", script, folder]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **pipes) as job:
        job.stdout.readline()
        family = [psutil.Process(job.pid), *psutil.Process(job.pid).children()]
        shared = [m.path for p in family for m in p.memory_maps() if m.path.startswith("/dev/shm")]
        for _ in range(3):  # Python drops an interrupt that lands in a finaliser.
            os.killpg(job.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                job.wait(15)
                break
        job.kill()
    assert job.returncode == -signal.SIGINT
    assert len(family) == 3
    assert not psutil.wait_procs(family[1:], timeout=30)[1]
    assert not [path for path in shared if Path(path).exists()]


@pytest.mark.slow
def test_two_thousand_shards_need_few_descriptors(tmp_path):
    samples = (numbered(number, 3000) for number in range(2000))
    write_small_shards(tmp_path, samples, shard_size=4000, block_size=1024)
    assert len(shardkit.Dataset(tmp_path).manifest["shards"]) == 2000
    script = """
import resource, sys, shardkit
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
for shuffle_bytes in ("64MB", "1MB"):
    stream = shardkit.Stream(sys.argv[1], shuffle_bytes=shuffle_bytes)
    loader = shardkit.Loader(stream, 50, num_workers=2)
    print(len({key for batch in loader for key in batch["__key__"]}))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path]).split() == [b"2000"] * 2
    )
