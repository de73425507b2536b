"""`shardkit pack` on 2.5 GB of files.

The whole command, on files of 110 kB in 100 folders. Memory is the peak resident size of all its
processes together. How full the shards are leaves out the last one.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.frame import AtLeast, AtMost, Bench, Call, pick, run_command
from benchmarks.samples import Samples, large

PUBLISHED = False
SHARD_SIZES = {"64MB": 64 * 10**6, "1GB": 10**9}


def run(bench: Bench) -> None:
    samples = large(bench, 22_800)
    source = bench.cached(f"{samples.name}-files", partial(write_files, samples))
    for label, size in SHARD_SIZES.items():
        if not bench.matches(work := f"Packing 2.5 GB, `--shard-size {label}`"):
            continue
        call = Call(pack, source, samples.count, bench.scaled(size))
        found = bench.measure({"shardkit": call}, runs=3)
        bench.report(work, "MB/s", pick(found, "rate"))
        bench.report(f"{work}: memory", "MB", pick(found, "memory"), AtMost(500))
        bench.report(f"{work}: smallest shard", "%", pick(found, "least"), AtLeast(90))
        bench.report(f"{work}: largest shard", "%", pick(found, "most"), AtMost(100))


def write_files(samples: Samples, folder: Path) -> None:
    for number, (payload, label) in enumerate(samples.load()):
        path = folder / f"{label % 100:02d}" / f"{number:06d}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(payload)


def pack(source: str, count: int, shard_size: int) -> dict[str, float]:
    dest = Path(tempfile.mkdtemp()) / "packed"
    command = [sys.executable, "-m", "shardkit", "pack", source, dest, f"--shard-size={shard_size}"]
    usage = run_command(command)
    manifest = json.loads((dest / "manifest.json").read_text())
    if manifest["samples"] != count:
        raise ValueError(f"packed {manifest['samples']:,} of {count:,} files")
    sizes = [shard["bytes"] for shard in manifest["shards"]]
    return {
        "rate": sum(sizes) / 1e6 / usage.seconds,
        "memory": usage.peak_bytes / 1e6,
        "least": 100 * min(sizes[:-1]) / shard_size,
        "most": 100 * max(sizes) / shard_size,
    }
