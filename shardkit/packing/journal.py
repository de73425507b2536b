"""What an interrupted pack had finished: lines of JSON, each behind its checksum.

A line is written only after its shards are safe, so losing lines costs time and nothing else.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from xxhash import xxh3_64_hexdigest

from shardkit.format.entries import ShardEntry, TarEntry
from shardkit.packing.feed import Mark
from shardkit.packing.folder import writing
from shardkit.packing.shards import PackedShard


@dataclass(frozen=True, slots=True)
class Heading:
    job: str
    """Stands for all that decides the shards' bytes, apart from the inputs' content."""
    watched: dict[str, str]
    shares: int = 0
    """Into how many tasks a cluster's work is cut."""

    def is_same_job(self, other: "Heading") -> bool:
        # A file that only one run saw is a log or a flag rather than an input.
        same_files = all(
            other.watched.get(path, seen) == seen for path, seen in self.watched.items()
        )
        return self.job == other.job and same_files


@dataclass(frozen=True, slots=True)
class Step:
    """One shard; or on a cluster, all those of one task."""

    shards: Sequence[PackedShard]
    mark: Mark
    skipped: Sequence[str] = ()
    warnings: Sequence[str] = ()
    share: int = 0

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        shards = [
            PackedShard(**{**shard, "entry": _entry(**shard["entry"])}) for shard in value["shards"]
        ]
        return cls(**{**value, "shards": shards, "mark": Mark(*value["mark"])})


def _entry(tar: dict[str, Any] | None = None, **values: Any) -> ShardEntry:
    return ShardEntry(**values, tar=TarEntry(**tar) if tar else None)


class PackJournal:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> tuple[Heading | None, list[Step]]:
        """Return what can be read, up to the first damage."""
        heading, steps = None, []
        with suppress(OSError, ValueError, TypeError, LookupError, StopIteration):
            values = self._values()
            heading = Heading(**next(values))
            for value in values:
                steps.append(Step.from_json(value))
        return heading, steps

    def rewrite(self, heading: Heading, steps: Iterable[Step]) -> None:
        self._write("wb", [heading, *steps])

    def append(self, step: Step) -> None:
        self._write("ab", [step])

    def _values(self) -> Iterator[Any]:
        for line in self._path.read_bytes().splitlines():
            checksum, _, text = line.partition(b" ")
            if checksum.decode() != xxh3_64_hexdigest(text):
                return
            yield json.loads(text)

    def _write(self, mode: str, values: Iterable[Heading | Step]) -> None:
        texts = [json.dumps(asdict(value)).encode() for value in values]
        with writing(self._path), open(self._path, mode) as file:
            file.writelines(b"%s %s\n" % (xxh3_64_hexdigest(text).encode(), text) for text in texts)
            file.flush()
            os.fsync(file.fileno())
