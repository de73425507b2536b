"""Shuffled reading from a local disk.

One process with no workers, from the page cache. Batches of 64 are held whole and hashed, and not
decoded. shardkit checks every byte. The peers read uncompressed files and check nothing; LitData
and Hugging Face datasets map theirs into memory.
"""

from benchmarks.contenders import (
    BUFFERED_DATASETS,
    DATASETS,
    FIRST_RELEASE,
    LITDATA,
    MOSAIC,
    SHARDKIT,
    WEBDATASET,
    limits,
    wanted,
)
from benchmarks.frame import BEST_PEER, RELEASE, AtLeast, Bench, Call
from benchmarks.samples import SIZES

CONTENDERS = [SHARDKIT, FIRST_RELEASE, LITDATA, DATASETS, BUFFERED_DATASETS, WEBDATASET, MOSAIC]
TARGETS = {
    "110 kB samples": [AtLeast(1, "LitData"), AtLeast(3, RELEASE), AtLeast(1, BEST_PEER)],
    "1 kB text": [AtLeast(1.4, "LitData"), AtLeast(1, BEST_PEER)],
}


def run(bench: Bench) -> None:
    for size, make in SIZES.items():
        if not bench.matches(work := f"Shuffled local read, {size}"):
            continue
        samples = make(bench)
        calls = {
            contender.name: contender.call("read", samples, contender.dataset(bench, samples))
            for contender in wanted(bench, CONTENDERS)
        }
        calls["limit, memory copy"] = Call(limits.memory_copy, samples)
        bench.compare_epochs(work, "samples/s", calls, *TARGETS[size])
