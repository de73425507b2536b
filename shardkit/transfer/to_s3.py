"""Sending to a bucket: one PUT for a small file, and parts that outlive the process for others."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from shardkit.errors import warn
from shardkit.format.span import Span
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
from shardkit.transfer.claims import Claim, PlannedUpload, claim_by_parts, is_md5, plan_behind
from shardkit.transfer.inventory import SourceFile
from shardkit.transfer.journal import Unfinished, UploadJournal
from shardkit.transfer.options import UploadOptions
from shardkit.transfer.parts import LEAST_PART_BYTES, PartPlan, plan_parts
from shardkit.transfer.rate_limit import MeteredUpload
from shardkit.transfer.readback import Fetcher
from shardkit.transfer.snapshot import Snapshot, StartAgain
from shardkit.transfer.target import Target
from shardkit.transfer.tasks import run_all

_MOST_RESENDS = 5


@dataclass(frozen=True, slots=True)
class _Multipart:
    """An open upload of ours, and how far it is."""

    upload: OpenUpload
    plan: PartPlan
    held: Sequence[HeldPart] = ()
    noted: Unfinished | None = None
    """The journal's entry. With one, we know the digest that the upload was opened with."""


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
            self._plan(file.name, file.size)

    def write(self, snapshot: Snapshot, metered: MeteredUpload, condition: Condition) -> bool:
        plan = self._plan(snapshot.name, snapshot.size)
        try:
            if len(plan.numbers) > 1:
                condition.check()  # The open uploads that it may abort are the lease holder's.
                multipart = self._resume_or_create(snapshot, plan)
                self._send_parts(multipart, snapshot, metered, condition)
            else:
                self._put(snapshot, metered, condition)
        except StaleUploadError as error:
            raise StartAgain(str(error)) from None
        return False

    def discard(self, unfinished: Unfinished) -> None:
        self._abort(OpenUpload(self._store, unfinished.name, unfinished.id))

    def abort(self, file: SourceFile) -> int:
        if file.size <= LEAST_PART_BYTES and not self._journal.unfinished(file.name):
            return 0
        snapshot = cache(partial(Snapshot, replace(file, sha256=None)))
        wanted = PlannedUpload(self._plan(file.name, file.size), lambda span: snapshot().md5(span))
        count = 0
        for upload, held, noted in self._open_uploads(file.name):
            if noted or self._options.overwrite or claim_by_parts(held, wanted) != Claim.FOREIGN:
                self._abort(upload)
                count += 1
            else:
                self._warn_of(upload)
        return count

    def _plan(self, name: str, size: int) -> PartPlan:
        return plan_parts(name, size, self._options.part_bytes)

    def _put(self, snapshot: Snapshot, metered: MeteredUpload, condition: Condition) -> None:
        name, size, whole = snapshot.name, snapshot.size, Span(0, snapshot.size)
        md5 = snapshot.md5(whole)
        request = (name, metered.body(snapshot, whole), size, md5, snapshot.sha256, condition)
        etag = self._pool.submit(self._store.put, *request).result()
        metered.accepted(size)
        if is_md5(etag, md5):
            self._etags_are_md5 = True
        elif self._etags_are_md5 is not False:
            self._check_by_reading(snapshot, condition)
            self._etags_are_md5 = False

    def _resume_or_create(self, snapshot: Snapshot, plan: PartPlan) -> _Multipart:
        wanted, chosen, foreign = PlannedUpload(plan, snapshot.md5), None, set()
        for upload, held, noted in self._open_uploads(snapshot.name):
            if noted:
                # Some stores list a dead upload as an empty one, so that is never carried on.
                claim = Claim.RESUMABLE if held and noted.sha256 == snapshot.sha256 else Claim.STALE
            else:
                claim = claim_by_parts(held, wanted)
            if claim == Claim.FOREIGN:
                foreign.add(upload)
                self._warn_of(upload)
            elif claim == Claim.RESUMABLE and not chosen and (kept := plan_behind(held, plan)):
                chosen = _Multipart(upload, kept, held, noted)
            else:
                self._abort(upload)
        return chosen or self._create(snapshot, plan, foreign)

    def _create(self, snapshot: Snapshot, plan: PartPlan, foreign: set[OpenUpload]) -> _Multipart:
        upload, repeated = create_upload(self._store, snapshot.name, snapshot.sha256)
        self._journal.opened(upload.id, snapshot.name, snapshot.sha256)
        if repeated:
            for twin in set(open_uploads(self._store, snapshot.name)) - foreign - {upload}:
                with suppress(UploadGoneError):
                    if not twin.parts():
                        twin.abort()
        return _Multipart(upload, plan, noted=Unfinished(upload.id, upload.name, snapshot.sha256))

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
        self,
        multipart: _Multipart,
        snapshot: Snapshot,
        metered: MeteredUpload,
        condition: Condition,
    ) -> None:
        def send(multipart: _Multipart, numbers: Sequence[int]) -> dict[int, _SentPart]:
            task = partial(self._send_part, multipart, snapshot, metered)
            done = run_all(self._pool, task, numbers, drain_on=(StartAgain, StaleUploadError))
            return {part.number: part for part in done}

        try:
            sent = send(multipart, multipart.plan.numbers)
            for _ in range(_MOST_RESENDS):
                garbled = [r.number for r in sent.values() if not r.etag_is_md5]
                if not (garbled and self._part_etags_are_md5):
                    break
                sent |= send(replace(multipart, held=()), garbled)
            else:
                raise StartAgain("the store keeps receiving other bytes than were sent")
        except UploadGoneError:
            self._journal.closed(multipart.upload.id)
            raise
        snapshot.check_unchanged()
        etags = {number: part.etag for number, part in sent.items()}
        self._complete(multipart, etags, condition)
        if not multipart.noted and not self._has_digest(snapshot):
            raise StartAgain("the open upload was begun for other content")
        if self._etags_are_md5 and self._part_etags_are_md5 is None:  # Opaque, or all garbled.
            self._check_by_reading(snapshot, condition)
            self._part_etags_are_md5 = False

    def _send_part(
        self, multipart: _Multipart, snapshot: Snapshot, metered: MeteredUpload, number: int
    ) -> _SentPart:
        span = multipart.plan.span(number)
        with self._hashing:
            md5 = snapshot.md5(span)
        noted = multipart.noted.etags.get(number) if multipart.noted else None
        held = [part.etag for part in multipart.held if part.number == number]
        etag = next((e for e in held if is_md5(e, md5) or _same_etag(e, noted)), None)
        if etag:
            metered.show(span.size)
        else:
            etag = multipart.upload.send(number, metered.body(snapshot, span), span.size, md5)
            self._journal.sent_part(multipart.upload.id, number, etag)
            metered.accepted(span.size)
        if is_md5(etag, md5):
            self._part_etags_are_md5 = True
        return _SentPart(number, etag, is_md5(etag, md5))

    def _complete(self, multipart: _Multipart, etags: dict[int, str], condition: Condition) -> None:
        try:
            if multipart.upload.complete(etags, condition):
                self._journal.closed(multipart.upload.id)
        except UploadGoneError:  # Expired, or completed by a try whose reply was lost: HEAD tells.
            self._journal.closed(multipart.upload.id)
        except StaleUploadError:
            if {part.etag for part in multipart.held} >= set(etags.values()):
                self._abort(multipart.upload)  # It lists parts that it will not join.
            raise

    def _check_by_reading(self, snapshot: Snapshot, condition: Condition) -> None:
        name = snapshot.name
        if not self._fetcher.holds(name, snapshot.size, snapshot.sha256):
            if self._has_digest(snapshot):  # The next run would take it for sound.
                self._store.delete_if(name, replace(condition, absent=False, version=None))
            raise StartAgain("the store accepted it, and does not hold it")

    def _has_digest(self, snapshot: Snapshot) -> bool:
        found = self._store.stat(snapshot.name)
        return found is not None and found.sha256 == snapshot.sha256

    def _abort(self, upload: OpenUpload) -> None:
        upload.abort()
        self._journal.closed(upload.id)

    def _warn_of(self, upload: OpenUpload) -> None:
        warn(
            f"{self._store.url}/{upload.name} has an open upload that is not known to be ours, "
            "and is left alone. If it is yours, `--abort --overwrite` removes it."
        )


def _same_etag(listed: str, noted: str | None) -> bool:
    return noted is not None and listed.strip('"') == noted.strip('"')
