"""A prefix in a bucket."""

import base64
import hashlib
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, TypeVar

from botocore.exceptions import NoCredentialsError

from shardkit.errors import InputError
from shardkit.storage.conditions import UNCONDITIONAL, Condition, Versioned
from shardkit.storage.per_process import PerProcess
from shardkit.storage.ranges import Reply, fill, first_bytes, md5_in_etag, range_header
from shardkit.storage.retry import RetryConfig, RetryPolicy, TransientError, transient_status
from shardkit.storage.s3.client import S3Client
from shardkit.storage.s3.conditional import send_if
from shardkit.storage.s3.failures import FAILURES, RENEWABLE_CODES, RefusedError, translate_error
from shardkit.storage.s3.settings import S3Settings, split_url
from shardkit.storage.store import DIGEST_KEY, MissingObjectError, ObjectInfo, Store

Result = TypeVar("Result")
Request = Callable[[Any, dict[str, str]], Result]
"""Takes the boto3 client, and the `Bucket` and `Key` to pass it."""

_ARCHIVE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")
_MOST_KEY_BYTES = 1024
_MOST_PRESIGNED_REFUSALS = 3
_MOST_REFUSAL_BYTES = 2**16


class S3Store(Store):
    conditional_writes = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.bucket, self.prefix = split_url(url)
        self.url = f"s3://{self.bucket}/{self.prefix}".rstrip("/")
        self._policy = RetryPolicy(RetryConfig.from_options(options))
        settings = self._settings = S3Settings.from_options(options)
        self._connect = partial(S3Client, settings, self._policy.config.timeout)
        self._client = PerProcess(self._connect)
        self._presigned_refusals = 0
        self._has_had_access = False
        self._archives = settings.write_parameters.get("StorageClass") in _ARCHIVE_CLASSES

    @property
    def retries(self) -> int:
        return self._policy.retries

    def stat(self, name: str) -> ObjectInfo | None:
        def request(api: Any, where: dict[str, str]) -> ObjectInfo:
            reply = api.head_object(**where)
            metadata = {key.lower(): value for key, value in reply.get("Metadata", {}).items()}
            size = reply.get("ContentLength", 0)
            md5 = md5_in_etag(reply["ResponseMetadata"]["HTTPHeaders"])
            return ObjectInfo(name, size, metadata.get(DIGEST_KEY), reply.get("ETag"), md5)

        with suppress(MissingObjectError):
            try:
                return self.call(name, request)
            except RefusedError:
                # A HEAD's refusal gives no reason. A GET's does, and renews expired credentials.
                self.read(name, 1)
                return self.call(name, request)
        return None

    def list(self) -> Iterator[ObjectInfo]:
        def request(api: Any, _: object) -> Any:
            return api.list_objects_v2(Bucket=self.bucket, Prefix=self.prefix, **continuation)

        continuation: dict[str, str] = {}
        while True:
            page = self.call("", request)
            for entry in page.get("Contents", []):
                if not entry["Key"].endswith("/"):  # A console's marker for an empty folder.
                    name = entry["Key"].removeprefix(self.prefix)
                    yield ObjectInfo(name, entry["Size"], version=entry.get("ETag"))
            if not page.get("IsTruncated"):
                return
            continuation["ContinuationToken"] = page["NextContinuationToken"]

    def is_folder(self, name: str) -> bool:
        def request(api: Any, where: dict[str, str]) -> bool:
            prefix = where["Key"] + "/" if name else self.prefix
            page = api.list_objects_v2(Bucket=self.bucket, Prefix=prefix, MaxKeys=1)
            return bool(page.get("Contents"))

        try:
            return self.call(name, request)
        except RefusedError as error:
            if error.code == "AccessDenied":  # Listing is a permission of its own.
                return False
            raise

    def first_part_bytes(self, name: str) -> int | None:
        with suppress(RefusedError, MissingObjectError):
            reply = self.call(name, lambda api, where: api.head_object(**where, PartNumber=1))
            return int(reply.get("ContentLength", 0))
        return None

    def has_same_access(self, other: "S3Store") -> bool:
        """Whether both reach the same server with the same credentials."""
        if self._settings == other._settings:  # Each has its own keys if they assume a role.
            return True
        with suppress(*FAILURES):
            ours, theirs = self._client.get(), other._client.get()
            return ours.endpoint == theirs.endpoint and ours.credentials() == theirs.credentials()
        return False

    def read_into(self, name: str, offset: int, buffer: memoryview) -> int:
        take = partial(fill, offset=offset, buffer=buffer)
        return self._get(name, offset, len(buffer), take, presigned=True) or 0

    def read(self, name: str, limit: int) -> bytes:
        return self._get(name, 0, limit, partial(first_bytes, limit=limit), presigned=False) or b""

    def read_versioned(self, name: str, limit: int) -> Versioned:
        def take(reply: Reply) -> Versioned:
            return Versioned(first_bytes(reply, limit), reply.headers.get("etag"), _age(reply))

        return self._get(name, 0, limit, take, presigned=False) or Versioned(b"")

    def write(self, name: str, data: bytes) -> None:
        self.write_if(name, data, UNCONDITIONAL)

    def write_if(self, name: str, data: bytes, condition: Condition) -> str:
        md5, sha256 = hashlib.md5(data, usedforsecurity=False), hashlib.sha256(data)
        body = partial(io.BytesIO, data)
        # Manifests and locks are read back at once, which an archived object cannot be.
        readable = {"StorageClass": "STANDARD"} if self._archives else {}
        size = len(data)
        return self.put(name, body, size, md5.digest(), sha256.hexdigest(), condition, **readable)

    def put(
        self,
        name: str,
        body: Callable[[], object],
        size: int,
        md5: bytes,
        sha256: str,
        condition: Condition = UNCONDITIONAL,
        **parameters: str,
    ) -> str:
        """Write an object in one request, and return its ETag. Each try opens `body` anew."""

        def request(api: Any, where: dict[str, str]) -> str:
            def send(conditions: Mapping[str, str]) -> Any:
                content = {**described_body(body(), size, md5), **conditions, **parameters}
                return api.put_object(**where, **content, Metadata={DIGEST_KEY: sha256})

            return str(send_if(condition, f"{self.url}/{name}", send).get("ETag", ""))

        return self.call(name, request)

    def delete(self, name: str) -> None:
        self.delete_if(name, UNCONDITIONAL)

    def delete_if(self, name: str, condition: Condition) -> None:
        def request(api: Any, where: dict[str, str]) -> None:
            send_if(
                condition, f"{self.url}/{name}", lambda more: api.delete_object(**where, **more)
            )

        with suppress(MissingObjectError):
            self.call(name, request)

    def key_of(self, name: str) -> str:
        key = self.prefix + name
        with suppress(UnicodeEncodeError):
            if len(key.encode()) <= _MOST_KEY_BYTES:
                return key
        raise InputError(
            f"{key!r} cannot be a name in S3, which takes up to {_MOST_KEY_BYTES:,} bytes of "
            "UTF-8. Rename it."
        )

    def call(self, name: str, request: Request[Result]) -> Result:
        """Run a request about `name` under the retry policy."""
        what = f"{self.url}/{name}"
        where = {"Bucket": self.bucket, "Key": self.key_of(name)}

        def attempt() -> Result:
            client = None
            try:
                client = self._client.get()
                result = request(client.api, where)
                self._has_had_access = True
                return result
            except FAILURES as error:
                if isinstance(error, NoCredentialsError) and self._has_had_access:
                    self._client.discard()  # A client looks for credentials only once.
                    raise TransientError("the credentials could not be fetched") from None
                failure = translate_error(error, what, client.endpoint if client else "the store")
            expired = isinstance(failure, RefusedError) and failure.code in RENEWABLE_CODES
            if expired and client and self._renew_credentials(client):
                raise TransientError("the credentials expired")
            raise failure

        return self._policy.run(what, attempt)

    def _renew_credentials(self, stale: S3Client) -> bool:
        """Look for credentials again: a login or a sidecar may have written new ones."""
        with suppress(*FAILURES):
            fresh = self._connect()
            if fresh.credentials() != stale.credentials():
                self._client.replace(fresh)
                return True
        return False

    def _get(
        self,
        name: str,
        offset: int,
        size: int,
        take: Callable[[Reply], Result],
        *,
        presigned: bool,
    ) -> Result | None:
        """Return None where the range holds no byte."""
        span = range_header(offset, size)

        def request(api: Any, where: dict[str, str]) -> Result:
            tried = presigned and self._presigned_refusals < _MOST_PRESIGNED_REFUSALS
            reply = self._get_presigned(where["Key"], span) if tried else None
            if reply is None:
                answer = api.get_object(**where, Range=span)
                head = answer["ResponseMetadata"]
                reply = Reply(head["HTTPStatusCode"], head["HTTPHeaders"], answer["Body"])
                self._presigned_refusals += tried  # Some buckets take only signed headers.
            return take(reply)

        try:
            return self.call(name, request) if size else None
        except RefusedError as error:
            if error.status == 416:  # The range starts after the last byte.
                return None
            raise

    def _get_presigned(self, key: str, span: str) -> Reply | None:
        """Return None for a refusal, which boto3 is better at following up or explaining."""
        client = self._client.get()
        reply = client.presigned.get(self.bucket, key, span)
        if reply.status in (200, 206):
            self._presigned_refusals = 0
            return reply
        with closing(reply.body), suppress(*FAILURES):
            reply.body.read(_MOST_REFUSAL_BYTES)  # Reading to the end keeps the connection.
        problem = f"{client.endpoint} answered {reply.status}"
        if transient := transient_status(reply.status, reply.headers.get("retry-after"), problem):
            raise transient
        client.presigned.forget_signatures()
        return None


def _age(reply: Reply) -> float:
    try:
        now, written = (
            parsedate_to_datetime(reply.headers.get(key, "")) for key in ("date", "last-modified")
        )
    except ValueError:
        return 0
    return max(0, (now - written).total_seconds() - 1)  # Both are cut to whole seconds.


def described_body(body: object, size: int, md5: bytes) -> dict[str, Any]:
    return {"Body": body, "ContentLength": size, "ContentMD5": base64.b64encode(md5).decode()}
