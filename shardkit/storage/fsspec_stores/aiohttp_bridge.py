"""Blocking calls to aiohttp on fsspec's event loop, which end when the link falls silent."""

import asyncio
import io
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar
from urllib.request import getproxies, proxy_bypass

import aiohttp
from fsspec.asyn import sync
from yarl import URL

from shardkit.storage.ranges import Reply
from shardkit.units import KiB

Result = TypeVar("Result")

_PIECE_BYTES = 64 * KiB


def send_request(
    get_session: Callable[[], Awaitable[aiohttp.ClientSession]],
    loop: asyncio.AbstractEventLoop,
    method: str,
    url: URL,
    silence: float,
    body: bytes | None = None,
    **arguments: Any,
) -> Reply:
    """Return the reply, whose body the caller must close. `arguments` are aiohttp's."""
    # Ranges of a compressed reply count compressed bytes.
    headers = {**arguments.pop("headers", {}), "Accept-Encoding": "identity"}
    arguments["timeout"] = aiohttp.ClientTimeout(sock_connect=min(silence, 10), sock_read=silence)
    # Not aiohttp's `trust_env`, which also lets ~/.netrc clash with an Authorization header.
    if (proxy := getproxies().get(url.scheme)) and not proxy_bypass(url.raw_authority):
        arguments.setdefault("proxy", proxy if "://" in proxy else f"http://{proxy}")

    async def send(data: AsyncIterator[bytes] | None = None) -> Reply:
        session = await get_session()
        response = await session.request(method, url, headers=headers, data=data, **arguments)
        reply_headers = response.headers.copy()
        if is_encoded := "content-encoding" in reply_headers:  # aiohttp decodes the body.
            reply_headers.popall("content-length", None)
        if response.status == 206 and not is_encoded:  # All is wanted, so save a trip to the loop.
            return Reply(response.status, reply_headers, io.BytesIO(await response.read()))
        return Reply(response.status, reply_headers, _BlockingBody(response, loop))

    if body:
        headers["Content-Length"] = str(len(body))
    reply: Reply = sync(loop, send_watched, send, body, silence) if body else sync(loop, send)
    return reply


async def send_watched(
    send: Callable[[AsyncIterator[bytes]], Awaitable[Result]], body: bytes, silence: float
) -> Result:
    """Have `send` take `body` in pieces. aiohttp's own timeouts do not run while it is sending."""
    async with asyncio.timeout(silence) as deadline:

        async def pieces() -> AsyncIterator[bytes]:
            for start in range(0, len(body), _PIECE_BYTES):
                yield body[start : start + _PIECE_BYTES]
                deadline.reschedule(asyncio.get_running_loop().time() + silence)

        return await send(pieces())


class _BlockingBody:
    def __init__(self, response: aiohttp.ClientResponse, loop: asyncio.AbstractEventLoop) -> None:
        self._response = response
        self._loop = loop

    def read(self, size: int) -> bytes:
        content = self._response.content
        if content.at_eof():
            return b""
        try:
            return bytes(sync(self._loop, content.readexactly, size))
        except asyncio.IncompleteReadError as end:  # A body that was cut raises another error.
            return end.partial

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._response.release)
