"""Block size and shard size.

One setting changes at a time; the defaults are blocks of 1 MiB and shards of 256 MB. Small blocks
cost requests, and compress text less well. Large blocks cost time for a single sample and for the
first batch, and fewer of them fit in a shuffle window. Shard size sets how many indexes are fetched
before the first batch, and how much must be sent again when a shard is damaged.
"""

from statistics import median

from benchmarks.contenders import SHARDKIT, Contender
from benchmarks.frame import Bench, pick
from benchmarks.remote import DELAY_SECONDS, Remote, minio
from benchmarks.samples import GIGABYTE, Samples, large, text

BLOCKS = [
    SHARDKIT.variant(size, **({} if size == "1MiB" else {"block_size": size}))
    for size in ("256KiB", "1MiB", "4MiB", "16MiB")
]
SHARDS = [
    SHARDKIT.variant(size, **({} if size == "256MB" else {"shard_size": size}))
    for size in ("16MB", "256MB", "1GB")
]


def run(bench: Bench) -> None:
    with minio() as direct, direct.relayed(DELAY_SECONDS) as (delayed, _):
        if bench.matches("Block size"):
            urls = reading(bench, "Block size", BLOCKS, large(bench), direct, delayed)
            calls = {
                one.name: direct.reaching(one.call("random_samples", urls[one.name], 50))
                for one in BLOCKS
            }
            times = {
                name: list(map(median, runs)) for name, runs in bench.measure(calls, 1).items()
            }
            bench.report("Block size: a random sample from S3", "ms", times)
            folders = {one.name: one.dataset(bench, text(bench)) for one in BLOCKS}
            sizes = {
                name: [sum(path.stat().st_size for path in folder.iterdir()) / 1e6]
                for name, folder in folders.items()
            }
            bench.report("Block size: 64 MB of text, stored", "MB", sizes)
        if bench.matches("Shard size"):
            reading(bench, "Shard size", SHARDS, large(bench, GIGABYTE), direct, delayed)


def reading(
    bench: Bench,
    title: str,
    variants: list[Contender],
    samples: Samples,
    direct: Remote,
    delayed: Remote,
) -> dict[str, str]:
    """Report how each variant streams, and return where it lies in the bucket."""
    folders = {one.name: one.dataset(bench, samples) for one in variants}
    calls = {one.name: one.call("read", samples, folders[one.name]) for one in variants}
    rates = pick(bench.measure(calls, runs=2), "wall")
    bench.report(f"{title}: shuffled local read", "samples/s", rates)
    urls = {name: direct.put(folder) for name, folder in folders.items()}
    for what, unit, task in [
        ("epoch", "samples/s", ["epoch", samples]),
        ("batch", "s", ["first_batch"]),
    ]:
        calls = {one.name: delayed.reaching(one.call(*task, urls[one.name])) for one in variants}
        work = f"{title}: first {what} from S3 with 30 ms delay"
        bench.report(work, unit, bench.measure(calls, runs=2))
    return urls
