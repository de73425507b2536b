"""Packing on this machine, from where an earlier run stopped."""

from contextlib import closing
from itertools import takewhile

from shardkit.packing.destination import Destination
from shardkit.packing.feed import Feed, Mark, open_feed
from shardkit.packing.job import Job
from shardkit.packing.journal import Journal, Step
from shardkit.packing.resuming import EarlierRun, Written
from shardkit.packing.shards import PackedShard, ShardWriter
from shardkit.progress import Progress
from shardkit.sources.protocols import Log


def pack_here(job: Job, destination: Destination, log: Log, progress: Progress) -> Written:
    feed = open_feed(job.source, job.options)
    earlier = EarlierRun(job, destination, progress)
    steps = list(takewhile(earlier.is_intact, earlier.steps))
    progress.start("Packing", feed.total, feed.unit)
    del steps[feed.resume([step.mark for step in steps], log) :]
    journal = earlier.carry_on(steps)
    shards = [shard for step in steps for shard in step.shards]
    log.skipped += [problem for step in steps for problem in step.skipped]
    recorder = _Recorder(journal, log, shards)
    writer = ShardWriter(
        destination.folder(len(steps)), job.options, job.shard_schema, recorder.add
    )
    try:
        write_feed(feed, writer, log)
    except BaseException as error:
        in_touch = destination.is_in_touch(error)
        writer.close(wait=in_touch)
        if in_touch and not shards:
            destination.discard()
        raise
    writer.close(wait=True)
    return Written(shards, kept=len(steps))


def write_feed(feed: Feed, writer: ShardWriter, log: Log) -> None:
    with closing(feed.drafts(log)) as drafts:
        for draft, mark in drafts:
            writer.add(draft, mark)
    writer.finish()


class _Recorder:
    def __init__(self, journal: Journal, log: Log, shards: list[PackedShard]) -> None:
        self._journal = journal
        self._log = log
        self._shards = shards
        self._skipped = len(log.skipped)

    def add(self, shard: PackedShard, mark: Mark | None) -> None:
        self._shards.append(shard)
        if mark:
            skipped = self._log.skipped[self._skipped : mark.skipped]
            self._skipped += len(skipped)
            self._journal.append(Step([shard], mark, skipped))
