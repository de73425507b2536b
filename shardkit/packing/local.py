"""Packing on this machine, from where an earlier run stopped."""

from contextlib import closing
from itertools import takewhile

from shardkit.packing.feed import Feed, Mark, open_feed
from shardkit.packing.job import Job
from shardkit.packing.journal import PackJournal, Step
from shardkit.packing.output import PackOutput
from shardkit.packing.resuming import EarlierRun, Written
from shardkit.packing.shards import PackedShard, ShardWriter
from shardkit.progress import Progress
from shardkit.sources.protocols import Log


def pack_here(job: Job, output: PackOutput, log: Log, progress: Progress) -> Written:
    feed = open_feed(job.source, job.options)
    earlier = EarlierRun(job, output, progress)
    steps = list(takewhile(earlier.is_intact, earlier.steps))
    progress.start("Packing", feed.total, feed.unit)
    del steps[feed.resume([step.mark for step in steps], log) :]
    journal = earlier.carry_on(steps)
    shards = [shard for step in steps for shard in step.shards]
    log.skipped += [problem for step in steps for problem in step.skipped]
    recorder = _Recorder(journal, log, shards)
    writer = ShardWriter(output.folder(len(steps)), job.options, job.shard_schema, recorder.add)
    try:
        write_feed(feed, writer, log)
    except BaseException as error:
        in_touch = output.publication.is_in_touch(error)
        writer.close(wait=in_touch)
        if in_touch and not shards:
            output.discard()
        raise
    writer.close(wait=True)
    return Written(shards, len(steps), feed.total, [feed.stamp(as_read=True)])


def write_feed(feed: Feed, writer: ShardWriter, log: Log) -> None:
    with closing(feed.drafts(log)) as drafts:
        for draft, mark in drafts:
            writer.add(draft, mark)
    writer.finish()


class _Recorder:
    def __init__(self, journal: PackJournal, log: Log, shards: list[PackedShard]) -> None:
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
