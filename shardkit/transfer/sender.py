"""Getting files into a store, each whole and checked, with no byte sent that is already there."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from shardkit.errors import StorageError
from shardkit.progress import SILENT, Progress
from shardkit.storage.conditions import UNCONDITIONAL, ConditionFailedError
from shardkit.storage.store import FileStore, ObjectInfo, ObjectStore, Store
from shardkit.threads import ThreadPool, usable_cores
from shardkit.transfer.inventory import SourceFile
from shardkit.transfer.journal import UploadJournal
from shardkit.transfer.options import UploadOptions
from shardkit.transfer.publish.fence import Fence
from shardkit.transfer.rate_limit import MeteredUpload, RateLimiter
from shardkit.transfer.readback import Fetcher
from shardkit.transfer.snapshot import FileChanged, Snapshot, StartAgain
from shardkit.transfer.target import Target
from shardkit.transfer.tasks import run_all
from shardkit.transfer.to_files import FileTarget
from shardkit.transfer.to_object_store import ObjectStoreTarget
from shardkit.units import GB, format_size

_MOST_TRIES = 5
_MOST_HASHED_AT_ONCE = 4
_MOST_SECONDS_TO_SETTLE = 3


@dataclass(frozen=True, slots=True)
class SentFile:
    size: int
    sent_bytes: int = 0
    skipped: bool = False
    replaced: bool = False


class Sender(AbstractContextManager["Sender"]):
    """Each file has a thread that sees it through, and all share one pool for their content."""

    def __init__(
        self,
        store: Store,
        files: Sequence[SourceFile],
        journal: UploadJournal,
        options: UploadOptions,
        progress: Progress = SILENT,
    ) -> None:
        self.store = store
        self.pool = ThreadPool(options.threads)
        self.dataset_pool = ThreadPool(options.threads)
        """For work that waits on `pool`."""
        self._content_pool = ThreadPool(options.threads)
        self._files = files
        self._journal = journal
        self._recheck = options.recheck
        self._progress = progress
        self._limiter = RateLimiter(options.bytes_per_second)
        self._hashing = threading.Semaphore(min(usable_cores(), _MOST_HASHED_AT_ONCE))
        self.fetcher = Fetcher(store, self._content_pool, options.threads // max(1, len(files)))
        self._target = _target(store, journal, self.fetcher, options)
        self._target.check(files)
        self._early: dict[Path, Future[Snapshot]] = {}

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        pools = (self.pool, self._content_pool, self.dataset_pool)
        for pool in pools:
            pool.shutdown()
        # A request left under way would race with the caller's next try. Ctrl-C cannot wait.
        if isinstance(error, Exception):
            deadline = time.monotonic() + _MOST_SECONDS_TO_SETTLE
            for pool in pools:
                pool.join_until(deadline)

    def send_all(
        self,
        files: Sequence[SourceFile],
        published: Collection[str] = (),
        fence: Fence | None = None,
    ) -> list[SentFile]:
        """Send the files. For the names in `published`, a manifest in the store gives a digest."""
        return run_all(self.pool, lambda f: self._send(f, f.name in published, fence), files)

    def skip_all(self, shards: Sequence[SourceFile]) -> list[SentFile]:
        """Count published shards as skipped if that is the fate of all, and else return none."""

        def is_there(shard: SourceFile) -> bool:
            found = self.store.stat(shard.name)
            return self._is_there(shard, found, partial(self.snapshot, shard), published=True)

        if self._recheck or not all(run_all(self.pool, is_there, shards)):
            return []
        self._progress.advance(sum(shard.size for shard in shards))
        return [SentFile(shard.size, skipped=True) for shard in shards]

    def abort_all(self, files: Sequence[SourceFile]) -> int:
        return sum(run_all(self.pool, self._target.abort, files)) + self.discard_unfinished()

    def hash_first_shard(self) -> None:
        """Use the time of the opening requests, so that the link fills sooner."""
        for file in self._files[:1]:
            if file.sha256 and file.size <= GB:
                self._early[file.path] = self._content_pool.submit(Snapshot, file)

    def snapshot(self, file: SourceFile) -> Snapshot:
        if early := self._early.pop(file.path, None):
            return early.result().named(file.name)
        with self._hashing:
            if file.size >= 4 * GB:
                self._progress.note(f"Hashing {file.name} ({format_size(file.size)}) first.")
            return Snapshot(file)

    def discard_unfinished(self) -> int:
        """Clear what was begun for files that have since shrunk, gone, or arrived otherwise."""
        return len(run_all(self.pool, self._target.discard, self._journal.unfinished()))

    def _send(self, file: SourceFile, published: bool, fence: Fence | None) -> SentFile:
        metered = MeteredUpload(file.size, self._limiter, self._progress)
        snapshot = cache(partial(self.snapshot, file))
        first = before = self.store.stat(file.name)
        for tries in range(_MOST_TRIES):
            try:
                if not tries and self._is_there(file, before, snapshot, published):
                    metered.show(file.size)
                    return SentFile(file.size, skipped=True)
                if tries and fence:
                    before = self.store.stat(file.name)
                self._write(snapshot(), metered, before, fence)
                metered.show(file.size)
                return SentFile(snapshot().size, metered.sent_bytes, replaced=first is not None)
            except FileChanged as error:
                problem = f"{error}. Wait until nothing writes to it"
                snapshot.cache_clear()
            except StartAgain as error:
                problem = f"{error}. Check the store, and any proxy in front of it"
        raise StorageError(
            f"{file.path} did not reach {self.store.url} in {_MOST_TRIES} tries: {problem}."
        )

    def _is_there(
        self,
        file: SourceFile,
        found: ObjectInfo | None,
        snapshot: Callable[[], Snapshot],
        published: bool,
    ) -> bool:
        if found is None or found.size != file.size:
            return False
        sha256 = file.sha256 or snapshot().sha256
        if found.sha256 not in (None, sha256):
            return False
        noted = self._journal.vouches_for(file.name, sha256, found.version)
        if (found.sha256 or published or noted) and not self._recheck:
            return True
        return self.fetcher.holds(file.name, found.size, sha256)

    def _write(
        self,
        snapshot: Snapshot,
        metered: MeteredUpload,
        before: ObjectInfo | None,
        fence: Fence | None,
    ) -> None:
        name, sha256 = snapshot.name, snapshot.sha256
        try:
            condition = fence.writing_over(before) if fence else UNCONDITIONAL
            certain = self._target.write(snapshot, metered, condition)
        except ConditionFailedError:  # Perhaps by a try of ours whose reply was lost.
            certain = False
            metered.accepted(max(0, snapshot.size - metered.sent_bytes))
        found = self.store.stat(name)
        if found is None or found.size != snapshot.size or found.sha256 not in (None, sha256):
            raise StartAgain("the store accepted it, and does not hold it")
        # The damaged object that is being repaired had the right digest too.
        digest_is_new = found.sha256 and not (before and before.sha256 == sha256)
        if not (certain or digest_is_new or self.fetcher.holds(name, found.size, sha256)):
            raise StartAgain("the store accepted it, and holds other bytes")
        if found.sha256 is None and found.version:
            self._journal.landed(name, sha256, found.version)


def send_shard(store: Store, shard: SourceFile, fence: Fence) -> None:
    """Get one finished local shard into a store, unless it is there. Any thread may call this."""
    journal = UploadJournal(store.url, shard.name)
    with Sender(store, [shard], journal, UploadOptions()) as sender:
        sender.send_all([shard], fence=fence)
        sender.discard_unfinished()
    journal.remove()


def _target(
    store: Store, journal: UploadJournal, fetcher: Fetcher, options: UploadOptions
) -> Target:
    if isinstance(store, ObjectStore):
        return ObjectStoreTarget(store)
    if isinstance(store, FileStore):
        return FileTarget(store, journal, fetcher)
    # Imported here, so that a copy to a disk loads no boto3.
    from shardkit.storage.s3.store import S3Store
    from shardkit.transfer.to_s3 import S3Target

    if isinstance(store, S3Store):
        return S3Target(store, journal, fetcher, options)
    raise TypeError(f"{type(store).__name__} cannot be uploaded to.")
