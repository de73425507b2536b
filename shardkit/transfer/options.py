"""The options of an upload or a copy, checked before anything is read or sent."""

from dataclasses import dataclass
from typing import Any, Self

from shardkit.errors import UsageError
from shardkit.transfer.parts import check_part_size, usual_part_bytes
from shardkit.units import parse_size, whole_number

DEFAULT_THREADS = 8


@dataclass(frozen=True, slots=True)
class UploadOptions:
    threads: int = DEFAULT_THREADS
    part_bytes: int | None = None
    bytes_per_second: int | None = None
    recheck: bool = False
    overwrite: bool = False
    abort: bool = False
    compress: bool = False
    command: str = "upload"

    def part_bytes_for(self, file_bytes: int) -> int:
        # The link is full only once several parts have been compressed, so those are smaller.
        return self.part_bytes or usual_part_bytes(file_bytes, 5 if self.compress else 8)

    @classmethod
    def parse(
        cls,
        threads: int | None,
        part_size: int | str | None,
        limit_rate: int | str | None,
        **others: Any,
    ) -> Self:
        if others["abort"] and others["recheck"]:
            raise UsageError("--abort sends nothing, so it cannot go with --recheck.")
        part_bytes = rate = None
        if part_size is not None:
            part_bytes = parse_size(part_size, "--part-size")
            check_part_size(part_bytes)
        if limit_rate is not None:
            rate = parse_size(str(limit_rate).removesuffix("/s"), "--limit-rate")
        count = DEFAULT_THREADS if threads is None else whole_number(threads, "--threads", least=1)
        return cls(count, part_bytes, rate, **others)
