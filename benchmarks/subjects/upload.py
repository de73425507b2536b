"""`shardkit upload` over a slow link, under throttling, and straight to MinIO.

Whole commands with default options, start-up included. The slow link is the fault proxy at
25 MB/s in all, 8 MB/s a connection and 30 ms a request, and carries 280 MB in 64 MB shards. When it
throttles, a fifth part in flight gets 429 with `Retry-After: 1`.
"""

import os
import random
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from uuid import uuid4

import shardkit
from benchmarks.frame import RELEASE, AtLeast, Bench, Call, pick, run_command
from shardkit.units import MB
from tools.fault_proxy import FaultProxy, Link
from tools.local_s3 import LocalS3, local_s3

SLOW = Link(delay=0.03, rate=25 * MB, connection_rate=8 * MB)
PEERS = {
    "s5cmd": ["s5cmd", "--endpoint-url", "{endpoint}", "cp", "{folder}/*", "{url}/"],
    "aws-cli": ["aws", "s3", "cp", "--recursive", "--quiet", "{folder}", "{url}"],
}
LINKS = {
    "Uploading over a slow link": (None, AtLeast(93)),
    "Uploading over a slow link that throttles": (4, AtLeast(85)),
}


def run(bench: Bench) -> None:
    commands = {"shardkit": [sys.executable, "-m", "shardkit", "upload", "{folder}", "{url}"]}
    if bench.wants(RELEASE):
        commands[RELEASE] = [bench.program("release", "shardkit"), "upload", "{folder}", "{url}"]
    for name, (program, *arguments) in PEERS.items():
        if bench.wants(name):
            commands[name] = [bench.program("uploaders", program), *arguments]

    def dataset(megabytes: int) -> Path:
        count = bench.scaled(megabytes)
        return bench.cached(f"upload-{count}MB", partial(write_dataset, count))

    with local_s3("minio") as s3:
        for work, (most_parts, target) in LINKS.items():
            calls = {
                name: Call(share_of_link, command, dataset(280), s3.endpoint_url, most_parts)
                for name, command in commands.items()
            }
            if bench.matches(work):
                found = bench.measure(calls)
                bench.report(work, "% of the link", pick(found, "command"), target)
                bench.report(f"{work}, first request to last", "% of the link", pick(found, "wire"))
        calls = {
            name: Call(rate, command, dataset(1000), s3.endpoint_url)
            for name, command in commands.items()
        }
        bench.compare("Uploading 1 GB straight to MinIO", "MB/s", calls, AtLeast(0.9, "s5cmd"))


def write_dataset(megabytes: int, folder: Path) -> None:
    chance = random.Random(0)
    with shardkit.Writer(folder, shard_size="64MB") as writer:
        for number in range(megabytes * 10):
            writer.write({"__key__": str(number), "bin": chance.randbytes(MB // 10)})


def share_of_link(command: list[str], folder: str, server: str, most_parts: int | None) -> dict:
    with FaultProxy(server, replace(SLOW, most_parts=most_parts)) as proxy:
        whole = rate(command, folder, server, proxy.url) * MB
        proxy.wait_until_idle()
    seconds = max(request.ended for request in proxy.requests) - proxy.requests[0].began
    wire = sum(path.stat().st_size for path in Path(folder).iterdir()) / seconds
    return {"command": 100 * whole / SLOW.rate, "wire": 100 * wire / SLOW.rate}


def rate(command: list[str], folder: str, server: str, through: str | None = None) -> float:
    s3, bucket = LocalS3("minio", server), uuid4().hex
    url, endpoint = s3.make_bucket(bucket), through or server
    command = [word.format(folder=folder, url=url, endpoint=endpoint) for word in command]
    variables = LocalS3("minio", endpoint).child_environment()
    variables["XDG_CACHE_HOME"] = tempfile.gettempdir()
    os.sync()  # The last run's objects must not be written back during this one.
    seconds = run_command(command, env=variables).seconds

    client = s3.client()
    stored = client.list_objects_v2(Bucket=bucket)["Contents"]
    for entry in stored:
        client.delete_object(Bucket=bucket, Key=entry["Key"])
    sizes = {path.name: path.stat().st_size for path in Path(folder).iterdir()}
    if {entry["Key"]: entry["Size"] for entry in stored} != sizes:
        raise ValueError("not everything arrived")
    return sum(sizes.values()) / MB / seconds
