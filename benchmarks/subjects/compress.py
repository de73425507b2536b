"""`shardkit upload --compress` over the slow link.

Whole commands, start-up included. The text is the 1 kB samples joined, and repeated 64 MB apart,
beyond what zstd looks back. The limit is the time that the link needs for what was stored. Each
stored file is decompressed and compared.
"""

import hashlib
import random
import sys
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path
from uuid import uuid4

import zstandard

from benchmarks import samples
from benchmarks.frame import AtMost, Bench, Call, pick, run_command
from benchmarks.subjects.upload import SLOW
from shardkit.units import MB
from tools.fault_proxy import FaultProxy
from tools.local_s3 import LocalS3, local_s3

PLAIN, LINK = "shardkit, without --compress", "limit, the link"


def run(bench: Bench) -> None:
    with local_s3("minio") as s3:
        for megabytes in (800, 200):
            if bench.matches(work := f"Uploading {megabytes} MB of text"):
                size, text = bench.scaled(megabytes * MB), samples.text(bench)
                path = bench.cached(f"text-{size}.log", partial(write_text, text, size))
                found = bench.measure({"shardkit": Call(send, path, s3.endpoint_url, "--compress")})
                limit = {LINK: pick(found, "link").get("shardkit", [])}
                bench.report(work, "s", pick(found, "seconds") | limit, AtMost(1.15, LINK))
        if bench.matches(work := "Uploading 280 MB that does not shrink"):
            size = bench.scaled(280)
            path = bench.cached(f"noise-{size}MB.bin", partial(write_noise, size))
            calls = {
                "shardkit": Call(send, path, s3.endpoint_url, "--compress"),
                PLAIN: Call(send, path, s3.endpoint_url),
            }
            bench.report(work, "s", pick(bench.measure(calls), "seconds"), AtMost(1.05, PLAIN))


def write_text(text: samples.Samples, size: int, path: Path) -> None:
    lines = cycle([payload + b"\n" for payload, _ in text.load()])
    with open(path, "wb") as file:
        while file.tell() < size:
            file.write(next(lines))


def write_noise(megabytes: int, path: Path) -> None:
    chance = random.Random(0)
    with open(path, "wb") as file:
        file.writelines(chance.randbytes(MB) for _ in range(megabytes))


def send(path: str, server: str, *flags: str) -> dict[str, float]:
    s3, bucket = LocalS3("minio", server), uuid4().hex
    command = [sys.executable, "-m", "shardkit", "upload", path, s3.make_bucket(bucket), *flags]
    with FaultProxy(server, SLOW) as proxy:
        variables = LocalS3("minio", proxy.url).child_environment()
        variables["XDG_CACHE_HOME"] = tempfile.gettempdir()
        seconds = run_command(command, env=variables).seconds

    client = s3.client()
    [stored] = client.list_objects_v2(Bucket=bucket)["Contents"]
    body = client.get_object(Bucket=bucket, Key=stored["Key"])["Body"]
    content = zstandard.ZstdDecompressor().stream_reader(body) if flags else body
    digest = hashlib.sha256()
    while chunk := content.read(MB):
        digest.update(chunk)
    client.delete_object(Bucket=bucket, Key=stored["Key"])
    with open(path, "rb") as file:
        if digest.digest() != hashlib.file_digest(file, "sha256").digest():
            raise ValueError("the stored file differs")
    return {"seconds": seconds, "link": stored["Size"] / SLOW.rate}
