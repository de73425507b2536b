"""Using WebDataset's tars where they lie.

The tars are those that webdataset's `ShardWriter` wrote, of 64 MB each, in the page cache or on
MinIO. The limit for `index` reads them and takes their SHA-256, on as many threads. Streams are
measured as for a local disk and for S3. shardkit checks every byte, and webdataset none.
"""

import hashlib
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import shardkit
from benchmarks.contenders import PLAIN_SHARDKIT, SHARDKIT, WEBDATASET
from benchmarks.frame import AtLeast, AtMost, Bench, Call
from benchmarks.remote import DELAY_SECONDS, minio
from benchmarks.samples import SIZES, Samples, large
from shardkit.threads import usable_cores

LIMIT = "limit, read and SHA-256"
PACKED = "shardkit, packed as plain tar"


def run(bench: Bench) -> None:
    for size, make in SIZES.items():
        samples = make(bench)
        tars = WEBDATASET.dataset(bench, samples)
        with bench.scratch() as indexed:
            done = shardkit.index(tars, indexed)
            has_targets = make is large
            ours = Call(index, tars).importing("shardkit.packing.revising.indexing")
            calls = {"shardkit": ours, LIMIT: Call(read_and_hash, tars)}
            bench.compare(f"`index`, {size}", "MB/s", calls, *[AtLeast(0.7, LIMIT)] * has_targets)
            if bench.matches(work := f"The index beside its tars, {size}"):
                share = {"shardkit": [100 * done.index_bytes / done.bytes]}
                bench.report(work, "%", share, *[AtMost(1)] * has_targets)
            from_disk(bench, f"Shuffled local read of indexed tars, {size}", samples, indexed)
    from_s3(bench, large(bench))


def from_disk(bench: Bench, work: str, samples: Samples, indexed: Path) -> None:
    if not bench.matches(work):
        return
    calls = {
        "shardkit": SHARDKIT.call("read", samples, indexed),
        PACKED: SHARDKIT.call("read", samples, PLAIN_SHARDKIT.dataset(bench, samples)),
        WEBDATASET.name: WEBDATASET.call("read", samples, WEBDATASET.dataset(bench, samples)),
    }
    bench.compare_epochs(work, "samples/s", calls, AtLeast(2, WEBDATASET.name))


def from_s3(bench: Bench, samples: Samples) -> None:
    work = "First epoch of indexed tars from {}, 110 kB samples"
    if not any(bench.matches(work.format(link)) for link in ("S3", "S3 with 30 ms delay")):
        return
    with minio() as direct, direct.relayed(DELAY_SECONDS) as (delayed, _):
        tars = direct.put(WEBDATASET.dataset(bench, samples))
        urls = {"shardkit": tars, PACKED: direct.put(PLAIN_SHARDKIT.dataset(bench, samples))}
        bench.call(direct.reaching(Call(index, tars, tars)))
        for link, remote in {"S3": direct, "S3 with 30 ms delay": delayed}.items():
            calls = {
                name: remote.reaching(SHARDKIT.call("epoch", samples, url))
                for name, url in urls.items()
            }
            bench.compare(work.format(link), "samples/s", calls, AtLeast(0.9, PACKED))


def index(tars: str, dest: str | None = None) -> float:
    began = time.perf_counter()
    done = shardkit.index(tars, dest or tempfile.mkdtemp())
    return done.bytes / 1e6 / (time.perf_counter() - began)


def read_and_hash(folder: str) -> float:
    def digest(path: Path) -> int:
        with open(path, "rb", buffering=0) as file:
            hashlib.file_digest(file, "sha256")
            return file.tell()

    began = time.perf_counter()
    with ThreadPoolExecutor(2 * usable_cores()) as pool:
        size = sum(pool.map(digest, Path(folder).glob("*.tar")))
    return size / 1e6 / (time.perf_counter() - began)
