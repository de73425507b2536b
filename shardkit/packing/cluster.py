"""Packing on a Dask cluster: workers write the shards, and this client only keeps count."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from itertools import groupby
from typing import Any

import cloudpickle
import distributed

from shardkit.errors import InputError, StorageError, UsageError
from shardkit.packing.feed import Feed, PositionalFeed, open_feed
from shardkit.packing.job import Job
from shardkit.packing.journal import Step
from shardkit.packing.merge_short_shards import FULL, plan_merges
from shardkit.packing.output import PackOutput
from shardkit.packing.resuming import EarlierRun, Written
from shardkit.packing.shards import PackedShard
from shardkit.packing.tasks import ClusterJob, merge_tails, pack_share
from shardkit.progress import Progress
from shardkit.shards.reader import ShardReader
from shardkit.sources.protocols import Log
from shardkit.threads import ThreadPool
from shardkit.units import format_size

_CONNECT_SECONDS = 10
# Several for each thread even out their speeds, and keep small what a dead worker loses.
_SHARES_A_THREAD = 4
_FEWEST_SHARES = 8
_OPENING_THREADS = 16

_dask: Any = distributed  # Most of it has no annotations.


class Cluster:
    def __init__(self, address: str, progress: Progress) -> None:
        self._address = address
        self._progress = progress
        try:
            self._client = _dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except ValueError as error:
            raise UsageError(
                f"--scheduler is {address!r}, expected one like tcp://host:8786 ({error})."
            ) from None
        except OSError:
            raise StorageError(
                f"No Dask scheduler answers at {address}. Check the address, and that it runs."
            ) from None

    def close(self) -> None:
        self._client.close()

    def map(self, fn: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        self._threads()
        futures = [self._submit(fn, item) for item in items]
        futures.reverse()
        while futures:
            yield self._result(futures.pop(), "reading the input")

    def pack(self, job: Job, output: PackOutput, log: Log) -> Written:
        feed = open_feed(job.source, job.options)
        earlier = EarlierRun(job, output, self._progress)
        wanted = max(_FEWEST_SHARES, _SHARES_A_THREAD * self._threads())
        shares = earlier.shares or min(feed.pieces, wanted)
        steps = {
            step.share: step
            for step in earlier.steps
            if earlier.is_intact(step)
            and step.mark.stamp == feed.share(step.share, shares).stamp(as_read=False)
        }
        kept = sum(len(step.shards) for step in steps.values())
        journal = earlier.carry_on(list(steps.values()), shares)
        plan = self._send(job, output, shares)
        for step in self._pack_shares(plan, feed, shares, done=set(steps)):
            journal.append(step)
            steps[step.share] = step
        for _, step in sorted(steps.items()):
            log.skipped += step.skipped
            for message in step.warnings:
                log.warn(message)
        runs = [steps[number].shards for number in range(shares)]
        stamps = [steps[number].mark.stamp for number in range(shares)]
        return Written(self._merge_tails(plan, job, output, runs), kept, feed.total, stamps)

    def _send(self, job: Job, output: PackOutput, shares: int) -> Any:
        """Put the plan in a task of its own, which unlike scattered data survives any worker."""
        options = replace(job.options, workers=0)  # A task has one of Dask's threads.
        placer = replace(output.placer, fence=output.publication.remote_fence())
        plan = ClusterJob(replace(job, options=options), placer, output.first_number, shares)
        try:
            return self._submit(bytes, cloudpickle.dumps(plan))
        except (TypeError, cloudpickle.pickle.PicklingError) as error:
            output.discard()
            raise UsageError(f"The input cannot be sent to the cluster: {error}.") from None

    def _pack_shares(self, plan: Any, feed: Feed, shares: int, done: set[int]) -> Iterator[Step]:
        self._progress.start("Packing", feed.total, feed.unit)
        self._progress.advance(sum(feed.share(number, shares).total for number in done))
        todo = (number for number in range(shares) if number not in done)
        futures = {self._submit(pack_share, plan, number): number for number in todo}
        for future in _dask.as_completed(futures, loop=self._client.loop):
            share = feed.share(futures[future], shares)
            yield self._result(future, f"packing {_describe(share)}")
            self._progress.advance(share.total)

    def _merge_tails(
        self, plan: Any, job: Job, output: PackOutput, runs: Sequence[Sequence[PackedShard]]
    ) -> list[PackedShard]:
        """Return the dataset's shards. Unshuffled, only tails that are neighbours can be merged."""
        least = FULL * job.options.shard_size
        tails = {run[-1].entry for run in runs if run and run[-1].entry.bytes < least}
        shards = [shard for run in runs for shard in run]
        if job.options.shuffle:
            shards.sort(key=lambda shard: shard.entry in tails)
        waiting: list[tuple[list[PackedShard], list[Any]]] = []
        tasks = 0
        for are_tails, neighbours in groupby(shards, lambda shard: shard.entry in tails):
            group, merges = list(neighbours), []
            if are_tails and len(group) > 1:
                entries = [output.placer.stored(shard.entry) for shard in group]
                with ThreadPool(_OPENING_THREADS) as pool:
                    opened = pool.map(
                        lambda each: (each, ShardReader.open(output.store, each)), entries
                    )
                    merges = plan_merges(list(opened), job.options.shard_size)
            futures = [
                self._submit(merge_tails, plan, *merge) for merge in enumerate(merges, tasks)
            ]
            waiting.append((group, futures))
            tasks += len(merges)
        self._progress.start("Merging short shards", tasks, "shards")
        return [shard for group, futures in waiting for shard in self._merged(group, futures)]

    def _merged(self, group: list[PackedShard], futures: Sequence[Any]) -> list[PackedShard]:
        if not futures:
            return group
        merged: list[PackedShard] = []
        for future in futures:
            merged += self._result(future, "merging shards")
            self._progress.advance(1)
        counted = [merged[0], *group]
        first = next((shard.first_renamed for shard in counted if shard.renamed), None)
        renamed = sum(shard.renamed for shard in counted)
        return [replace(merged[0], renamed=renamed, first_renamed=first), *merged[1:]]

    def _threads(self) -> int:
        if not self._client.nthreads():
            self._progress.note(f"Waiting for a worker to join {self._address}.")
        return sum(self._client.nthreads().values())

    def _submit(self, fn: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(fn, *arguments, pure=False)

    def _result(self, future: Any, doing: str) -> Any:
        try:
            return future.result()
        except _dask.KilledWorker:
            raise InputError(
                f"Workers kept dying while {doing}. If they ran out of memory, give them more. "
                "Run this again to carry on."
            ) from None
        except ImportError as error:
            raise InputError(
                f"A worker lacks a module: {error}. Install the same packages on every worker."
            ) from None
        except (CancelledError, OSError) as error:
            raise StorageError(
                f"The cluster at {self._address} was lost while {doing} ({error!r:.200}). "
                "Run this again to carry on."
            ) from None
        finally:
            future.release()  # Or Dask would run the task again if its worker died later.


def _describe(share: Feed) -> str:
    if isinstance(share, PositionalFeed):
        return f"{share.source.name(int(share.order[0]))} and the {share.total - 1:,} after it"
    return f"{format_size(share.total)} of the input"
