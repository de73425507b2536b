"""A mix beside one dataset with the same samples.

400,000 samples of 1 kB text, dealt out to 10 or to 200 datasets, in shuffled batches of 64. For the
bytes, ten sources with weights from 1 to 10 give an epoch of half their samples to 4 ranks, and
`limit` is those samples' share of the shards. Memory is a process's peak above its imports,
with steps that are slower than the reading, so that the windows fill as they do in training.
"""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import shardkit
from benchmarks.contenders import SHARDKIT
from benchmarks.contenders.shardkit import write
from benchmarks.frame import AtLeast, AtMost, Bench, Call, pick, time_epochs, timed
from benchmarks.samples import Samples, receipt, text
from benchmarks.subjects.growth import private_bytes, watch_memory

ONE = "shardkit, one dataset"
USED = "limit"


def run(bench: Bench) -> None:
    samples = text(bench, 400_000)

    def dealt(sources: int) -> Path:
        name = f"{samples.name}-{SHARDKIT.writer()}-in-{sources}"
        return bench.cached(name, lambda folder: deal(samples, sources, folder))

    def beside_one(task, sources: int) -> dict[str, Call]:
        return {"shardkit": Call(task, samples, dealt(sources)), ONE: Call(task, samples, dealt(1))}

    if bench.matches(work := "10 sources"):
        bench.compare_epochs(work, "samples/s", beside_one(epochs, 10), AtLeast(0.85, ONE))
    if bench.matches(work := "10 sources: fetched"):
        fetched, used = bench.call(Call(fetched_and_used, dealt(10)))
        bench.report(work, "MB", {"shardkit": [fetched], USED: [used]}, AtMost(1.1, USED))
    if bench.matches(work := "200 sources"):
        found = bench.measure(beside_one(one_epoch, 200), runs=1)
        bench.report(f"{work}: processor time", "samples/s", pick(found, "rate"))
        bench.report(f"{work}: memory", "MB", pick(found, "memory"), AtMost(2, ONE))
        bench.report(f"{work}: checkpoint", "kB", pick(found, "checkpoint"), AtMost(50))


def deal(samples: Samples, sources: int, folder: Path) -> None:
    loaded = list(samples.load())
    for number in range(sources):
        write(loaded[number::sources], folder / f"source-{number:03d}")


def open_loader(folder: str) -> shardkit.Loader:
    sources = {path.name: path for path in Path(folder).iterdir()}
    data = shardkit.Mix(sources) if len(sources) > 1 else next(iter(sources.values()))
    return shardkit.Loader(shardkit.Stream(data), 64, arrays="numpy")


def epochs(samples: list, folder: str) -> dict[str, float]:
    samples, loader = Samples(*samples), open_loader(folder)
    return time_epochs(samples.count, lambda: samples.check(receipt(b["bin"]) for b in loader))


def fetched_and_used(folder: str) -> tuple[float, float]:
    sources = {path.name: shardkit.Dataset(path) for path in sorted(Path(folder).iterdir())}
    weights = {name: number for number, name in enumerate(sources, 1)}
    mix = shardkit.Mix(sources, weights=weights, samples=sum(map(len, sources.values())) // 2)
    fetched = 0
    for rank in range(4):
        loader = shardkit.Loader(shardkit.Stream(mix, rank=rank, world_size=4), 64, arrays="numpy")
        for _ in loader:
            pass
        fetched += loader.stats()["fetched_bytes"]
    stored = sum(shard["bytes"] for ds in sources.values() for shard in ds.manifest["shards"])
    return fetched / 1e6, stored / 2 / 1e6


def one_epoch(samples: list, folder: str) -> dict[str, float]:
    samples, ended, before = Samples(*samples), threading.Event(), private_bytes()
    sizes = []

    def receipts():
        loader = open_loader(folder)
        for step, batch in enumerate(loader):
            if step == samples.count // 128:
                sizes.append(len(json.dumps(loader.state_dict())))
            yield receipt(batch["bin"])
            time.sleep(0.0005)

    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(watch_memory, ended)
        try:
            rates = timed(samples.count, lambda: samples.check(receipts()))
        finally:
            ended.set()
    memory = (peak.result() - before) / 1e6
    return {"rate": rates["cpu"], "memory": memory, "checkpoint": sizes[0] / 1000}
