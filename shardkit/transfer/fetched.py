"""One version of a file in another store, fetched in ranges and checked when the last is in."""

import hashlib
import re
import secrets
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

from xxhash import xxh3_64_intdigest

from shardkit.errors import CorruptDataError, InputError
from shardkit.format.span import Span
from shardkit.storage.store import MissingObjectError, ObjectInfo, ObjectStore, ReadInto
from shardkit.transfer.buffers import BufferLoan, PartBuffers
from shardkit.transfer.content import FileChanged, StartAgain
from shardkit.transfer.journal import UploadJournal
from shardkit.transfer.parts import PartPlan
from shardkit.transfer.rate_limit import RateLimiter
from shardkit.transfer.readback import Fetcher, Readback
from shardkit.transfer.source_file import ObjectPath, SourceFile, damaged_shard
from shardkit.transfer.stored_md5 import StoredMd5
from shardkit.transfer.streamed import StreamedContent

_MOST_READS = 10
_SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class Fetching:
    """What the files of one transfer share."""

    pool: Executor
    buffers: PartBuffers
    limiter: RateLimiter
    journal: UploadJournal
    recheck: bool


class FetchedContent(StreamedContent):
    """A wrong digest is first blamed on the link: each range is then read until two reads agree."""

    def __init__(self, file: SourceFile, fetching: Fetching, part_bytes: int) -> None:
        self._file, self._fetching = file, fetching
        self.origin = ObjectPath.of(file.path)
        self.name, self.is_shard = file.name, file.sha256 is not None
        self.size = self.most_bytes = file.size if self.is_shard else self.found.size
        self.sha256 = file.sha256 or _declared_digest(self.found)
        self.identity = self.sha256 or _identity(file, self.found)
        self._md5 = None if self.sha256 else StoredMd5.of(self.origin.store, self.found)
        self._has_digest = bool(self.sha256 or self._md5)
        self._reads_twice = fetching.recheck and self.origin.store.remote and not self._has_digest
        self.is_checked = self._has_digest or self._reads_twice or not self.origin.store.remote
        self._has_resumed = False
        self._seen: defaultdict[Span, list[int]] = defaultdict(list)
        super().__init__(fetching.buffers, part_bytes)

    @cached_property
    def found(self) -> ObjectInfo:
        """What the store says of the file. A shard is fetched without asking."""
        return _look_up(self._file)

    def good_bytes(self, kept: Readback) -> int:
        """Keep whatever the digest will check at the end, or else what the journal vouches for."""
        self._forget()
        if self._reads_twice or self._has_resumed:  # What was kept may be why the last try failed.
            return 0
        good, self._has_resumed = 0, True
        for span, chunk in zip(self._spans(), kept.chunks(self._part_bytes), strict=False):
            checksum = xxh3_64_intdigest(chunk)
            noted = self._fetching.journal.has_fetched(self.identity, span.offset, checksum)
            if len(chunk) < span.size or not (self._has_digest or noted):
                break
            self._hash(chunk)
            self._seen[span].append(checksum)
            good = span.end
        return good

    def is_stored_as(self, found: ObjectInfo, fetcher: Fetcher, recheck: bool) -> bool:
        if found.md5 and found.md5 == self.found.md5 and not recheck:
            return True
        if self._md5 and not fetcher.store.remote:
            for chunk in Readback(fetcher, found.name, found.size).chunks():
                self._md5.update(chunk)
            matches = self._md5.matches()
            self._forget()
            if matches:
                return True
        return super().is_stored_as(found, fetcher, recheck)

    def check_unchanged(self) -> None:
        if not (self._is_read_through and self.origin.store.remote):  # Or it has been asked.
            self._check_version()

    def _produce(self, loan: BufferLoan, skipped: int) -> Iterator[memoryview]:
        store, name, spans = self.origin.store, self.origin.name, self._spans()[skipped:]
        with self._noticing_absence():
            in_order = store.in_order_reader(name) if len(spans) > 1 else None
        if in_order:
            yield from (self._fetch(in_order, span, loan.take(span.size)) for span in spans)
            return
        fetch = partial(self._fetch, partial(store.read_into, name))
        pending: deque[Future[memoryview]] = deque()
        try:
            for span in spans:
                while (buffer := (loan.try_take if pending else loan.take)(span.size)) is None:
                    yield pending.popleft().result()
                pending.append(self._fetching.pool.submit(fetch, span, buffer))
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def _spans(self) -> list[Span]:
        return PartPlan(self.size, self._part_bytes).spans()

    @contextmanager
    def _noticing_absence(self) -> Iterator[None]:
        try:
            yield
        except MissingObjectError:
            self._check_version()
            raise FileChanged from None

    def _fetch(self, read_into: ReadInto, span: Span, buffer: memoryview) -> memoryview:
        for _ in range(_MOST_READS):
            self._fetching.limiter.wait_for(span.size)
            with self._noticing_absence():
                if read_into(span.offset, buffer) < span.size:
                    raise MissingObjectError("its end is missing")
            if not self.origin.store.remote:
                return buffer
            seen, checksum = self._seen[span], xxh3_64_intdigest(buffer)
            is_settled = checksum in seen or not (seen or self._reads_twice)
            seen.append(checksum)
            if is_settled:
                if not self._has_digest and span.size < self.size:
                    self._fetching.journal.fetched(self.identity, span.offset, checksum)
                return buffer
        raise StartAgain("no two readings of it agree")

    def _check_whole(self) -> None:
        if self.sha256 == self._sha256.hexdigest() or (self._md5 and self._md5.matches()):
            return
        self._check_version()
        if not self._has_digest:
            return
        if not self._reads_twice:
            self._reads_twice = True
            self._forget()
            raise StartAgain("it arrived with other bytes than its digest says")
        if self.sha256 or isinstance(self.origin.store, ObjectStore):
            raise _damaged(self._file)
        self.is_checked = False  # On some servers an ETag only looks like an MD5.

    def _check_version(self) -> None:
        now = _look_up(self._file)
        if (now.size, now.version) != (self.size, self.found.version):
            raise FileChanged

    def _hash(self, part: memoryview) -> None:
        super()._hash(part)
        if self._md5:
            self._md5.update(part)

    def _forget(self) -> None:
        super()._forget()
        if self._md5:
            self._md5.reset()


def _look_up(file: SourceFile) -> ObjectInfo:
    """Return what the store says of a file, unless that contradicts its manifest."""
    found = file.stat()
    if not file.sha256:
        if found is None:
            raise InputError(f"{file.path} does not exist.")
        return found
    file.check_listed_size(found)
    if found is None or _declared_digest(found) not in (None, file.sha256):
        raise damaged_shard(file, "it was uploaded with another SHA-256 than the manifest's")
    return found


def _identity(file: SourceFile, found: ObjectInfo) -> str:
    state = (str(file.path), found.size, found.version or secrets.token_hex())
    return hashlib.sha256(ascii(state).encode()).hexdigest()


def _declared_digest(found: ObjectInfo) -> str | None:
    """Other programs keep other things under the same key."""
    return found.sha256 if found.sha256 and _SHA256.fullmatch(found.sha256) else None


def _damaged(file: SourceFile) -> CorruptDataError:
    if file.sha256:
        return damaged_shard(file, "its SHA-256 is not the one in the manifest")
    return CorruptDataError(
        f"{file.path} is damaged: its digest is not the one that it was uploaded with. Upload it "
        "again with --recheck."
    )
