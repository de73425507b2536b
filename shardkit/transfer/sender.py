"""Getting files into a store, each whole and checked, with no byte sent that is already there."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from shardkit.errors import StorageError
from shardkit.progress import SILENT, Progress
from shardkit.storage.conditions import UNCONDITIONAL, ConditionFailedError
from shardkit.storage.store import FileStore, ObjectInfo, ObjectStore, Store
from shardkit.threads import ThreadPool, usable_cores
from shardkit.transfer.buffers import PartBuffers
from shardkit.transfer.content import Content, FileChanged, StartAgain
from shardkit.transfer.fetched import FetchedContent, Fetching
from shardkit.transfer.journal import UploadJournal
from shardkit.transfer.options import UploadOptions
from shardkit.transfer.publish.fence import Fence
from shardkit.transfer.rate_limit import MeteredUpload, RateLimiter
from shardkit.transfer.readback import Fetcher
from shardkit.transfer.snapshot import Snapshot
from shardkit.transfer.source_file import ObjectPath, SourceFile
from shardkit.transfer.target import Target
from shardkit.transfer.tasks import run_all
from shardkit.transfer.to_files import FileTarget
from shardkit.transfer.to_object_store import ObjectStoreTarget
from shardkit.units import GB, KiB, MiB, format_size

_MOST_TRIES = 5
_MOST_HASHED_AT_ONCE = 4
_MOST_SECONDS_TO_SETTLE = 3
_MOST_COMPRESSING_THREADS = 4
_UNCOMPRESSED_READ_BYTES = 2 * MiB
_LEAST_RANGE_BYTES = 64 * KiB


@dataclass(frozen=True, slots=True)
class SentFile:
    size: int
    sent_bytes: int = 0
    skipped: bool = False
    replaced: bool = False
    is_checked: bool = True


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
        self._fetch_pool = ThreadPool(options.threads)
        self._files = files
        self._options = options
        self._journal = journal
        self._progress = progress
        # The limit is for the link: what leaves this machine, or in a download what reaches it.
        is_download = not store.remote and any(isinstance(f.path, ObjectPath) for f in files)
        rate = options.bytes_per_second
        self._limiter = RateLimiter(None if is_download else rate, remote=store.remote)
        fetch_limiter = RateLimiter(rate if is_download else None)
        # A part that goes on to a remote store needs its buffer for longer.
        count = options.threads * 3 // 2 if store.remote else options.threads
        self._compressed_buffers = PartBuffers(count)
        buffers = PartBuffers(options.threads if options.compress else count)
        self._fetching = Fetching(
            self._fetch_pool, buffers, fetch_limiter, journal, options.recheck
        )
        self._hashing = threading.Semaphore(min(usable_cores(), _MOST_HASHED_AT_ONCE))
        self.fetcher = Fetcher(store, self._content_pool, options.threads // max(1, len(files)))
        self._target = _target(store, journal, self.fetcher, options)
        self._target.check(files)
        self._early: dict[Path | ObjectPath, Future[Snapshot]] = {}

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        pools = (self.pool, self._content_pool, self._fetch_pool, self.dataset_pool)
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
            return self._is_there(shard, found, partial(self.content, shard), published=True)

        if self._options.recheck or not all(run_all(self.pool, is_there, shards)):
            return []
        self._progress.advance(sum(shard.size for shard in shards))
        return [SentFile(shard.size, skipped=True) for shard in shards]

    def abort_all(self, files: Sequence[SourceFile]) -> int:
        return sum(run_all(self.pool, self._target.abort, files)) + self.discard_unfinished()

    def hash_first_shard(self) -> None:
        """Use the time of the opening requests, so that the link fills sooner."""
        for file in self._files[:1]:
            if file.sha256 and file.size <= GB and isinstance(file.path, Path):
                self._early[file.path] = self._content_pool.submit(Snapshot, file)

    def content(self, file: SourceFile) -> Content:
        if file.compress:
            return self._compressed(file)
        if isinstance(file.path, ObjectPath):
            return FetchedContent(file, self._fetching, self._part_bytes(file))
        if early := self._early.pop(file.path, None):
            return early.result().named(file.name)
        with self._hashing:
            if file.size >= 4 * GB:
                self._progress.note(f"Hashing {file.name} ({format_size(file.size)}) first.")
            return Snapshot(file)

    def discard_unfinished(self) -> int:
        """Clear what was begun for files that have since shrunk, gone, or arrived otherwise."""
        return len(run_all(self.pool, self._target.discard, self._journal.unfinished()))

    def _compressed(self, file: SourceFile) -> Content:
        from shardkit.transfer.compressed import CompressedContent  # Few uploads need zstd.

        is_local, part_bytes = isinstance(file.path, Path), self._part_bytes(file)
        read_bytes = _UNCOMPRESSED_READ_BYTES if is_local else part_bytes
        original = FetchedContent(file, self._fetching, read_bytes)
        share = self._options.threads // len(self._files)
        threads = max(1, min(share, usable_cores(), _MOST_COMPRESSING_THREADS))
        return CompressedContent(original, self._compressed_buffers, part_bytes, threads)

    def _part_bytes(self, file: SourceFile) -> int:
        """Return the size of a range where the target has no say in it."""
        size = self._options.part_bytes_for(file.most_stored_bytes)
        # A range comes at the link's full speed, so under a limit it holds a second's worth.
        return min(size, max(_LEAST_RANGE_BYTES, self._options.bytes_per_second or size))

    def _send(self, file: SourceFile, published: bool, fence: Fence | None) -> SentFile:
        metered = MeteredUpload(file.size, self._limiter, self._progress)
        first = before = self.store.stat(file.name)
        with ExitStack() as stack:
            content = cache(lambda: stack.enter_context(closing(self.content(file))))
            for _ in range(_MOST_TRIES):
                try:
                    if not metered.tries and self._is_there(file, first, content, published):
                        metered.show_all()
                        return SentFile(first.size if first else 0, skipped=True)
                    if metered.tries and fence:
                        before = self.store.stat(file.name)
                    self._write(content(), metered, before, fence)
                    metered.show_all()
                    size, is_checked = content().size, content().is_checked
                    return SentFile(
                        size, metered.sent_bytes, replaced=bool(first), is_checked=is_checked
                    )
                except FileChanged as error:
                    problem = f"{error}. Wait until nothing writes to it"
                    content.cache_clear()
                    stack.close()
                except StartAgain as error:
                    problem = f"{error}. Check the store, and any proxy in front of it"
        raise StorageError(
            f"{file.path} did not reach {self.store.url} in {_MOST_TRIES} tries: {problem}."
        )

    def _is_there(
        self,
        file: SourceFile,
        found: ObjectInfo | None,
        content: Callable[[], Content],
        published: bool,
    ) -> bool:
        if found is None or (found.size != file.size and not file.compress):
            return False
        recheck, sha256 = self._options.recheck, file.sha256 or content().sha256
        if sha256 and found.sha256 not in (None, sha256):
            return False
        noted = self._journal.vouches_for(file.name, sha256 or content().identity, found.version)
        if ((sha256 and found.sha256) or published or noted) and not recheck:
            return True
        if sha256:
            return self.fetcher.holds(file.name, found.size, sha256)
        return content().is_stored_as(found, self.fetcher, recheck)

    def _write(
        self,
        content: Content,
        metered: MeteredUpload,
        before: ObjectInfo | None,
        fence: Fence | None,
    ) -> None:
        metered.begin_try(content)
        try:
            condition = fence.writing_over(before) if fence else UNCONDITIONAL
            certain = self._target.write(content, metered, condition)
        except ConditionFailedError:  # Perhaps by a try of ours whose reply was lost.
            certain = False
            metered.accepted(max(0, content.size - metered.sent_bytes))
        name, found = content.name, self.store.stat(content.name)
        is_whole = found and found.size == content.size
        if not (found and is_whole) or (found.sha256 and found.sha256 != content.digest()):
            raise StartAgain("the store accepted it, and does not hold it")
        # The damaged object that is being repaired had the right digest too.
        digest_is_new = found.sha256 and not (before and before.sha256 == found.sha256)
        if not (certain or digest_is_new or self.fetcher.holds(name, found.size, content.digest())):
            raise StartAgain("the store accepted it, and holds other bytes")
        if not (found.sha256 and content.sha256) and found.version:
            self._journal.landed(name, content.identity, found.version)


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
    from shardkit.transfer.to_s3_on_server import ServerCopyTarget

    if isinstance(store, S3Store):
        return ServerCopyTarget(store, journal, fetcher, options)
    raise TypeError(f"{type(store).__name__} cannot be uploaded to.")
