"""`shardkit copy` as a download: over a slow link, straight from MinIO, and after a kill.

Whole commands with default options, start-up included, into an empty folder. The slow link and its
280 MB are those of the upload. Only shardkit checks what arrives and waits until it is on the disk,
so one row adds a `sync` after each command. The killed download runs at 100 MB/s, and is killed
when it has been sent 70% of its bytes.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import shardkit
from benchmarks.frame import AtLeast, AtMost, Bench, Call, pick, run_command
from benchmarks.subjects.upload import SLOW, write_dataset
from shardkit.units import MB
from tools.fault_proxy import FaultProxy, Link
from tools.local_s3 import KEY, SECRET, LocalS3, local_s3

OURS = [sys.executable, "-m", "shardkit", "copy", "{url}", "{folder}"]
PEERS = {
    "s5cmd": ["s5cmd", "--endpoint-url", "{endpoint}", "cp", "{url}/*", "{folder}/"],
    "aws-cli": ["aws", "s3", "cp", "--recursive", "--quiet", "{url}", "{folder}"],
}


def run(bench: Bench) -> None:
    commands = {"shardkit": OURS}
    for name, (program, *arguments) in PEERS.items():
        if bench.wants(name):
            commands[name] = [bench.program("uploaders", program), *arguments]

    with local_s3("minio") as s3:
        bucket = s3.make_bucket("bench")

        def calls(function, megabytes: int, names=commands) -> dict[str, Call]:
            count = bench.scaled(megabytes)
            folder = bench.cached(f"upload-{count}MB", partial(write_dataset, count))
            options = {"endpoint_url": s3.endpoint_url, "key": KEY, "secret": SECRET}
            url = shardkit.upload(folder, f"{bucket}/{count}", storage_options=options).url
            return {n: Call(function, commands[n], url, folder, s3.endpoint_url) for n in names}

        if bench.matches(work := "Downloading over a slow link"):
            targets = AtLeast(90), AtLeast(0.95, "s5cmd")
            bench.compare(work, "% of the link", calls(share_of_link, 280), *targets)
        if bench.matches(work := "Downloading 1 GB straight from MinIO"):
            found = bench.measure(calls(rates, 1000))
            bench.report(work, "MB/s", pick(found, "command"), AtLeast(0.8, "s5cmd"))
            bench.report(f"{work}, until it is on the disk", "MB/s", pick(found, "synced"))
        if bench.matches(work := "Fetched by a download of 1 GB that is killed and run again"):
            found = bench.measure(calls(fetched_with_a_kill, 1000, ["shardkit"]), runs=1)
            bench.report(work, "% of the dataset", found, AtMost(110))


def share_of_link(command: list[str], url: str, original: str, server: str) -> float:
    with FaultProxy(server, SLOW) as proxy:
        return 100 * rates(command, url, original, proxy.url)["command"] * MB / SLOW.rate


def rates(command: list[str], url: str, original: str, endpoint: str) -> dict[str, float]:
    words, variables = _prepare(command, url, endpoint)
    os.sync()  # The last run's files must not be written back during this one.
    seconds = run_command(words, env=variables).seconds
    ended = time.perf_counter()
    os.sync()
    syncing, megabytes = time.perf_counter() - ended, _checked_bytes(original) / MB
    return {"command": megabytes / seconds, "synced": megabytes / (seconds + syncing)}


def fetched_with_a_kill(command: list[str], url: str, original: str, server: str) -> float:
    with FaultProxy(server, Link(rate=100 * MB)) as proxy:

        def fetched() -> int:
            return sum(request.reply_bytes for request in proxy.seen())

        size = sum(path.stat().st_size for path in Path(original).iterdir())
        words, variables = _prepare(command, url, proxy.url)
        with subprocess.Popen(words, env=variables, stdout=subprocess.DEVNULL) as process:
            proxy.wait_until(lambda: fetched() >= 0.7 * size)
            process.kill()
        run_command(words, env=variables)
        return 100 * fetched() / _checked_bytes(original)


def _copy() -> Path:
    return Path(tempfile.gettempdir(), "copy")


def _prepare(command: list[str], url: str, endpoint: str) -> tuple[list[str], dict[str, str]]:
    words = [word.format(url=url, folder=_copy(), endpoint=endpoint) for word in command]
    variables = LocalS3("minio", endpoint).child_environment()
    return words, variables | {"XDG_CACHE_HOME": tempfile.gettempdir()}


def _checked_bytes(original: str) -> int:
    paths = list(Path(original).iterdir())
    if any(path.read_bytes() != (_copy() / path.name).read_bytes() for path in paths):
        raise ValueError("the copy differs")
    return sum(path.stat().st_size for path in paths)
