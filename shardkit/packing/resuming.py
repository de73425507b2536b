"""Which of an interrupted pack's shards can be kept."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shardkit.errors import CorruptDataError
from shardkit.format.manifest import ShardEntry
from shardkit.packing.folder import writing
from shardkit.packing.job import Job
from shardkit.packing.journal import PackJournal, Step
from shardkit.packing.output import PackOutput
from shardkit.packing.shards import PackedShard
from shardkit.progress import Progress
from shardkit.shards.reader import ShardReader
from shardkit.units import plural


class Written(NamedTuple):
    shards: Sequence[PackedShard]
    kept: int
    """How many shards an earlier run had finished."""
    input_size: int
    stamps: Sequence[str]
    """Of each share of the input, as it was read."""


class EarlierRun:
    def __init__(self, job: Job, output: PackOutput, progress: Progress) -> None:
        self._output = output
        self._progress = progress
        self._skip_bad = job.options.skip_bad
        self._journal = PackJournal(output.journal_path)
        self._heading = job.heading(output.base)
        heading, steps = self._journal.read()
        self._found = _count_shards(steps)
        same = heading and heading.is_same_job(self._heading)
        self.steps = steps if same else []
        """Those of the same job. Whether their input is the same is for the caller to check."""
        self.shares = heading.shares if heading and self.steps else 0
        if self.steps:
            size = sum(shard.entry.bytes for step in steps for shard in step.shards)
            progress.start("Checking finished shards", size)

    def is_intact(self, step: Step) -> bool:
        if step.skipped and not self._skip_bad:
            return False
        return all(self._holds(self._output.placer.stored(shard.entry)) for shard in step.shards)

    def carry_on(self, steps: Sequence[Step], shares: int = 0) -> PackJournal:
        """Keep `steps`, remove all else that the earlier run left, and return the journal."""
        kept = _count_shards(steps)
        if kept:
            self._progress.note(f"Carrying on: keeping {plural(kept, 'finished shard')}.")
        if kept < self._found:
            self._progress.note(
                f"Packing {plural(self._found - kept, 'shard')} of an earlier run again, since the "
                "inputs, the options or the shards themselves have changed."
            )
        self._journal.rewrite(replace(self._heading, shares=shares), steps)
        self._output.begin([shard.entry for step in steps for shard in step.shards])
        return self._journal

    def _holds(self, entry: ShardEntry) -> bool:
        store = self._output.store
        found = store.stat(entry.name)
        self._progress.advance(entry.bytes)
        if not found or found.size != entry.bytes:
            return False
        if found.sha256:
            return found.sha256 == entry.sha256
        if not store.remote:
            path = Path(store.url, entry.name)
            with writing(path), open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == entry.sha256
        try:
            ShardReader.open(store, entry)  # Its upload was checked; the footer identifies it.
        except CorruptDataError:
            return False
        return True


def _count_shards(steps: Sequence[Step]) -> int:
    return sum(len(step.shards) for step in steps)
