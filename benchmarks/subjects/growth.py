"""The cost at ten times the data.

Shuffled epochs through `Loader`, in a process that does a worker's job. Memory is the peak of its
private memory above what its imports took, with steps that are slower than the reading, so that
both windows fill as they do in training. The bound is 3 x `shuffle_bytes` + 50 MB.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import psutil

from benchmarks.contenders import FIRST_RELEASE, SHARDKIT
from benchmarks.frame import AtLeast, AtMost, Bench, Call, pick
from benchmarks.remote import minio
from benchmarks.samples import GIGABYTE, Samples, large, receipt, text

TENTH = "shardkit, a tenth of the data"
OLD_TENTH = f"{FIRST_RELEASE.name}, a tenth of the data"
BOUND = AtMost(3 * 64 + 50)


def run(bench: Bench) -> None:
    ten_times(bench, "10 GB of 110 kB samples", large, 10 * GIGABYTE, step_seconds=0.015)
    ten_times(bench, "1.3 GB of 1 kB text", text, 1_280_000, step_seconds=0.001)
    if bench.matches(work := "Five epochs of 1 GB from S3: a worker's memory"):
        samples = large(bench, GIGABYTE)
        with minio() as remote:
            url = remote.put(SHARDKIT.dataset(bench, samples))
            calls = {
                each.name: remote.reaching(each.call(train, samples, url, 0.03, 5))
                for each in (SHARDKIT, FIRST_RELEASE)
            }
            bench.report(work, "MB", pick(bench.measure(calls, runs=1), "memory"), BOUND)


def ten_times(bench: Bench, label: str, make, count: int, step_seconds: float) -> None:
    if not bench.matches(label):
        return
    sizes = {"shardkit": make(bench, count), TENTH: make(bench, count // 10)}

    def calls(step: float) -> dict[str, Call]:
        return {
            name: SHARDKIT.call(train, samples, SHARDKIT.dataset(bench, samples), step, 1)
            for name, samples in sizes.items()
        }

    found = bench.measure(calls(0))
    bench.report(f"{label}: reading", "samples/s", pick(found, "rate"), AtLeast(0.9, TENTH))
    bench.report(f"{label}: first batch", "ms", pick(found, "first"))
    tenth = sizes[TENTH], FIRST_RELEASE.dataset(bench, sizes[TENTH]), step_seconds, 1
    with_release = {**calls(step_seconds), OLD_TENTH: FIRST_RELEASE.call(train, *tenth)}
    memory = pick(bench.measure(with_release, runs=1), "memory")
    bench.report(f"{label}: a worker's memory", "MB", memory, BOUND, AtMost(1.1, TENTH))


def train(library: str, samples: list, url: str, step: float, epochs: int) -> dict[str, float]:
    samples, ended, before = Samples(*samples), threading.Event(), private_bytes()
    first_batches = []

    def steps(loader):
        for number, batch in enumerate(loader):
            if not number:
                first_batches.append(time.perf_counter())
            yield batch
            if step:
                time.sleep(step)

    with ThreadPoolExecutor(1) as pool:
        peak, began = pool.submit(watch_memory, ended), time.perf_counter()
        try:
            loader = import_module(library).loader(url, receipt, 64, workers=0)
            for _ in range(epochs):
                samples.check(steps(loader))
            seconds = time.perf_counter() - began
        finally:
            ended.set()
    return {
        "rate": epochs * samples.count / seconds,
        "first": (first_batches[0] - began) * 1000,
        "memory": (peak.result() - before) / 1e6,
    }


def watch_memory(ended: threading.Event) -> int:
    peak = private_bytes()
    while not ended.wait(0.01):
        peak = max(peak, private_bytes())
    return peak


def private_bytes() -> int:
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared
