"""Ranges of bytes, and of numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True, slots=True)
class Span:
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


def consecutive_runs(numbers: Iterable[int]) -> Iterator[range]:
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        yield range(run[0], run[-1] + 1)
