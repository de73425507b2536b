"""Reading by HTTP's range requests, with the status and the range of each reply checked."""

from abc import abstractmethod
from contextlib import closing
from typing import Any

from shardkit.errors import StorageError
from shardkit.storage.fsspec_stores.failures import HttpStatusError
from shardkit.storage.fsspec_stores.generic import FsspecStore
from shardkit.storage.ranges import Reply, fill, first_bytes, md5_in_etag, range_header, total_size
from shardkit.storage.store import DIGEST_KEY, ObjectInfo

_MOST_REASON_BYTES = 2**14


class RangeRequestStore(FsspecStore):
    @abstractmethod
    def _get(self, fs: Any, path: str, byte_range: str) -> Reply:
        """Send a GET with this `Range`, and return the reply, whatever its status."""

    def _stat(self, name: str) -> ObjectInfo | None:
        # Not HEAD, which a URL that was signed for GET refuses.
        def request(fs: Any, path: str) -> ObjectInfo:
            reply = self._get(fs, path, range_header(0, 1))
            if reply.status == 416:
                reply.body.close()
                return ObjectInfo(name, 0)
            first_bytes(successful(reply), 1)
            if (size := total_size(reply)) is None:
                raise StorageError(f"{self.url}/{name}: the server does not say how large it is.")
            version = reply.headers.get("etag") or reply.headers.get("last-modified")
            # A bucket behind a public or a signed URL says what it would say through s3://.
            md5 = md5_in_etag(reply.headers) if "x-amz-request-id" in reply.headers else None
            sha256 = reply.headers.get(f"x-amz-meta-{DIGEST_KEY}")
            return ObjectInfo(name, size, sha256, version, md5)

        return self._run(name, request)

    def _read_into(self, name: str, offset: int, buffer: memoryview) -> int:
        def request(fs: Any, path: str) -> int:
            reply = successful(self._get(fs, path, range_header(offset, len(buffer))))
            if offset and reply.status == 200 and not reply.headers.get("content-range"):
                self._warn_of_ignored_range()
            return fill(reply, offset, buffer)

        return self._run(name, request)

    def _read(self, name: str, offset: int, size: int) -> bytes:
        def request(fs: Any, path: str) -> bytes:
            reply = successful(self._get(fs, path, range_header(offset, size)))
            return first_bytes(reply, size, offset)

        return self._run(name, request)


def successful(reply: Reply) -> Reply:
    """Return a reply of 2xx. For any other, close it and raise with the server's reason."""
    if 200 <= reply.status < 300:
        return reply
    with closing(reply.body):
        text = reply.body.read(_MOST_REASON_BYTES).decode(errors="replace")
    # A page says little, and S3's XML quotes the request's signature after its message.
    is_page = "html" in (reply.headers.get("content-type") or "")
    reason = "" if is_page else text.partition("<Message>")[2].partition("<")[0] or text
    raise HttpStatusError(reply.status, reply.headers, reason)
