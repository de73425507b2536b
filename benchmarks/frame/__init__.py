"""What a subject needs to measure and report."""

from benchmarks.frame.bench import Bench
from benchmarks.frame.clock import time_epochs, timed
from benchmarks.frame.peers import RELEASE
from benchmarks.frame.processes import Call, Usage, run_command
from benchmarks.frame.results import BEST_PEER, AtLeast, AtMost, pick

__all__ = [
    "BEST_PEER",
    "RELEASE",
    "AtLeast",
    "AtMost",
    "Bench",
    "Call",
    "Usage",
    "pick",
    "run_command",
    "time_epochs",
    "timed",
]
