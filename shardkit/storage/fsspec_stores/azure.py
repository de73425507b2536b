"""A prefix in a container of Azure Blob Storage, through Azure's own client.

adlfs finds the credentials. Its methods cannot turn off the client's retries, check no upload, and
read `?` and `#` in a name as parts of a URL.
"""

import base64
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError
from fsspec.asyn import sync

from shardkit.errors import StorageError, UsageError
from shardkit.storage.conditions import UNCONDITIONAL, Condition, ConditionFailedError, Versioned
from shardkit.storage.fsspec_stores.aiohttp_bridge import send_watched
from shardkit.storage.fsspec_stores.cloud import CloudStore, UploadPart
from shardkit.storage.fsspec_stores.failures import DamagedWriteError, RangePastEndError
from shardkit.storage.fsspec_stores.pool import Connection
from shardkit.storage.retry import TransientError
from shardkit.storage.store import DIGEST_KEY, ObjectInfo
from shardkit.threads import pause

Result = TypeVar("Result")

_COPY_POLL_SECONDS = 0.5


class AzureStore(CloudStore):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        if not url.partition("://")[2].partition("/")[0]:
            raise UsageError(f"{url} names no container, expected az://CONTAINER/PREFIX.")
        self._no_retries = {
            "retry_total": 0,
            "connection_timeout": min(self._timeout, 10),
            "read_timeout": self._timeout,
        }

    def rename(self, name: str, new_name: str) -> None:
        source = self._run(name, lambda fs, path: _blob(fs, path).url)
        copy = self._call(new_name, lambda blob, **kw: blob.start_copy_from_url(source, **kw))
        status = copy["copy_status"]
        while status == "pending":
            pause(_COPY_POLL_SECONDS)
            status = self._properties(new_name).copy.status
        if status != "success":
            raise StorageError(f"{self.url}/{new_name}: the server's copy of {name} has {status}.")
        self.delete(name)

    def read_versioned(self, name: str, limit: int) -> Versioned:
        with suppress(RangePastEndError):
            return self._download(name, 0, limit)
        return Versioned(b"")

    @staticmethod
    def _connect(url: str, options: dict[str, Any], timeout: float) -> Connection:
        scheme, _, rest = url.partition("://")
        authority, _, folder = rest.rstrip("/").partition("/")
        fs, container = CloudStore._connect(f"{scheme}://{authority}/", options, timeout)
        return Connection(fs, f"{container.strip('/')}/{folder}".strip("/"))

    def _stat(self, name: str) -> ObjectInfo | None:
        found = self._properties(name)
        return None if _is_folder(found) else _object_info(name, found)

    def _read(self, name: str, offset: int, size: int) -> bytes:
        return self._download(name, offset, size).data

    def _download(self, name: str, offset: int, size: int) -> Versioned:
        async def download(blob: Any, **kw: Any) -> Versioned:
            reply = await blob.download_blob(offset, size, **kw)
            return Versioned(await reply.readall(), _version(reply.properties.etag))

        return self._call(name, download)

    def _list_page(
        self, prefix: str, nested: bool, token: str | None
    ) -> tuple[Iterable[ObjectInfo], str | None]:
        async def request(fs: Any, path: str) -> tuple[Iterable[ObjectInfo], str | None]:
            container, _, key = path.partition("/")
            client = fs.service_client.get_container_client(container)
            listing = client.list_blobs if nested else client.walk_blobs
            pages = listing(key or None, ["metadata"], **self._no_retries).by_page(token)
            root = key.removesuffix(prefix)
            found = [
                ObjectInfo(blob.name.removeprefix(root).rstrip("/") + "/", 0)
                if _is_folder(blob)
                else _object_info(blob.name.removeprefix(root), blob)
                async for blob in await anext(pages)
            ]
            return found, pages.continuation_token

        page, following = self._run(prefix, lambda fs, path: sync(fs.loop, request, fs, path))
        return page, following

    def _delete(self, name: str, condition: Condition) -> None:
        self._call(name, lambda blob, **kw: blob.delete_blob(**kw), condition)

    def _upload(
        self, name: str, parts: Iterator[UploadPart], sha256: str | None, condition: Condition
    ) -> str:
        block_ids = [self._stage_block(name, part.data) for part in parts if part.data]
        metadata = {DIGEST_KEY: sha256} if sha256 else None

        def commit(blob: Any, **kw: Any) -> Any:
            return blob.commit_block_list(block_ids, metadata=metadata, **kw)

        reply: Mapping[str, Any] = self._call(name, commit, condition)
        return _version(reply["etag"])

    def _stage_block(self, name: str, data: bytes) -> str:
        """Return the block's id. It is its MD5, so that no other writer's block can stand in."""
        md5 = hashlib.md5(data, usedforsecurity=False)

        def send(blob: Any, **kw: Any) -> Awaitable[Any]:
            headers = {"Content-MD5": base64.b64encode(md5.digest()).decode()}
            stage = partial(blob.stage_block, md5.hexdigest(), length=len(data), headers=headers)
            return send_watched(partial(stage, **kw), data, self._timeout)

        self._call(name, send)
        return md5.hexdigest()

    def _properties(self, name: str) -> Any:
        return self._call(name, lambda blob, **kw: blob.get_blob_properties(**kw))

    def _call(
        self,
        name: str,
        operation: Callable[..., Awaitable[Result]],
        condition: Condition = UNCONDITIONAL,
    ) -> Result:
        """Run `operation(blob, **options)` on the client of one blob."""
        options = {**self._no_retries, **_precondition(condition)}

        def request(fs: Any, path: str) -> Result:
            condition.check()
            try:
                result: Result = sync(fs.loop, operation, _blob(fs, path), **options)
            except HttpResponseError as error:
                code = getattr(error, "error_code", None)
                if code == "Md5Mismatch" or "contentMD5 doesn't match" in str(error):  # Azurite.
                    raise TransientError("a block was damaged on its way") from None
                if code == "BlobAlreadyExists":
                    raise ConditionFailedError(f"{self.url}/{name} exists already.") from None
                if code == "InvalidBlockList":  # Another writer's commit discards staged blocks.
                    raise DamagedWriteError("the server no longer holds its blocks") from None
                raise
            return result

        return self._run(name, request)


def _blob(fs: Any, path: str) -> Any:
    container, _, key = path.partition("/")
    return fs.service_client.get_blob_client(container, key)


def _version(etag: str) -> str:
    return etag.strip('"')  # Only a listing gives it without quotes.


def _precondition(condition: Condition) -> dict[str, Any]:
    if condition.version:
        etag = f'"{_version(condition.version)}"'
        return {"etag": etag, "match_condition": MatchConditions.IfNotModified}
    return {"match_condition": MatchConditions.IfMissing} if condition.absent else {}


def _is_folder(blob: Any) -> bool:
    """An account with a hierarchical namespace has a blob for each folder."""
    metadata = {key.lower(): value for key, value in (blob.get("metadata") or {}).items()}
    marks = (metadata.get("hdi_isfolder"), metadata.get("is_directory"))
    return bool(blob.name.endswith("/") or "true" in marks)


def _object_info(name: str, blob: Any) -> ObjectInfo:
    sha256, md5 = (blob.metadata or {}).get(DIGEST_KEY), blob.content_settings.content_md5
    return ObjectInfo(name, blob.size, sha256, _version(blob.etag), md5.hex() if md5 else None)
