"""The first epoch and the first batch from S3.

Shuffled batches of 64 through 2 workers, which hash the payloads and pass on only the result. The
time to the first batch includes opening the dataset and starting the workers; webdataset has no
checkpoint to resume from. Random samples are read one after another with `Dataset`, once each
shard's index is loaded.
"""

from pathlib import Path

import numpy as np

from benchmarks.contenders import SHARDKIT, STREAMING, WEBDATASET, Contender, limits, wanted
from benchmarks.frame import BEST_PEER, AtLeast, AtMost, Bench, Call
from benchmarks.remote import DELAY_SECONDS, Remote, minio
from benchmarks.samples import SIZES, Samples, large

RANDOM_SAMPLES = 300


def run(bench: Bench) -> None:
    with (
        minio() as direct,
        direct.relayed(DELAY_SECONDS) as (delayed, _),
        bench.scratch() as folder,
    ):
        links = {"S3": direct, "S3 with 30 ms delay": delayed}
        datasets = Datasets(bench, direct)
        for size, make in SIZES.items():
            for link, remote in links.items():
                first_epoch(
                    bench, f"First epoch from {link}, {size}", datasets, make(bench), remote
                )
        for link, remote in links.items():
            first_batch(bench, f"First batch from {link}, at the start", datasets, remote)
            resume(bench, f"First batch from {link}, on a resume at 90%", datasets, remote, folder)
        random_samples(bench, "A random sample from S3", datasets, direct)


class Datasets:
    """Uploads each dataset when it is first needed."""

    def __init__(self, bench: Bench, direct: Remote) -> None:
        self._bench, self._direct = bench, direct
        self._folders: dict[tuple[str, str], Path] = {}

    def folder(self, contender: Contender, samples: Samples) -> Path:
        key = contender.name, samples.name
        if key not in self._folders:
            self._folders[key] = contender.dataset(self._bench, samples)
            self._direct.put(self._folders[key])
        return self._folders[key]

    def url(self, contender: Contender, samples: Samples, remote: Remote) -> str | list[str]:
        folder = self.folder(contender, samples)
        return remote.http_urls(folder) if contender is WEBDATASET else remote.url(folder)


def first_epoch(
    bench: Bench, work: str, datasets: Datasets, samples: Samples, remote: Remote
) -> None:
    if not bench.matches(work):
        return
    calls = {
        one.name: remote.reaching(one.call("epoch", samples, datasets.url(one, samples, remote)))
        for one in wanted(bench, STREAMING)
    }
    shards = remote.http_urls(datasets.folder(SHARDKIT, samples))
    calls["limit, plain GET of our shards"] = Call(limits.plain_get, samples.count, shards)
    bench.report(work, "samples/s", bench.measure(calls, runs=3), AtLeast(1.2, BEST_PEER))


def first_batch(bench: Bench, work: str, datasets: Datasets, remote: Remote) -> None:
    if not bench.matches(work):
        return
    calls = {
        one.name: remote.reaching(one.call("first_batch", datasets.url(one, large(bench), remote)))
        for one in wanted(bench, STREAMING)
    }
    bench.report(work, "s", bench.measure(calls, runs=3), AtMost(0.5, BEST_PEER))


def resume(bench: Bench, work: str, datasets: Datasets, remote: Remote, folder: Path) -> None:
    if not bench.matches(work):
        return
    samples, calls = large(bench), {}
    for one in wanted(bench, STREAMING):
        if one is WEBDATASET:
            continue
        url, checkpoint = datasets.url(one, samples, remote), folder / one.module
        if not checkpoint.exists():
            batches = int(0.9 * samples.count / 64)
            bench.call(remote.reaching(one.call("save_checkpoint", url, batches, checkpoint)))
        calls[one.name] = remote.reaching(one.call("first_batch", url, checkpoint))
    bench.report(work, "s", bench.measure(calls, runs=3), AtMost(0.5, BEST_PEER))


def random_samples(bench: Bench, work: str, datasets: Datasets, direct: Remote) -> None:
    if not (bench.matches(work) and bench.wants(SHARDKIT.name)):
        return
    url = datasets.url(SHARDKIT, large(bench), direct)

    def read(remote: Remote, count: int) -> list[float]:
        return bench.call(remote.reaching(SHARDKIT.call("random_samples", url, count)))

    runs = [read(direct, RANDOM_SAMPLES) for _ in range(3)]
    for share in (50, 99):
        times = np.percentile(runs, share, axis=1).tolist()
        bench.report(f"{work}, p{share}", "ms", {"shardkit": times})
    with direct.relayed() as (counted, relay):
        read(counted, 0)
        opening = relay.requests
        read(counted, RANDOM_SAMPLES)
        each = (relay.requests - 2 * opening) / RANDOM_SAMPLES
    bench.report(f"{work}, requests", "", {"shardkit": [each]}, AtMost(1))
