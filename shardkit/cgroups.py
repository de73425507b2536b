"""The limits that a container, Kubernetes or Slurm puts on this process, from Linux's cgroups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT = Path("/")


def cpu_limit() -> float:
    """Return how many cores' worth of time is allowed, or infinity."""
    quotas = [
        _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _folders("cpu")
    ]
    return min((quota / period for quota, period in filter(None, quotas)), default=math.inf)


def memory_limit() -> float:
    """Return how many bytes are allowed, or infinity."""
    limits = [
        limit
        for folder in _folders("memory")
        for limit in _numbers(folder, "memory.max") or _numbers(folder, "memory.limit_in_bytes")
    ]
    return min(limits, default=math.inf)


def _folders(controller: str) -> Iterator[Path]:
    """Yield this process's group and those above it, whose limits hold too."""
    with suppress(OSError):
        for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                # Version 2 has one tree, and version 1 has one for each controller.
                tree = ROOT / "sys/fs/cgroup" / (controller if controllers else "")
                group = PurePosixPath(path.lstrip("/"))
                yield from (tree / each for each in (group, *group.parents))


def _numbers(folder: Path, *files: str) -> list[int]:
    """Return nothing where a file is absent, or says `max` or -1, which mean no limit."""
    with suppress(OSError):
        words = [word for file in files for word in (folder / file).read_text().split()]
        if all(map(str.isdecimal, words)):
            return list(map(int, words))
    return []
