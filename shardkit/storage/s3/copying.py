"""Copies that the server makes, so that no content crosses the link."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from shardkit.errors import StorageError
from shardkit.storage.conditions import UNCONDITIONAL, Condition
from shardkit.storage.s3.conditional import send_if
from shardkit.storage.s3.multipart import create_upload
from shardkit.storage.s3.store import S3Store
from shardkit.storage.store import DIGEST_KEY, ObjectInfo
from shardkit.units import MiB

# S3 copies up to 5 GiB in one request, but that could stay silent for longer than the timeout.
_MOST_BYTES_AT_ONCE = 512 * MiB


def copy_source(source: S3Store, name: str) -> dict[str, Any]:
    return {"CopySource": {"Bucket": source.bucket, "Key": source.key_of(name)}}


def copy_object(
    source: S3Store,
    found: ObjectInfo,
    store: S3Store,
    name: str,
    condition: Condition = UNCONDITIONAL,
) -> str:
    """Copy the object `found` to `name` with the digest that it has, and return the new ETag."""
    origin = copy_source(source, found.name)
    metadata = {DIGEST_KEY: found.sha256} if found.sha256 else {}
    # Few servers take a condition on a copy's destination, so only the expiry is sent.
    in_time = replace(condition, absent=False, version=None)

    def request(api: Any, where: dict[str, str]) -> str:
        arguments = {**where, **origin, "Metadata": metadata, "MetadataDirective": "REPLACE"}
        reply = send_if(in_time, f"{store.url}/{name}", lambda _: api.copy_object(**arguments))
        return str(reply.get("CopyObjectResult", {}).get("ETag", ""))

    if found.size <= _MOST_BYTES_AT_ONCE:
        return store.call(name, request)
    upload, _ = create_upload(store, name, found.sha256)
    try:
        etags = {
            number: upload.copy(number, origin, start, min(_MOST_BYTES_AT_ONCE, found.size - start))
            for number, start in enumerate(range(0, found.size, _MOST_BYTES_AT_ONCE), 1)
        }
        return upload.complete(etags, condition)
    except StorageError:
        with suppress(StorageError):
            upload.abort()
        raise
