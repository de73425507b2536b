"""Rates by wall time and by processor time. Threads hide the second in the first."""

import resource
import time
from collections.abc import Callable

_LEAST_LATER_SECONDS = 0.7


def timed(count: int, work: Callable[[], object]) -> dict[str, float]:
    """Return `count` over the `wall` and the `cpu` seconds that `work` takes."""
    wall, cpu = time.perf_counter(), _cpu_seconds()
    work()
    return {"wall": count / (time.perf_counter() - wall), "cpu": count / (_cpu_seconds() - cpu)}


def time_epochs(count: int, epoch: Callable[[], object]) -> dict[str, float]:
    """Return the rates of later epochs, and as `first wall` and `first cpu` those of the first.

    Quick epochs are repeated, so that the clock has enough to measure.
    """
    first = timed(count, epoch)
    later = [timed(count, epoch)]
    while sum(count / each["wall"] for each in later) < _LEAST_LATER_SECONDS:
        later.append(timed(count, epoch))
    rates = {clock: len(later) / sum(1 / each[clock] for each in later) for clock in first}
    return rates | {f"first {clock}": rate for clock, rate in first.items()}


def _cpu_seconds() -> float:
    """Count every thread, the kernel's work for them, and the children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
