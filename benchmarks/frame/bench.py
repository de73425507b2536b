"""What a subject works with: its data, its measurements and its rows."""

import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchmarks.frame import peers
from benchmarks.frame.processes import Call, CallFailed, Runner
from benchmarks.frame.results import Row, Target, family, pick

_RUNS = 5
# A contender gets no further run once it has had this long, or slow peers would take hours.
_SECONDS_A_CONTENDER = 6


def home() -> Path:
    """Return the folder that keeps data, peers and results between runs."""
    return Path(os.environ.get("SHARDKIT_BENCH") or peers.PROJECT / ".bench").absolute()


@dataclass(frozen=True, slots=True)
class Settings:
    quick: bool = False
    only: frozenset[str] = frozenset()
    match: str = ""
    repeats: int | None = None

    @property
    def results_folder(self) -> Path:
        """A partial run never replaces figures that are fit to publish."""
        return home() / ("trials" if self.quick or self.only or self.match else "results")


class Bench:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.quick = settings.quick
        self.next_subject()
        self._runners: dict[tuple[str | None, tuple[str, ...]], Runner] = {}

    def next_subject(self) -> None:
        """Start afresh, but keep the processes that have imported their libraries."""
        self.rows: list[Row] = []
        self.versions = peers.own_versions()
        self._failures: dict[str, str] = {}
        self._warm: set[Path] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for runner in self._runners.values():
            runner.close()

    def scaled(self, full: int) -> int:
        """Return a count or a size, made small under `--quick`."""
        return max(1, full // 20) if self.quick else full

    def wants(self, contender: str) -> bool:
        return not self.settings.only or family(contender) in self.settings.only

    def matches(self, work: str) -> bool:
        return self.settings.match.lower() in work.lower()

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """Return a file or folder that `make(path)` writes once, now in the page cache.

        `name` must say all that the content depends on, such as its size.
        """
        path = home() / "data" / name
        if not path.exists():
            print(f"making {name}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            with self.scratch() as folder:
                make(folder / path.name)
                (folder / path.name).rename(path)
            os.sync()  # Or the write-back would run beside the first measurement.
        if path not in self._warm:
            self._warm.add(path)
            _load_afresh(path)
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty folder on the same disk as the data."""
        (home() / "scratch").mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=home() / "scratch"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def program(self, environment: str, name: str) -> str:
        """Return the path of a peer's program, and install its environment if need be."""
        installed = peers.install(environment, home() / "peers")
        self.versions |= installed.versions
        return str(installed.folder / "bin" / name)

    def call(self, call: Call) -> Any:
        """Return what `call` returns in a process of its own, whose TMPDIR starts empty."""
        key = (call.environment, call.modules)
        python = self.program(call.environment, "python") if call.environment else None
        if key not in self._runners:
            self._runners[key] = Runner(python or sys.executable, call.modules)
        with self.scratch() as folder:
            return self._runners[key].run(call, folder)

    def measure(self, calls: Mapping[str, Call], runs: int = _RUNS) -> dict[str, list[Any]]:
        """Return each wanted contender's results. They take turns, so drift hits all alike."""
        results: dict[str, list[Any]] = {name: [] for name in calls if self.wants(name)}
        spent: Counter[str] = Counter()
        self._failures = {}
        for _ in range(self.settings.repeats or (1 if self.quick else runs)):
            for name in results:
                tired = spent[name] > _SECONDS_A_CONTENDER and not self.settings.repeats
                if tired or name in self._failures:
                    continue
                self.call(calls[name].imports_only())
                began = time.monotonic()
                try:
                    results[name].append(self.call(calls[name]))
                except CallFailed as failure:
                    print(f"{name} failed:\n{failure}", file=sys.stderr)
                    self._failures[name] = str(failure).splitlines()[-1]
                spent[name] += time.monotonic() - began
        return {name: found for name, found in results.items() if name not in self._failures}

    def report(
        self, work: str, unit: str, values: Mapping[str, Sequence[float]], *targets: Target
    ) -> None:
        """Add a row, which also names the contenders that failed in the last `measure`.

        Targets judge the contender `shardkit`. Another, such as `shardkit, plain tar` or
        `limit, memory copy`, is shown and does not count as a peer.
        """
        runs = {name: list(found) for name, found in values.items() if found}
        if runs or self._failures:
            self.rows.append(Row(work, unit, runs, list(targets), self._failures))
            print(self.rows[-1].summary(), file=sys.stderr)
        self._failures = {}

    def compare_epochs(
        self, work: str, unit: str, calls: Mapping[str, Call], *targets: Target, runs: int = 3
    ) -> dict[str, list[Any]]:
        """Measure and report calls that return `time_epochs`. Targets judge the first row."""
        results = self.measure(calls, runs)
        self.report(f"{work}, later epochs, processor time", unit, pick(results, "cpu"), *targets)
        self.report(f"{work}, later epochs, wall time", unit, pick(results, "wall"))
        self.report(f"{work}, first epoch, processor time", unit, pick(results, "first cpu"))
        self.report(f"{work}, first epoch, wall time", unit, pick(results, "first wall"))
        return results

    def compare(self, work: str, unit: str, calls: Mapping[str, Call], *targets: Target) -> None:
        """Measure and report calls that each return one figure."""
        if self.matches(work):
            self.report(work, unit, self.measure(calls), *targets)


def _load_afresh(top: Path) -> None:
    """Drop files from the page cache, and read them back.

    The same read can cost three times as much, by how the file's pages came to be cached.
    """
    buffer = bytearray(2**20)
    for path in filter(Path.is_file, [top, *top.rglob("*")]):
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while file.readinto(buffer):
                pass
