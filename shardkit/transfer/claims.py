"""Which open uploads are ours, and which of them is worth carrying on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from shardkit.format.span import Span
from shardkit.storage.s3.multipart import HeldPart
from shardkit.transfer.parts import PartPlan


class Claim(Enum):
    RESUMABLE = auto()
    STALE = auto()
    """Ours, and of no use: it holds nothing, or another version of the file."""
    FOREIGN = auto()


@dataclass(frozen=True, slots=True)
class PlannedUpload:
    """The upload that would be made if there were none."""

    plan: PartPlan
    md5: Callable[[Span], bytes] | None
    """None for content that can be read only in order."""


def is_md5(etag: str, md5: bytes) -> bool:
    return etag.strip('"').lower() == md5.hex()


def plan_behind(held: Sequence[HeldPart], wanted: PartPlan) -> PartPlan | None:
    """Return the plan that these parts were cut by. An upload keeps its first part size."""
    sizes = [wanted.part_bytes]
    for part in held[:1]:  # It is either a full part or the last.
        sizes += [part.size, (wanted.file_bytes - part.size) // max(1, part.number - 1)]
    plans = (PartPlan(wanted.file_bytes, size) for size in sizes)
    return next((plan for plan in plans if plan.is_allowed and _fits(held, plan)), None)


def plan_behind_stream(held: Sequence[HeldPart], wanted: PartPlan) -> PartPlan:
    """Do the same for content whose size may not be known, so that any part could be the last."""
    plan = PartPlan(wanted.file_bytes, max(part.size for part in held))
    return plan if plan.is_allowed else wanted


def claim_by_parts(held: Sequence[HeldPart], wanted: PlannedUpload) -> Claim:
    """Judge an upload to our file's name that the journal does not list."""
    plan = plan_behind(held, wanted.plan)
    has_our_size = any(part.size == wanted.plan.part_bytes for part in held)
    if not wanted.md5 and has_our_size:
        return Claim.RESUMABLE  # Each part is compared when its turn comes.
    if plan and held and wanted.md5:
        numbers = {part.number for part in held}
        right = {p.number for p in held if is_md5(p.etag, wanted.md5(plan.span(p.number)))}
        if right:
            # One wrong part means that the digest given at its start is another file's too.
            return Claim.RESUMABLE if right == numbers else Claim.STALE
    # A kill just after Create leaves one with no parts, which nothing can tell from another's.
    return Claim.STALE if plan == wanted.plan or has_our_size else Claim.FOREIGN


def _fits(held: Sequence[HeldPart], plan: PartPlan) -> bool:
    return all(p.number in plan.numbers and p.size == plan.span(p.number).size for p in held)
