"""How soon `shardkit --help` answers, and what it imports."""

import subprocess
import sys

from benchmarks.frame import AtMost, Bench, Call, run_command

PUBLISHED = False
HELP = ["-m", "shardkit", "--help"]


def run(bench: Bench) -> None:
    calls = {"shardkit": Call(seconds, HELP), "limit, Python alone": Call(seconds, ["-c", ""])}
    bench.compare("`shardkit --help`", "s", calls)
    work = "`shardkit --help`, imports of boto3, NumPy and torch"
    bench.report(work, "", {"shardkit": [heavy_imports()]}, AtMost(0))


def seconds(arguments: list[str]) -> float:
    return run_command([sys.executable, *arguments]).seconds


def heavy_imports() -> int:
    command = [sys.executable, "-X", "importtime", *HELP]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    return len(imported & {"boto3", "numpy", "torch"})
