"""What runs on a cluster's workers. A task that is run again writes the same shards."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from distributed import get_worker

from shardkit.errors import StorageError
from shardkit.format.manifest import PACK_JOURNAL_NAME
from shardkit.format.shard import shard_name
from shardkit.packing.feed import Mark, open_feed
from shardkit.packing.folder import ShardFolder, ShardPlacer
from shardkit.packing.job import Job
from shardkit.packing.journal import Step
from shardkit.packing.merge_short_shards import ShardStretch, drafts_of
from shardkit.packing.shards import PackedShard, ShardWriter
from shardkit.sources.drafts import Draft
from shardkit.sources.protocols import Log


@dataclass(frozen=True, slots=True)
class ClusterJob:
    """Sent as bytes, so that each task has a copy of its own."""

    job: Job
    placer: ShardPlacer
    first_number: int
    shares: int


def pack_share(pickled: bytes, number: int) -> Step:
    plan: ClusterJob = pickle.loads(pickled)
    feed = open_feed(plan.job.source, plan.job.options).share(number, plan.shares)
    log = Log(plan.job.options.skip_bad)
    shards = _write(plan, number, (draft for draft, _ in feed.drafts(log)))
    return Step(shards, Mark(stamp=feed.stamp(as_read=True)), log.skipped, log.warnings, number)


def merge_tails(pickled: bytes, number: int, pieces: Sequence[ShardStretch]) -> list[PackedShard]:
    plan: ClusterJob = pickle.loads(pickled)
    drafts = (
        each for piece in pieces for each in drafts_of(plan.placer.store, piece, plan.job.layout)
    )
    return _write(plan, plan.shares + number, drafts)


def _write(plan: ClusterJob, task: int, drafts: Iterable[Draft]) -> list[PackedShard]:
    shards: list[PackedShard] = []
    check_wanted = _watching_for_cancel()

    def seconds_left() -> float:
        check_wanted()
        return plan.placer.fence.seconds_left()

    placer = replace(plan.placer, fence=replace(plan.placer.fence, seconds_left=seconds_left))
    with ExitStack() as stack:
        folder = ShardFolder(placer, _scratch(plan, stack), _names(plan, task))
        job = plan.job
        writer = ShardWriter(folder, job.options, job.shard_schema, lambda s, _: shards.append(s))
        stack.callback(writer.close, wait=False)
        for draft in drafts:
            check_wanted()
            writer.add(draft)
        writer.finish()
    return shards


def _watching_for_cancel() -> Callable[[], None]:
    """Dask lets a task run on after its client has gone, when another pack may own the folder."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())

    def check() -> None:
        if task is None or task.state in ("cancelled", "released", "forgotten"):
            raise StorageError("The pack that asked for this task has ended.")

    return check


def _scratch(plan: ClusterJob, stack: ExitStack) -> Path:
    store = plan.placer.store
    if store.remote:
        return Path(
            stack.enter_context(tempfile.TemporaryDirectory(dir=get_worker().local_directory))
        )
    if not store.stat(PACK_JOURNAL_NAME):
        raise StorageError(
            f"The worker {get_worker().address} does not see {store.url}. With --scheduler, "
            "the input and the destination must be on shared storage or S3."
        )
    return Path(store.url)


def _names(plan: ClusterJob, task: int) -> Iterator[str]:
    name = shard_name(plan.first_number + task, plan.job.options.zstd_level is not None)
    return (name.replace(".", f"-{number:04d}.", 1) for number in count())
