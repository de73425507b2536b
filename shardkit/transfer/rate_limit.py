"""The rate limit of an upload, and the count of the bytes that it has sent."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator

from shardkit.format.span import Span
from shardkit.progress import Progress
from shardkit.threads import pause
from shardkit.transfer.content import Content, ContentPart
from shardkit.units import KiB, MiB

_LINK_CHUNK_BYTES, _DISK_CHUNK_BYTES = 128 * KiB, 4 * MiB
_BURST_SECONDS = 0.05


class RateLimiter:
    """Holds all threads together to one rate, if there is one."""

    def __init__(self, bytes_per_second: int | None, *, remote: bool = True) -> None:
        self._rate = bytes_per_second
        most = _LINK_CHUNK_BYTES if remote else _DISK_CHUNK_BYTES
        # Small steps at a low rate, or a connection would look idle to the server.
        self.chunk_bytes = min(most, (bytes_per_second or 2**40) // 50 + 1)
        self._free_at = 0.0
        self._lock = threading.Lock()

    def wait_for(self, count: int) -> None:
        if self._rate:
            with self._lock:
                now = time.monotonic()
                self._free_at = max(self._free_at, now - _BURST_SECONDS) + count / self._rate
                wait = self._free_at - now
            pause(max(0, wait))


class MeteredUpload:
    """One file's share of an upload, over all the tries at it."""

    def __init__(self, size: int, limiter: RateLimiter, progress: Progress) -> None:
        self.sent_bytes = 0
        """What the store has accepted."""
        self.tries = 0
        self._unshown = size
        self._content: Content | None = None
        self._reached: dict[int, int] = {}
        self._limiter = limiter
        self._progress = progress
        self._lock = threading.Lock()

    def begin_try(self, content: Content) -> None:
        self.tries += 1
        self._content = content

    def chunks_from(self, content: Content, offset: int) -> Iterator[memoryview]:
        return self._paced(content.chunks_from(offset), Span(offset, content.most_bytes - offset))

    def body(self, part: ContentPart) -> Callable[[], "Body"]:
        return lambda: Body(lambda: map(bytes, self._paced(part.chunks(), part.span)))

    def accepted(self, count: int) -> None:
        with self._lock:
            self.sent_bytes += count

    def show(self, count: int) -> None:
        self._advance(int(count * self._content.progress_per_byte) if self._content else count)

    def show_all(self) -> None:
        self._advance(self._unshown)

    def _advance(self, count: int) -> None:
        with self._lock:
            count = min(count, self._unshown)
            self._unshown -= count
        self._progress.advance(count)

    def _paced(self, pieces: Iterable[memoryview], span: Span) -> Iterator[memoryview]:
        position = span.offset
        for piece in pieces:
            for start in range(0, len(piece), self._limiter.chunk_bytes):
                chunk = piece[start : start + self._limiter.chunk_bytes]
                self._limiter.wait_for(len(chunk))
                yield chunk
                position += len(chunk)
                # A repeated request moves the bar only where it passes the one before.
                if (gain := position - max(span.offset, self._reached.get(span.end, 0))) > 0:
                    self._reached[span.end] = position
                    self.show(gain)


class Body:
    """Chunks as the file that boto3 wants. It can be rewound, for a redirect."""

    def __init__(self, open_chunks: Callable[[], Iterator[bytes]]) -> None:
        self._open_chunks = open_chunks
        self.seek(0)

    def seek(self, position: int) -> None:
        if position:
            raise OSError("A request's body can only be rewound to its start.")
        self._chunks, self._rest, self._position = self._open_chunks(), b"", 0

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            data, self._rest = self._rest + b"".join(self._chunks), b""
        else:
            chunk = self._rest or next(self._chunks, b"")
            data, self._rest = chunk[:size], chunk[size:]
        self._position += len(data)
        return data
