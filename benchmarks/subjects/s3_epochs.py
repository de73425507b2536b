"""What an epoch from S3 costs the reader.

Samples of 110 kB from MinIO, in one process with no workers and no cache: each epoch is fetched.
Processor time is the client's alone, with webdataset's `curl`. LitData and MosaicML Streaming keep
what they fetch, so their later epochs are local ones.
"""

from benchmarks.contenders import FIRST_RELEASE, SHARDKIT, WEBDATASET, wanted
from benchmarks.frame import RELEASE, AtLeast, Bench
from benchmarks.remote import minio
from benchmarks.samples import large


def run(bench: Bench) -> None:
    samples, calls = large(bench), {}
    with minio() as remote:
        for one in wanted(bench, [SHARDKIT, FIRST_RELEASE, WEBDATASET]):
            folder = one.dataset(bench, samples)
            url = remote.put(folder)
            source = remote.http_urls(folder) if one is WEBDATASET else url
            calls[one.name] = remote.reaching(one.call("read", samples, source))
        bench.compare_epochs("From MinIO", "samples/s", calls, AtLeast(1.8, RELEASE))
