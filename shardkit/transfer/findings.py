"""What `verify` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from shardkit.units import listed, plural

Kind = Literal[
    "missing", "unreadable", "size", "digest", "index", "block", "content", "manifest", "local"
]

_MOST_KEYS_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    name: str
    """The shard or file."""
    problem: str
    block: int | None = None
    samples: int = 0
    """How many samples cannot be read because of it."""
    first_sample: int | None = None
    """The position in the dataset of the first of those. The others follow it."""
    keys: Sequence[str] = ()
    """Their keys, if a sound index has them."""

    def __str__(self) -> str:
        text = f"{self.name}: {self.problem}"
        if self.first_sample is not None:
            last = self.first_sample + self.samples - 1
            text += f"; {plural(self.samples, 'sample')}, at {self.first_sample:,} to {last:,}"
        if self.keys:
            text += ": " + listed(self.keys, _MOST_KEYS_SHOWN, str)
        return text


@dataclass(frozen=True, slots=True)
class Report:
    ok: bool
    findings: list[Finding]
    url: str
    files: int
    """The shards and plain files that were checked."""
    samples: int
    bytes: int
    content_read: bool
    repair: str | None
    """The command that mends the findings from a sound local copy."""
    seconds: float

    def __bool__(self) -> bool:
        return self.ok
