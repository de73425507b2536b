"""Figures, the targets that judge them, and their JSON files."""

import json
import os
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.frame.peers import RELEASE

OURS, LIMIT = "shardkit", "limit"
BEST_PEER = "the best peer"


def family(contender: str) -> str:
    """Return `litdata` for `LitData, zstd`."""
    return re.split("[, ]", contender)[0].lower()


def is_peer(contender: str) -> bool:
    return family(contender) not in (OURS, RELEASE, LIMIT)


@dataclass(frozen=True, slots=True)
class Target:
    """A bound on shardkit's median, or on its ratio to the median of `against`."""

    bound: float
    against: str | None = None
    at_least: bool = True

    def __str__(self) -> str:
        figure = f"{self.bound:g}x {self.against}" if self.against else f"{self.bound:g}"
        return f"{'≥' if self.at_least else '≤'} {figure}"


def AtLeast(bound: float, against: str | None = None) -> Target:
    return Target(bound, against, at_least=True)


def AtMost(bound: float, against: str | None = None) -> Target:
    return Target(bound, against, at_least=False)


@dataclass(frozen=True, slots=True)
class Row:
    work: str
    unit: str
    runs: dict[str, list[float]]
    targets: list[Target]
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def medians(self) -> dict[str, float]:
        return {name: median(values) for name, values in self.runs.items()}

    def reached(self, target: Target) -> float | None:
        """Return the figure that `target` bounds, if the contenders that it needs were run."""
        medians = self.medians
        if target.against == BEST_PEER:
            peers = [value for name, value in medians.items() if is_peer(name)]
            other = (max if target.at_least else min)(peers, default=None)
        else:
            other = medians.get(target.against) if target.against else 1
        return medians[OURS] / other if other and OURS in medians else None

    def verdict(self, target: Target) -> str:
        reached = self.reached(target)
        if reached is None:
            return f"{target}: not measured"
        met = reached >= target.bound if target.at_least else reached <= target.bound
        ratio = f" ({figure(reached)}x)" if target.against else ""
        return f"{target}: {'met' if met else '**missed**'}{ratio}"

    def summary(self) -> str:
        figures = "; ".join(f"{name} {figure(value)}" for name, value in self.medians.items())
        return f"{self.work} ({self.unit}): {figures}"


@dataclass(frozen=True, slots=True)
class Report:
    subject: str
    machine: str
    versions: dict[str, str]
    seconds: float
    rows: list[Row]


def figure(value: float) -> str:
    """Return three significant digits: runs agree on no more."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def save(report: Report, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{report.subject}.json").write_text(json.dumps(asdict(report), indent=1))


def load(path: Path) -> Report:
    values = json.loads(path.read_text())
    rows = [
        Row(**{**row, "targets": [Target(**target) for target in row["targets"]]})
        for row in values["rows"]
    ]
    return Report(**{**values, "rows": rows})


def pick(results: Mapping[str, Sequence[Mapping[str, float]]], key: str) -> dict[str, list[float]]:
    """Return one figure from runs that each gave several."""
    return {name: [run[key] for run in runs] for name, runs in results.items()}
