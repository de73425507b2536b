"""One short run of a real loader, with a pause for the model."""

import multiprocessing
import os
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median_high
from typing import Any, Self

from shardkit.jobs.profile.figures import MemoryUse, Row, Settings
from shardkit.units import KiB

_LOOK_SECONDS = 0.25


def run_loader(loader: Any, workers: int, settings: Settings) -> Row:
    """Run to the epoch's end, or for `run_seconds` after the first batch."""
    waits: list[float] = []
    asked, batches, deadline = time.perf_counter(), iter(loader), None
    with MemoryWatch() as watch:
        for _ in batches:
            arrived = time.perf_counter()
            waits.append(arrived - asked)
            deadline = deadline or arrived + settings.run_seconds
            if arrived > deadline or len(waits) == len(loader):
                watch.look()  # While the workers are still there.
                break
            if settings.step_seconds:
                time.sleep(settings.step_seconds)
            asked = time.perf_counter()
    stats = loader.stats()
    batches.close()
    return Row(workers, stats, [stats["samples_per_second"]], watch.peak, waits)


def median_run(runs: Sequence[Row]) -> Row:
    rates = [run.samples_per_second for run in runs]
    return replace(runs[rates.index(median_high(rates))], samples_per_second_by_run=rates)


class MemoryWatch:
    """Keeps the largest memory that it sees this process and its workers hold."""

    def __init__(self) -> None:
        self.peak: MemoryUse | None = None
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._processes = [os.getpid(), *(p.pid for p in multiprocessing.active_children())]

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._ended.set()
        self._thread.join()

    def look(self) -> None:
        private = file_backed = 0
        for process in self._processes:
            with suppress(OSError, KeyError):  # It has ended, or this is not Linux.
                text = Path(f"/proc/{process}/smaps_rollup").read_text()
                shares = {name: int(size) for name, size in re.findall(r"Pss_(\w+): +(\d+)", text)}
                private += shares["Anon"] * KiB
                file_backed += (shares["File"] + shares["Shmem"]) * KiB
        if private > (self.peak.private_bytes if self.peak else 0):
            self.peak = MemoryUse(private, file_backed)

    def _watch(self) -> None:
        while not self._ended.wait(_LOOK_SECONDS):
            self.look()
