"""How a file is cut into parts, within what S3 takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardkit.errors import InputError, UsageError
from shardkit.format.span import Span
from shardkit.units import GiB, KiB, MiB, format_size

LEAST_PART_BYTES, MOST_PART_BYTES, MOST_PARTS = 5 * MiB, 5 * GiB, 10_000

# An open upload shows nothing but its parts. Other tools cut at whole megabytes, so this odd
# remainder tells our uploads from theirs when the journal is gone.
_MARK = 12 * KiB


@dataclass(frozen=True, slots=True)
class PartPlan:
    """Equal parts, numbered from 1, of which the last may be short."""

    file_bytes: int
    part_bytes: int

    @property
    def numbers(self) -> range:
        return range(1, _divide_up(self.file_bytes, self.part_bytes) + 1)

    @property
    def is_allowed(self) -> bool:
        in_range = LEAST_PART_BYTES <= self.part_bytes <= MOST_PART_BYTES
        return in_range and len(self.numbers) <= MOST_PARTS

    def span(self, number: int) -> Span:
        offset = (number - 1) * self.part_bytes
        return Span(offset, min(self.part_bytes, self.file_bytes - offset))

    def spans(self) -> list[Span]:
        """An empty file has one, which is empty."""
        return [self.span(number) for number in self.numbers or [1]]


def has_our_mark(part_sizes: Sequence[int]) -> bool:
    return not part_sizes or any(size % MiB == _MARK for size in part_sizes)


def check_part_size(part_bytes: int) -> None:
    if not LEAST_PART_BYTES <= part_bytes <= MOST_PART_BYTES:
        raise UsageError(
            f"--part-size is {part_bytes:,} bytes, and S3 takes parts of 5MiB "
            f"({LEAST_PART_BYTES:,} bytes) to 5GiB. Leave it out to have one chosen."
        )


def usual_part_bytes(file_bytes: int, smallest_mib: int = 8) -> int:
    """Aim at 1,000 parts of up to 64 MiB."""
    least_mib = _divide_up(file_bytes, MOST_PARTS * MiB)
    chosen_mib = max(smallest_mib, min(63, file_bytes // (1000 * MiB)), least_mib)
    return min(chosen_mib * MiB + _MARK, MOST_PART_BYTES)


def plan_parts(name: str, file_bytes: int, part_bytes: int | None) -> PartPlan:
    """Use the size that was asked for, or else the usual one."""
    least_mib = _divide_up(file_bytes, MOST_PARTS * MiB)
    plan = PartPlan(file_bytes, part_bytes or usual_part_bytes(file_bytes))
    if plan.is_allowed:
        return plan
    if least_mib * MiB > MOST_PART_BYTES:
        raise InputError(f"{name} has {format_size(file_bytes)}, more than S3 takes. Split it.")
    raise UsageError(
        f"--part-size would cut {name} into {len(plan.numbers):,} parts, and S3 takes "
        f"{MOST_PARTS:,}. Use {least_mib}MiB or more, or leave it out."
    )


def _divide_up(count: int, size: int) -> int:
    return -(-count // size)
