"""What a profile is asked for, and what it finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from shardkit.errors import UsageError
from shardkit.units import parse_duration, whole_number

Stage = Literal["fetch", "decompress", "parse", "decode", "collate", "hand-over"]
Cause = Stage | Literal["none", "start-up", "wide-table"]


@dataclass(frozen=True, slots=True)
class Settings:
    workers: Sequence[int]
    batch_size: int | None
    step_seconds: float
    run_seconds: float

    @classmethod
    def parse(cls, workers: str, batch_size: int | None, step_time: str, run_time: str) -> Self:
        counts = workers.replace(",", " ").split()
        if not counts or not all(count.isdecimal() for count in counts):
            raise UsageError(f"--workers is {workers!r}, expected counts such as 0,2,4.")
        return cls(
            sorted(set(map(int, counts))),
            None if batch_size is None else whole_number(batch_size, "--batch-size", least=1),
            parse_duration(step_time, "--step-time"),
            parse_duration(run_time, "--run-time"),
        )


@dataclass(frozen=True, slots=True)
class MemoryUse:
    """Of the training process and its workers together, with each shared page counted once."""

    private_bytes: int
    file_backed_bytes: int


@dataclass(frozen=True, slots=True)
class Row:
    """The median run for one count of workers."""

    workers: int
    stats: Mapping[str, float]
    """As `Loader.stats` gives them."""
    samples_per_second_by_run: Sequence[float]
    memory: MemoryUse | None
    waits: Sequence[float]
    """The seconds before each batch."""

    @property
    def samples_per_second(self) -> float:
        return self.stats["samples_per_second"]


@dataclass(frozen=True, slots=True)
class Verdict:
    cause: Cause
    finding: str
    advice: str


@dataclass(frozen=True, slots=True)
class Profile:
    url: str
    batch_size: int
    step_seconds: float
    rows: Sequence[Row]
    stage_seconds: Mapping[Stage, float]
    """What one batch costs in each stage, with nothing else running."""
    verdict: Verdict
