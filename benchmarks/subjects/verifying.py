"""`verify` on a local disk.

Stored bytes a second, from the page cache.
"""

import time
from pathlib import Path

import shardkit
from benchmarks.contenders import SHARDKIT, limits
from benchmarks.frame import AtLeast, Bench, Call
from benchmarks.samples import GIGABYTE, large

PUBLISHED = False
LIMIT = "limit, SHA-256 on all cores"


def run(bench: Bench) -> None:
    folder = SHARDKIT.dataset(bench, large(bench, GIGABYTE))
    ours = Call(verify, folder).importing("shardkit.transfer.verify")
    calls = {"shardkit": ours, LIMIT: Call(limits.sha256)}
    bench.compare("`verify`, 1 GB of 110 kB samples", "MB/s", calls, AtLeast(0.7, LIMIT))


def verify(folder: str) -> float:
    began = time.perf_counter()
    if not shardkit.verify(folder).ok:
        raise ValueError("verify found damage")
    stored = sum(path.stat().st_size for path in Path(folder).iterdir())
    return stored / 1e6 / (time.perf_counter() - began)
