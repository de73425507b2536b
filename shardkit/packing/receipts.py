"""Noticing that a pack was killed after it had published, so that no sample is added twice."""

import hashlib
import json
from collections.abc import Callable, Sequence

from shardkit.format.manifest import Manifest, ShardEntry
from shardkit.format.publish_state import Receipt, content_digest, without_shards
from shardkit.packing.feed import open_feed
from shardkit.packing.folder import NullFolder
from shardkit.packing.job import Job
from shardkit.packing.local import write_feed
from shardkit.packing.output import PackOutput
from shardkit.packing.resuming import Written
from shardkit.packing.shards import PackedShard, ShardWriter
from shardkit.sources.protocols import Log


class _OtherContent(Exception):
    pass


def receipt_for(job: Job, base: Manifest | None, written: Written) -> Receipt:
    return Receipt(
        command=job.command(written.input_size),
        inputs=_inputs_digest(job, base, written.stamps),
        shares=len(written.stamps),
        first=len(base.shards) if base else 0,
        count=len(written.shards),
        content=content_digest([shard.entry for shard in written.shards]),
        base=without_shards(base),
    )


def find_receipt(
    job: Job, output: PackOutput, reopen: Callable[[Manifest | None], Job]
) -> Receipt | None:
    """Return the receipt of an earlier run of `job`. `reopen` gives the job for another base."""
    receipts = output.publication.receipts
    command = job.command(open_feed(job.source, job.options).total) if receipts else None
    for receipt in receipts:
        if receipt.command == command:
            base = output.base_of(receipt)
            earlier = job if base == output.base else reopen(base)
            if _has_same_stamps(earlier, base, receipt):
                return receipt
            # On a new machine, the same files may have other paths and times.
            can_compare = not (job.options.scheduler or job.options.overwrite)
            if can_compare and _packs_to(earlier, output.added_by(receipt)):
                return receipt
    return None


def _has_same_stamps(job: Job, base: Manifest | None, receipt: Receipt) -> bool:
    feed = open_feed(job.source, job.options)
    if not 0 < receipt.shares <= feed.pieces:
        return False
    shares = (feed.share(number, receipt.shares) for number in range(receipt.shares))
    stamps = [share.stamp(as_read=False) for share in shares]
    return _inputs_digest(job, base, stamps) == receipt.inputs


def _packs_to(job: Job, shards: Sequence[ShardEntry]) -> bool:
    """Pack without storing anything, for as long as that gives these shards."""
    expected = (entry.sha256 for entry in shards)

    def compare(shard: PackedShard, _: object) -> None:
        if shard.entry.sha256 != next(expected, None):
            raise _OtherContent

    writer = ShardWriter(NullFolder(), job.options, job.shard_schema, compare)
    try:
        write_feed(open_feed(job.source, job.options), writer, Log(job.options.skip_bad))
    except _OtherContent:
        return False
    finally:
        writer.close(wait=False)
    return next(expected, None) is None


def _inputs_digest(job: Job, base: Manifest | None, stamps: Sequence[str]) -> str:
    heading = job.heading(base)
    facts = [heading.job, sorted(heading.watched.items()), list(stamps)]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
