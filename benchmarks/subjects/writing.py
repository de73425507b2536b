"""Writing samples that are in memory.

Each library's writer, until its files are closed. Only shardkit also hashes its shards and waits
for them to reach the disk. What each writer makes is read back and checked once, outside the clock.
"""

from benchmarks.contenders import (
    DATASETS,
    FIRST_RELEASE,
    LITDATA,
    MOSAIC,
    SHARDKIT,
    WEBDATASET,
    limits,
    wanted,
)
from benchmarks.frame import RELEASE, AtLeast, Bench, Call, pick
from benchmarks.samples import SIZES

COMPRESSING = MOSAIC.variant("zstd", compression="zstd")
CONTENDERS = [SHARDKIT, FIRST_RELEASE, LITDATA, DATASETS, WEBDATASET, MOSAIC, COMPRESSING]
OVER_THE_RELEASE = {"110 kB samples": 1, "1 kB text": 1.5}


def run(bench: Bench) -> None:
    for size, make in SIZES.items():
        if not bench.matches(work := f"Writing, {size}"):
            continue
        samples, calls, stored = make(bench), {}, {}
        for contender in wanted(bench, CONTENDERS):
            files = contender.dataset(bench, samples).iterdir()
            stored[contender.name] = [sum(path.stat().st_size for path in files) / 1e6]
            calls[contender.name] = contender.call("write", samples, contender.options)
        calls["limit, one file and fsync"] = Call(limits.plain_write, samples)
        found, target = bench.measure(calls, runs=3), AtLeast(OVER_THE_RELEASE[size], RELEASE)
        bench.report(f"{work}, processor time", "samples/s", pick(found, "cpu"), target)
        bench.report(f"{work}, wall time", "samples/s", pick(found, "wall"))
        bench.report(f"{work}, size on disk", "MB", stored)
