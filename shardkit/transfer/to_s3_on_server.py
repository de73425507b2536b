"""Copying from bucket to bucket, by the server where it holds both."""

from dataclasses import replace
from functools import partial

from shardkit.errors import warn
from shardkit.storage.conditions import Condition
from shardkit.storage.s3.copying import copy_object, copy_source
from shardkit.storage.s3.failures import RefusedError
from shardkit.storage.s3.multipart import StaleUploadError
from shardkit.storage.s3.store import S3Store
from shardkit.storage.store import MissingObjectError
from shardkit.transfer.content import Content
from shardkit.transfer.fetched import FetchedContent
from shardkit.transfer.rate_limit import MeteredUpload
from shardkit.transfer.tasks import run_all
from shardkit.transfer.to_s3 import Multipart, S3Target


class ServerCopyTarget(S3Target):
    """Whatever the server fails to copy at the first try passes through this machine."""

    _is_refused = False

    def write(self, content: Content, metered: MeteredUpload, condition: Condition) -> bool:
        if isinstance(content, FetchedContent) and metered.tries == 1 and not self._is_refused:
            source = content.origin.store
            if isinstance(source, S3Store) and source.has_same_access(self._store):
                try:
                    return self._copy(source, content, metered, condition)
                except RefusedError as error:
                    self._note_refusal(error)
                except (MissingObjectError, StaleUploadError):
                    content.check_unchanged()
        return super().write(content, metered, condition)

    def _note_refusal(self, error: RefusedError) -> None:
        """Not every server copies, and not between all its buckets."""
        if not self._is_refused:
            self._is_refused = True
            warn(f"The server refuses to copy ({error.code}), so all passes through this machine.")

    def _copy(
        self, source: S3Store, content: FetchedContent, metered: MeteredUpload, condition: Condition
    ) -> bool:
        plan = self._plan(content.name, content.size)
        # Nobody has read these bytes, so the copy declares no digest that the original does not.
        sha256 = content.sha256 if content.found.sha256 else None
        # Few servers take a condition on a plain copy, and most do on the last step of this one.
        if len(plan.numbers) > 1 or condition.absent or condition.version:
            condition.check()
            # Without the journal, nothing says what an open upload was begun for.
            while not (multipart := self._resume_or_create(content, plan, sha256)).noted:
                self._abort(multipart.upload)
            copy_part = partial(self._copy_part, multipart, source, content, metered)
            numbers = multipart.plan.numbers
            etags = run_all(self._pool, copy_part, numbers, drain_on=(RefusedError,))
            content.check_unchanged()
            etag = self._complete(multipart, dict(zip(numbers, etags, strict=True)), condition)
        else:
            found = replace(content.found, sha256=sha256)
            etag = copy_object(source, found, self._store, content.name, condition)
            metered.accepted(content.size)
            content.check_unchanged()
        content.is_checked = True
        if self._options.recheck:
            self._check_by_reading(content, condition, etag)
            return True
        return not sha256 and self._has_version(content, etag)

    def _copy_part(
        self,
        multipart: Multipart,
        source: S3Store,
        content: FetchedContent,
        metered: MeteredUpload,
        number: int,
    ) -> str:
        span, stamp = multipart.plan.span(number), f"copy of {content.found.version}"
        etag = multipart.vouched_etag(number, stamp)
        if not etag:
            origin = copy_source(source, content.found.name)
            etag = multipart.upload.copy(number, origin, span.offset, span.size)
            self._journal.sent_part(multipart.upload.id, number, etag, stamp)
            metered.accepted(span.size)
        metered.show(span.size)
        return etag
