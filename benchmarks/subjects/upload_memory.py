"""The memory that `shardkit upload` needs for one large file.

The peak resident size of the command with default options, sending a sparse file to MinIO.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.frame import AtMost, Bench, Call, run_command
from shardkit.units import GB, MB
from tools.local_s3 import local_s3

PUBLISHED = False


def run(bench: Bench) -> None:
    for gigabytes in (1, 10):
        if bench.matches(work := f"Uploading a {gigabytes} GB file: memory"):
            call = Call(peak_megabytes, bench.scaled(gigabytes * GB))
            bench.report(work, "MB", bench.measure({"shardkit": call}, runs=1), AtMost(300))


def peak_megabytes(size: int) -> float:
    path = Path(tempfile.gettempdir(), "model.pt")
    with open(path, "wb") as file:
        file.truncate(size)
    with local_s3("minio") as s3:
        command = [sys.executable, "-m", "shardkit", "upload", path, s3.make_bucket("bench")]
        variables = s3.child_environment() | {"XDG_CACHE_HOME": str(path.parent)}
        return run_command(command, env=variables).peak_bytes / MB
