"""Ranged GETs with a signature that is used many times, for a fraction of `get_object`'s cost.

They go through the client's own urllib3 pool, so its proxy, certificates and timeouts all apply.
Once a connection is open, requests use its socket directly: for a block of 1 MiB, the layers above
it take more of the interpreter's time than checking, decompressing and parsing together.
"""

import time
from http.client import HTTPResponse
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from botocore.awsrequest import AWSPreparedRequest

from shardkit.storage.ranges import Reply

# The SDK renews credentials ten minutes before they end, so a URL never outlives its own.
_URL_USED_SECONDS, _URL_VALID_SECONDS = 300, 3600
_MOST_URLS = 4096
_HEADERS = "Accept-Encoding: identity\r\nUser-Agent: shardkit\r\n"


class _SignedUrl(NamedTuple):
    url: str
    origin: str
    head: str
    """A request for the URL, up to its `Range`."""
    when: float


class PresignedGets:
    def __init__(self, api: Any, timeout: float, requester_pays: bool) -> None:
        self._api = api
        self._timeout = timeout
        self._signed_headers = {"x-amz-request-payer": "requester"} if requester_pays else {}
        self._signed: dict[tuple[str, str], _SignedUrl] = {}
        self._pools: dict[str, Any] = {}
        api.meta.events.register_first("before-endpoint-resolution.s3", _use_regional_host)
        api.meta.events.register_last("before-endpoint-resolution.s3", self._sign_for_that_region)

    def get(self, bucket: str, key: str, span: str) -> Reply:
        """Return the reply, whose body the caller must close."""
        signed = self._sign(bucket, key)
        if open_pool := self._pools.get(signed.origin):
            connection = open_pool._get_conn()
            if connection.sock:
                request = f"{signed.head}Range: {span}\r\n\r\n".encode()
                return _SocketRequest(open_pool, connection).begin(request, self._timeout)
            open_pool._put_conn(connection)
        headers = {"Range": span, **self._signed_headers}
        prepared = AWSPreparedRequest("GET", signed.url, headers, None, stream_output=True)  # type: ignore[arg-type]
        body = self._api._endpoint.http_session.send(prepared).raw
        pool: Any = getattr(body, "_pool", None)
        can_borrow = hasattr(pool, "_get_conn") and hasattr(pool, "_put_conn")
        if can_borrow and not pool.proxy and not body.chunked:
            self._pools[signed.origin] = pool
        return Reply(body.status, body.headers, body)

    def forget_signatures(self) -> None:
        self._signed.clear()

    def _sign(self, bucket: str, key: str) -> _SignedUrl:
        signed = self._signed.get((bucket, key))
        if signed is None or time.time() - signed.when > _URL_USED_SECONDS:
            if len(self._signed) >= _MOST_URLS:
                self._signed.clear()
            url = self._api.generate_presigned_url(
                "get_object", {"Bucket": bucket, "Key": key}, ExpiresIn=_URL_VALID_SECONDS
            )
            scheme, host, path, query, _ = urlsplit(url)
            # The signature covers the host in this form.
            host = host.rpartition("@")[2].lower()
            host = host.removesuffix(":443" if scheme == "https" else ":80")
            target = f"{path}?{query}" if query else path
            head = f"GET {target} HTTP/1.1\r\nHost: {host}\r\n{_HEADERS}"
            head += "".join(f"{name}: {value}\r\n" for name, value in self._signed_headers.items())
            signed = _SignedUrl(url, f"{scheme}://{host}", head, time.time())
            self._signed[bucket, key] = signed
        return signed

    def _sign_for_that_region(self, builtins: Any, context: Any, **_: object) -> None:
        """After a redirect botocore knows the bucket's region, and still presigns for its own."""
        region = builtins["AWS::Region"]
        if context.get("is_presign_request") and region != self._api.meta.region_name:
            context["signing"] = {"region": region}


def _use_regional_host(context: Any, **_: object) -> None:
    """botocore presigns for the global host, which a VPC endpoint or a firewall may not reach."""
    context["use_global_endpoint"] = False


class _SocketRequest:
    """One request on a borrowed connection, and then the body of its reply."""

    def __init__(self, pool: Any, connection: Any) -> None:
        self._pool = pool
        self._connection = connection
        self._response = HTTPResponse(connection.sock, method="GET")
        self.read, self.readinto = self._response.read, self._response.readinto

    def begin(self, request: bytes, timeout: float) -> Reply:
        try:
            self._connection.sock.settimeout(timeout)
            self._connection.sock.sendall(request)
            self._response.begin()
        except BaseException:
            self.close()
            raise
        return Reply(self._response.status, self._response.headers, self)

    def close(self) -> None:
        # Whatever is unread would be taken for the next request's reply.
        if self._response.length != 0 or self._response.will_close:
            self._connection.close()
        self._response.close()
        self._pool._put_conn(self._connection)
