"""Sending to a bucket: one PUT for a small file, and parts that outlive the process for others."""

import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from shardkit.errors import warn
from shardkit.storage.conditions import Condition
from shardkit.storage.s3.failures import RefusedError
from shardkit.storage.s3.multipart import (
    HeldPart,
    OpenUpload,
    StaleUploadError,
    UploadGoneError,
    create_upload,
    open_uploads,
)
from shardkit.storage.s3.store import S3Store
from shardkit.threads import usable_cores
from shardkit.transfer.claims import (
    Claim,
    PlannedUpload,
    claim_by_parts,
    is_md5,
    plan_behind,
    plan_behind_stream,
)
from shardkit.transfer.content import Content, ContentPart, StartAgain
from shardkit.transfer.journal import Unfinished, UploadJournal
from shardkit.transfer.options import UploadOptions
from shardkit.transfer.parts import LEAST_PART_BYTES, PartPlan, plan_parts
from shardkit.transfer.rate_limit import MeteredUpload
from shardkit.transfer.readback import Fetcher
from shardkit.transfer.snapshot import Snapshot
from shardkit.transfer.source_file import SourceFile
from shardkit.transfer.target import Target
from shardkit.transfer.tasks import run_all

_MOST_RESENDS = 5


@dataclass(frozen=True, slots=True)
class Multipart:
    """An open upload of ours, and how far it is."""

    upload: OpenUpload
    plan: PartPlan
    held: Sequence[HeldPart] = ()
    noted: Unfinished | None = None
    """The journal's entry. With one, we know the digest that the upload was opened with."""

    def held_etags(self, number: int) -> list[str]:
        return [part.etag for part in self.held if part.number == number]

    def vouched_etag(self, number: int, stamp: str) -> str | None:
        """Return the ETag of a held part, if the journal saw it sent with this stamp."""
        sent, noted_stamp = self.noted.parts.get(number, ("", None)) if self.noted else ("", None)
        same = (etag for etag in self.held_etags(number) if etag.strip('"') == sent.strip('"'))
        return next(same, None) if noted_stamp in (stamp, "") else None


@dataclass(frozen=True, slots=True)
class _SentPart:
    number: int
    etag: str
    etag_is_md5: bool


class S3Target(Target):
    def __init__(
        self, store: S3Store, journal: UploadJournal, fetcher: Fetcher, options: UploadOptions
    ) -> None:
        self._store = store
        self._journal = journal
        self._fetcher = fetcher
        self._pool: Executor = fetcher.pool
        self._options = options
        # In turn rather than all at once, so that the first part leaves sooner.
        self._hashing = threading.Semaphore(usable_cores())
        # Not every store checks Content-MD5. Where ETags are MD5s, we can check in its place.
        self._etags_are_md5: bool | None = None
        self._part_etags_are_md5: bool | None = None  # On some stores only those of PUTs are.

    def check(self, files: Sequence[SourceFile]) -> None:
        for file in files:
            self._store.key_of(file.name)
            self._plan(file.name, file.most_stored_bytes)

    def write(self, content: Content, metered: MeteredUpload, condition: Condition) -> bool:
        plan = self._plan(content.name, content.most_bytes)
        try:
            if len(plan.numbers) <= 1:
                self._put(content, plan, metered, condition)
                return False
            condition.check()  # The open uploads that it may abort are the lease holder's.
            multipart = self._resume_or_create(content, plan, content.sha256)
            etag = self._send_parts(multipart, content, metered, condition)
        except StaleUploadError as error:
            raise StartAgain(str(error)) from None
        return not content.sha256 and self._has_version(content, etag)

    def discard(self, unfinished: Unfinished) -> None:
        self._abort(OpenUpload(self._store, unfinished.name, unfinished.id))

    def abort(self, file: SourceFile) -> int:
        if file.most_stored_bytes <= LEAST_PART_BYTES and not self._journal.unfinished(file.name):
            return 0
        snapshot = cache(partial(Snapshot, replace(file, sha256=None)))
        is_snapshot = isinstance(file.path, Path) and not file.compress
        md5 = (lambda span: snapshot().md5(span)) if is_snapshot else None
        wanted = PlannedUpload(self._plan(file.name, file.most_stored_bytes), md5)
        count = 0
        for upload, held, noted in self._open_uploads(file.name):
            if noted or self._options.overwrite or claim_by_parts(held, wanted) != Claim.FOREIGN:
                self._abort(upload)
                count += 1
            else:
                self._warn_of(upload)
        return count

    def _plan(self, name: str, size: int) -> PartPlan:
        return plan_parts(name, size, self._options.part_bytes_for(size))

    def _put(
        self, content: Content, plan: PartPlan, metered: MeteredUpload, condition: Condition
    ) -> None:
        [whole] = content.parts(plan.part_bytes)
        md5, size = whole.md5(), whole.span.size
        request = (content.name, metered.body(whole), size, md5, content.digest(), condition)
        etag = self._pool.submit(self._store.put, *request).result()
        whole.release()
        metered.accepted(size)
        if is_md5(etag, md5):
            self._etags_are_md5 = True
        elif self._etags_are_md5 is not False:
            self._check_by_reading(content, condition)
            self._etags_are_md5 = False

    def _resume_or_create(self, content: Content, plan: PartPlan, sha256: str | None) -> Multipart:
        md5 = content.md5 if isinstance(content, Snapshot) else None
        kept_plan = plan_behind if md5 else plan_behind_stream
        wanted, chosen, foreign = PlannedUpload(plan, md5), None, set()
        for upload, held, noted in self._open_uploads(content.name):
            if noted:
                # Some stores list a dead upload as an empty one, so that is never carried on.
                is_same = held and noted.identity == content.identity
                claim = Claim.RESUMABLE if is_same else Claim.STALE
            else:
                claim = claim_by_parts(held, wanted)
            if claim == Claim.FOREIGN:
                foreign.add(upload)
                self._warn_of(upload)
            elif claim == Claim.RESUMABLE and not chosen and (kept := kept_plan(held, plan)):
                chosen = Multipart(upload, kept, held, noted)
            else:
                self._abort(upload)
        if chosen:
            return chosen
        upload = self._create(content, sha256, foreign)
        return Multipart(upload, plan, noted=Unfinished(upload.id, upload.name, content.identity))

    def _create(self, content: Content, sha256: str | None, foreign: set[OpenUpload]) -> OpenUpload:
        upload, repeated = create_upload(self._store, content.name, sha256)
        self._journal.opened(upload.id, content.name, content.identity)
        if repeated:
            for twin in set(open_uploads(self._store, content.name)) - foreign - {upload}:
                with suppress(UploadGoneError):
                    if not twin.parts():
                        twin.abort()
        return upload

    def _open_uploads(
        self, name: str
    ) -> Iterator[tuple[OpenUpload, list[HeldPart], Unfinished | None]]:
        """Yield the journal's first, which the store may be unwilling to list."""
        noted = {entry.id: entry for entry in self._journal.unfinished(name)}
        uploads = [OpenUpload(self._store, name, upload_id) for upload_id in noted]
        for upload in dict.fromkeys([*uploads, *open_uploads(self._store, name)]):
            try:
                yield upload, upload.parts(), noted.get(upload.id)
            except UploadGoneError:
                self._journal.closed(upload.id)
            except RefusedError as error:
                if error.code != "AccessDenied":
                    raise
                if upload.id in noted:
                    yield upload, [], noted[upload.id]

    def _send_parts(
        self, multipart: Multipart, content: Content, metered: MeteredUpload, condition: Condition
    ) -> str:
        def send(multipart: Multipart, numbers: Collection[int]) -> dict[int, _SentPart]:
            def task(part: ContentPart) -> _SentPart | None:
                try:
                    is_wanted = part.number in numbers
                    return self._send_part(multipart, part, metered) if is_wanted else None
                finally:
                    part.release()

            parts = content.parts(multipart.plan.part_bytes)
            done = run_all(self._pool, task, parts, drain_on=(StartAgain, StaleUploadError))
            return {part.number: part for part in done if part}

        try:
            sent = send(multipart, multipart.plan.numbers)
            for _ in range(_MOST_RESENDS):
                garbled = {part.number for part in sent.values() if not part.etag_is_md5}
                if not (garbled and self._part_etags_are_md5):
                    break
                sent |= send(replace(multipart, held=()), garbled)
            else:
                raise StartAgain("the store keeps receiving other bytes than were sent")
        except UploadGoneError:
            self._journal.closed(multipart.upload.id)
            raise
        content.check_unchanged()
        etags = {number: part.etag for number, part in sent.items()}
        etag = self._complete(multipart, etags, condition)
        if not multipart.noted and content.sha256 and not self._has_digest(content):
            raise StartAgain("the open upload was begun for other content")
        if self._etags_are_md5 and self._part_etags_are_md5 is None:  # Opaque, or all garbled.
            self._check_by_reading(content, condition, etag)
            self._part_etags_are_md5 = False
        return etag

    def _send_part(
        self, multipart: Multipart, part: ContentPart, metered: MeteredUpload
    ) -> _SentPart:
        number, size = part.number, part.span.size
        with self._hashing:
            md5 = part.md5()
        held = multipart.held_etags(number)
        etag = next((e for e in held if is_md5(e, md5)), multipart.vouched_etag(number, md5.hex()))
        if etag:
            metered.show(size)
        elif held and not multipart.noted:
            self._abort(multipart.upload)  # The digest given at its start may be another's too.
            raise StartAgain("the open upload was begun for other content")
        else:
            etag = multipart.upload.send(number, metered.body(part), size, md5)
            self._journal.sent_part(multipart.upload.id, number, etag, md5.hex())
            metered.accepted(size)
        if is_md5(etag, md5):
            self._part_etags_are_md5 = True
        return _SentPart(number, etag, is_md5(etag, md5))

    def _complete(self, multipart: Multipart, etags: dict[int, str], condition: Condition) -> str:
        """Return the object's ETag, if the store has told it."""
        try:
            if etag := multipart.upload.complete(etags, condition):
                self._journal.closed(multipart.upload.id)
            return etag
        except UploadGoneError:  # Expired, or completed by a try whose reply was lost: HEAD tells.
            self._journal.closed(multipart.upload.id)
            return ""
        except StaleUploadError:
            if {part.etag for part in multipart.held} >= set(etags.values()):
                self._abort(multipart.upload)  # It lists parts that it will not join.
            raise

    def _check_by_reading(self, content: Content, condition: Condition, etag: str = "") -> None:
        name, sha256 = content.name, content.digest()
        if not self._fetcher.holds(name, content.size, sha256):
            # The next run would take it for sound.
            if self._has_digest(content) or self._has_version(content, etag):
                self._store.delete_if(name, replace(condition, absent=False, version=None))
            raise StartAgain("the store accepted it, and does not hold it")

    def _has_digest(self, content: Content) -> bool:
        found = self._store.stat(content.name)
        return found is not None and found.sha256 == content.digest()

    def _has_version(self, content: Content, etag: str) -> bool:
        found = self._store.stat(content.name) if etag else None
        return found is not None and (found.version or "").strip('"') == etag.strip('"')

    def _abort(self, upload: OpenUpload) -> None:
        upload.abort()
        self._journal.closed(upload.id)

    def _warn_of(self, upload: OpenUpload) -> None:
        warn(
            f"{self._store.url}/{upload.name} has an open upload that is not known to be ours, "
            "and is left alone. If it is yours, `--abort --overwrite` removes it."
        )
