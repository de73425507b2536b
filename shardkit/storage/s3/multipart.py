"""The requests of a multipart upload."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from shardkit.errors import StorageError
from shardkit.storage.conditions import UNCONDITIONAL, Condition
from shardkit.storage.s3.conditional import send_if
from shardkit.storage.s3.failures import STALE_UPLOAD_CODES, RefusedError
from shardkit.storage.s3.store import S3Store, described_body
from shardkit.storage.store import DIGEST_KEY, MissingObjectError


class StaleUploadError(StorageError):
    """The store does not hold what it said it took."""


class UploadGoneError(StaleUploadError):
    """The upload has expired, was aborted, or is complete."""


@dataclass(frozen=True, slots=True)
class HeldPart:
    number: int
    size: int
    etag: str


@dataclass(frozen=True, slots=True)
class OpenUpload:
    store: S3Store
    name: str
    id: str

    def parts(self) -> list[HeldPart]:
        """List the parts. Some stores list each version of one that was sent twice."""
        held: list[HeldPart] = []
        after: dict[str, int] = {}
        while True:
            page = self._call("list_parts", lambda: after)
            held += (HeldPart(p["PartNumber"], p["Size"], p["ETag"]) for p in page.get("Parts", []))
            if not page.get("IsTruncated"):
                return held
            after["PartNumberMarker"] = page["NextPartNumberMarker"]

    def send(self, number: int, body: Callable[[], object], size: int, md5: bytes) -> str:
        """Send one part, and return its ETag. Each try opens `body` anew."""
        reply = self._call(
            "upload_part", lambda: {"PartNumber": number, **described_body(body(), size, md5)}
        )
        return str(reply.get("ETag", ""))

    def copy(self, number: int, origin: Mapping[str, Any], offset: int, size: int) -> str:
        """Make one part from a range of another object, and return its ETag."""
        part = {"PartNumber": number, "CopySourceRange": f"bytes={offset}-{offset + size - 1}"}
        reply = self._call("upload_part_copy", lambda: {**part, **origin})
        return str(reply.get("CopyPartResult", {}).get("ETag", ""))

    def complete(self, etags: Mapping[int, str], condition: Condition = UNCONDITIONAL) -> str:
        """Join the parts and return the ETag, which confirms it. A bare 200 does not."""
        parts = [{"PartNumber": number, "ETag": etags[number]} for number in sorted(etags)]
        listed = {"MultipartUpload": {"Parts": parts}}
        reply = self._call("complete_multipart_upload", lambda: listed, condition)
        return str(reply.get("ETag", ""))

    def abort(self) -> None:
        with suppress(UploadGoneError):
            self._call("abort_multipart_upload", dict)

    def _call(
        self,
        operation: str,
        arguments: Callable[[], Mapping[str, Any]],
        condition: Condition = UNCONDITIONAL,
    ) -> Any:
        def request(api: Any, where: dict[str, str]) -> Any:
            def send(conditions: Mapping[str, str]) -> Any:
                given = {**where, **arguments(), **conditions}
                return getattr(api, operation)(UploadId=self.id, **given)

            try:
                return send_if(condition, f"{self.store.url}/{self.name}", send)
            except ClientError as error:
                # Some stores answer 500 for an upload that is gone, and ListParts tells.
                if _status(error) == 500 and operation != "list_parts":
                    _raise_if_gone(api, {**where, "UploadId": self.id})
                raise

        with _noticing_staleness():
            return self.store.call(self.name, request)


def create_upload(store: S3Store, name: str, sha256: str | None) -> tuple[OpenUpload, bool]:
    """Return a new upload, and whether a try whose reply was lost may have opened another."""
    tries = 0

    def request(api: Any, where: dict[str, str]) -> Any:
        nonlocal tries
        tries += 1
        return api.create_multipart_upload(**where, Metadata={DIGEST_KEY: sha256} if sha256 else {})

    upload_id = store.call(name, request).get("UploadId")
    if not upload_id:
        raise StaleUploadError("the store opened no upload")
    return OpenUpload(store, name, upload_id), tries > 1


def open_uploads(store: S3Store, name: str) -> list[OpenUpload]:
    """Return the uploads to exactly this name, or none where the store will not tell."""
    uploads = _listed(store, store.key_of(name), lambda key: key == store.key_of(name))
    return [upload for upload in uploads if upload.name == name]


def uploads_below(store: S3Store, prefix: str) -> list[OpenUpload]:
    """Return the uploads whose names start with `prefix`. MinIO lists only by exact key, or all."""
    uploads = _listed(store, store.prefix + prefix, bool) or _listed(store, "", bool)
    return [upload for upload in uploads if upload.name.startswith(prefix)]


def _listed(store: S3Store, prefix: str, goes_on_at: Callable[[str], bool]) -> list[OpenUpload]:
    found: list[OpenUpload] = []
    after: dict[str, str] = {}

    def request(api: Any, _: object) -> Any:
        return api.list_multipart_uploads(Bucket=store.bucket, Prefix=prefix, **after)

    while True:
        try:
            page = store.call(prefix.removeprefix(store.prefix), request)
        except MissingObjectError:
            return found
        except RefusedError as error:
            if error.code in ("AccessDenied", "NotImplemented"):
                return found
            raise
        found += (
            OpenUpload(store, upload["Key"].removeprefix(store.prefix), upload["UploadId"])
            for upload in page.get("Uploads", [])
            if upload.get("Key", "").startswith(store.prefix)
        )
        if not (page.get("IsTruncated") and goes_on_at(page.get("NextKeyMarker", ""))):
            return found
        after.update(KeyMarker=page["NextKeyMarker"], UploadIdMarker=page["NextUploadIdMarker"])


def _raise_if_gone(api: Any, upload: Mapping[str, str]) -> None:
    try:
        api.list_parts(**upload, MaxParts=1)
    except ClientError as error:
        if _status(error) == 404:
            raise


def _status(error: ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


@contextmanager
def _noticing_staleness() -> Iterator[None]:
    try:
        yield
    except (MissingObjectError, RefusedError) as error:
        code = error.code if isinstance(error, RefusedError) else "NoSuchUpload"
        if code == "NoSuchUpload":
            raise UploadGoneError("the store no longer knows the upload") from None
        if code in STALE_UPLOAD_CODES:
            raise StaleUploadError(f"the store does not hold the parts it took ({code})") from None
        raise
