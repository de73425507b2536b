"""The arguments of `Dataset.sequences`, checked."""

import json
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Any, Self

from shardkit.dataset.sequences.methods import METHODS
from shardkit.errors import UsageError
from shardkit.units import whole_number

POSITION_IDS, SEGMENT_IDS = "position_ids", "segment_ids"

_LONGEST_ROW = 2**24


@dataclass(frozen=True, slots=True)
class SequenceOptions:
    length: int
    fields: tuple[str, ...]
    """The tokens' field, and then the aligned ones by name."""
    method: str
    pad_id: int

    @classmethod
    def parse(
        cls, length: int, field: str, method: str, pad_id: int, aligned: Iterable[str]
    ) -> Self:
        length, pad_id = whole_number(length, "length", least=1), whole_number(pad_id, "pad_id")
        if length > _LONGEST_ROW:
            raise UsageError(f"length is {length:,}; the limit is {_LONGEST_ROW:,} tokens a row.")
        if not -(2**63) <= pad_id < 2**63:
            raise UsageError(f"pad_id is {pad_id}, which int64 cannot hold.")
        if method not in list(METHODS):
            raise UsageError(f"method is {method!r}, expected {' or '.join(map(repr, METHODS))}.")
        is_several = isinstance(aligned, Iterable) and not isinstance(aligned, str)
        others: list[Any] = list(aligned) if is_several else [] if aligned is None else [aligned]
        taken = [POSITION_IDS, SEGMENT_IDS]
        for name in (field, *others):
            if not isinstance(name, str):
                raise UsageError(f"field and aligned take the names of fields, not {name!r:.60}.")
            if name in taken:
                raise UsageError(f"A row would have {name!r} twice. Leave it out of aligned.")
            taken.append(name)
        return cls(length, (field, *sorted(others)), method, pad_id)

    def stamp(self) -> bytes:
        """Return what a fingerprint must cover besides the documents."""
        return json.dumps(["sequences", *astuple(self)]).encode()
