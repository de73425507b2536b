"""The memory that `upload` and `copy` need for one large file.

The peak resident size of each command with default options. The file is sparse, and goes to MinIO,
back to the disk, and to the same MinIO under another address, so that it passes through shardkit.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.frame import AtMost, Bench, Call, pick, run_command
from shardkit.units import GB, MB
from tools.local_s3 import local_s3
from tools.loopback import HOST

WORKS = ("Uploading", "Downloading", "Copying between stores")


def run(bench: Bench) -> None:
    found = bench.measure({"shardkit": Call(peak_megabytes, bench.scaled(10 * GB))}, runs=1)
    for work in WORKS:
        bench.report(f"{work}, a file of 10 GB", "MB", pick(found, work), AtMost(300))


def peak_megabytes(size: int) -> dict[str, float]:
    path = Path(tempfile.gettempdir(), "model.pt")
    with open(path, "wb") as file:
        file.truncate(size)
    with local_s3("minio") as s3:
        url, peaks = f"{s3.make_bucket('bench')}/model.pt", {}
        variables = s3.child_environment() | {"XDG_CACHE_HOME": str(path.parent)}
        other = f"--dst-option=endpoint_url={s3.endpoint_url.replace(HOST, 'localhost')}"
        commands = ["upload", path, url], ["copy", url, path], ["copy", url, f"{url}.2", other]
        for work, arguments in zip(WORKS, commands, strict=True):
            usage = run_command([sys.executable, "-m", "shardkit", *arguments], env=variables)
            peaks[work] = usage.peak_bytes / MB
            path.unlink(missing_ok=True)
        return peaks
