"""A prefix in a bucket of Google Cloud Storage, through its JSON API.

gcsfs finds the credentials. Its own requests would be retried on its terms, and its default class
starts gRPC, which crashes or hangs in a forked worker.
"""

import base64
import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any
from urllib.parse import quote

from gcsfs.core import GCSFileSystem
from yarl import URL

from shardkit.errors import UsageError
from shardkit.storage.conditions import Condition, Versioned
from shardkit.storage.fsspec_stores.aiohttp_bridge import send_request
from shardkit.storage.fsspec_stores.cloud import CloudStore, UploadPart
from shardkit.storage.fsspec_stores.failures import (
    DamagedWriteError,
    HttpStatusError,
    RangePastEndError,
)
from shardkit.storage.fsspec_stores.pool import Connection
from shardkit.storage.fsspec_stores.range_requests import RangeRequestStore, successful
from shardkit.storage.ranges import Reply, first_bytes, range_header
from shardkit.storage.retry import TransientError
from shardkit.storage.store import DIGEST_KEY, ObjectInfo
from shardkit.units import MiB

_MOST_JSON_BYTES = 64 * MiB
_INCOMPLETE = 308


class GcsStore(CloudStore, RangeRequestStore):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        options = dict(options)
        if options.pop("anon", False):
            options["token"] = "anon"
        super().__init__(url, options)
        self._bucket, _, folder = url.partition("://")[2].rstrip("/").partition("/")
        self._prefix = folder and folder + "/"
        if not self._bucket:
            raise UsageError(f"{url} names no bucket, expected gs://BUCKET/PREFIX.")

    def rename(self, name: str, new_name: str) -> None:
        def request(fs: Any, key: str) -> Any:
            url = f"{self._object_url(fs, key)}/rewriteTo/{self._resource(self._prefix + new_name)}"
            return self._call(fs, "POST", url, {"rewriteToken": progress.get("rewriteToken")}, {})

        progress: dict[str, Any] = {}
        while not progress.get("done"):
            progress = self._run(name, request)
        self.delete(name)

    def read_versioned(self, name: str, limit: int) -> Versioned:
        def request(fs: Any, key: str) -> Versioned:
            reply = successful(self._get(fs, key, range_header(0, limit)))
            return Versioned(first_bytes(reply, limit), reply.headers.get("x-goog-generation"))

        with suppress(RangePastEndError):
            return self._run(name, request)
        return Versioned(b"")

    @staticmethod
    def _connect(url: str, options: dict[str, Any], timeout: float) -> Connection:
        fs = GCSFileSystem(skip_instance_cache=True, **options)
        return Connection(fs, url.partition("://")[2].rstrip("/").partition("/")[2])

    def _stat(self, name: str) -> ObjectInfo | None:
        found = self._run(name, lambda fs, key: self._call(fs, "GET", self._object_url(fs, key)))
        return self._object_info(found)

    def _get(self, fs: Any, path: str, byte_range: str) -> Reply:
        url = f"{_endpoint(fs)}/download/storage/v1/{self._resource(path)}"
        return self._send(fs, "GET", url, {"alt": "media"}, {"Range": byte_range})

    def _list_page(
        self, prefix: str, nested: bool, token: str | None
    ) -> tuple[Iterable[ObjectInfo], str | None]:
        def request(fs: Any, key: str) -> Any:
            query = {"prefix": key, "delimiter": None if nested else "/", "pageToken": token}
            return self._call(fs, "GET", f"{fs.base}b/{quote(self._bucket)}/o", query)

        page = self._run(prefix, request)
        folders = [{"name": name, "size": 0} for name in page.get("prefixes", [])]
        return map(self._object_info, [*page.get("items", []), *folders]), page.get("nextPageToken")

    def _delete(self, name: str, condition: Condition) -> None:
        def request(fs: Any, key: str) -> None:
            condition.check()
            self._call(fs, "DELETE", self._object_url(fs, key), _precondition(condition))

        self._run(name, request)

    def _upload(
        self, name: str, parts: Iterator[UploadPart], sha256: str | None, condition: Condition
    ) -> str:
        digest, session = hashlib.md5(usedforsecurity=False), ""
        for part in parts:
            digest.update(part.data)
            md5 = base64.b64encode(digest.digest()).decode() if part.is_last else None
            session = session or self._start_upload(name, sha256, md5, condition)
            stored = self._send_part(name, session, part, md5, condition)
        if stored.get("md5Hash", md5) != md5:  # An emulator or a gateway may not check it.
            self._delete(name, Condition(version=stored["generation"]))
            raise DamagedWriteError("it was stored with another MD5")
        return str(stored["generation"])

    def _start_upload(
        self, name: str, sha256: str | None, md5: str | None, condition: Condition
    ) -> str:
        """Return the URL of a resumable upload."""
        resource: dict[str, Any] = {"contentType": "application/octet-stream"}
        resource |= {"metadata": {DIGEST_KEY: sha256}} if sha256 else {}
        resource |= {"md5Hash": md5} if md5 else {}
        query = {"uploadType": "resumable", **_precondition(condition)}

        def request(fs: Any, key: str) -> str:
            url = f"{_endpoint(fs)}/upload/storage/v1/b/{quote(self._bucket)}/o"
            reply = self._send(fs, "POST", url, query, json={"name": key, **resource})
            _json_of(reply)
            return str(reply.headers["location"])

        return self._run(name, request)

    def _send_part(
        self, name: str, session: str, part: UploadPart, md5: str | None, condition: Condition
    ) -> Any:
        """Return the object's description after the last part, and None after another."""
        end = part.offset + len(part.data)
        total = end if part.is_last else "*"
        tries = itertools.count()

        def put(fs: Any, start: int) -> tuple[int, Any]:
            """Send the part from `start` on, and return how much of the object the server has."""
            byte_range = f"{start}-{end - 1}" if start < end else "*"
            headers = {"Content-Range": f"bytes {byte_range}/{total}"}
            headers |= {"X-Goog-Hash": f"md5={md5}"} if md5 else {}
            body = part.data[start - part.offset :]
            reply = self._send(fs, "PUT", session, None, headers, body=body, allow_redirects=False)
            if reply.status != _INCOMPLETE:
                return end, _json_of(reply)
            reply.body.close()
            kept = reply.headers.get("range")  # As in `bytes=0-99`.
            return (int(kept.partition("-")[2]) + 1 if kept else 0), None

        def request(fs: Any, _: str) -> Any:
            if part.is_last:
                condition.check()
            try:
                # After a failure, a request with no bytes asks how many have arrived.
                start, stored = put(fs, end) if next(tries) else (part.offset, None)
                if start < part.offset:
                    raise DamagedWriteError("the server lost a part that it had taken")
                if not stored and (start < end or part.is_last):
                    start, stored = put(fs, start)
            except HttpStatusError as error:
                if error.status in (400, 404, 410):  # A wrong MD5, or a session that has ended.
                    raise DamagedWriteError(str(error)) from None
                raise
            if start < end or (part.is_last and not stored):
                raise TransientError("the server kept only some of the bytes")
            return stored

        return self._run(name, request)

    def _call(
        self,
        fs: Any,
        method: str,
        url: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
    ) -> Any:
        return _json_of(self._send(fs, method, url, query or {}, json=body))

    def _send(
        self,
        fs: Any,
        method: str,
        url: str,
        query: Mapping[str, Any] | None,
        headers: Mapping[str, str] | None = None,
        **arguments: Any,
    ) -> Reply:
        """With no `query`, the URL is one that the server gave, and stays as it is."""
        target = URL(url, encoded=True)
        if query is not None:
            target = target.with_query(fs._get_params(dict(query)))  # It adds who pays.
        arguments["headers"] = dict(headers or {})
        fs.credentials.apply(arguments["headers"])
        return send_request(fs._set_session, fs.loop, method, target, self._timeout, **arguments)

    def _resource(self, key: str) -> str:
        return f"b/{quote(self._bucket)}/o/{quote(key, safe='')}"

    def _object_url(self, fs: Any, key: str) -> str:
        return f"{fs.base}{self._resource(key)}"

    def _object_info(self, resource: Mapping[str, Any]) -> ObjectInfo:
        sha256 = (resource.get("metadata") or {}).get(DIGEST_KEY)
        name = resource["name"].removeprefix(self._prefix)
        md5 = base64.b64decode(resource.get("md5Hash") or "").hex() or None
        return ObjectInfo(name, int(resource["size"]), sha256, resource.get("generation"), md5)


def _precondition(condition: Condition) -> dict[str, str]:
    if condition.version:  # What is no number can match no generation, and nor can 1.
        return {"ifGenerationMatch": condition.version if condition.version.isdecimal() else "1"}
    return {"ifGenerationMatch": "0"} if condition.absent else {}


def _endpoint(fs: Any) -> str:
    return str(fs.base).removesuffix("/storage/v1/")


def _json_of(reply: Reply) -> Any:
    with closing(successful(reply).body):
        text = reply.body.read(_MOST_JSON_BYTES)
    try:
        return json.loads(text or "{}")
    except ValueError:
        raise TransientError("the reply is not Cloud Storage's", unreachable=True) from None
