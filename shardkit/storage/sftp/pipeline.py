"""Reading and writing an open file with many requests under way, and every answer checked.

paramiko's own pipelining can drop the error of a write, and reads ahead on a thread that prints
its failures. So this talks to the layer below its files.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from paramiko.sftp import CMD_EXTENDED, CMD_READ, CMD_STATUS, CMD_WRITE, int64

from shardkit.units import KiB

_PACKET_BYTES = 32 * KiB  # The most that every server takes.
_MOST_IN_FLIGHT = 128


class SftpPipeline:
    def __init__(self, file: Any) -> None:
        self._sftp = file.sftp
        self._handle = file.handle
        self._replies: dict[int, tuple[int, Any]] = {}

    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Fill `buffer`, and fall short only where the file ends."""
        starts = range(0, len(buffer), _PACKET_BYTES)
        pieces = [buffer[start : start + _PACKET_BYTES] for start in starts]
        requests = (
            self._read(offset + at, piece) for at, piece in zip(starts, pieces, strict=True)
        )
        ends = [len(buffer)]
        for start, piece, reply in zip(starts, pieces, self._run(requests), strict=True):
            filled = 0
            while data := reply and reply.get_string():
                piece[filled : filled + len(data)] = data
                filled += len(data)
                if filled == len(piece):
                    break
                # A server may send less than was asked for.
                [reply] = self._run([self._read(offset + start + filled, piece[filled:])])
            else:
                ends.append(start + filled)
        return min(ends)

    def write(self, offset: int, chunks: Iterable[bytes | memoryview]) -> None:
        def requests() -> Iterator[tuple[Any, ...]]:
            position = offset
            for chunk in chunks:
                for start in range(0, len(chunk), _PACKET_BYTES):
                    packet = bytes(chunk[start : start + _PACKET_BYTES])
                    yield CMD_WRITE, self._handle, int64(position + start), packet
                position += len(chunk)

        deque(self._run(requests()), maxlen=0)

    def sync(self) -> None:
        """Have the file put on the disk, if the server can."""
        number = self._sftp._async_request(self, CMD_EXTENDED, "fsync@openssh.com", self._handle)
        self._wait_for(number)

    def _read(self, offset: int, piece: memoryview) -> tuple[Any, ...]:
        return CMD_READ, self._handle, int64(offset), len(piece)

    def _run(self, requests: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """Yield each request's reply in order: its data, or None for success or a file's end."""
        in_flight: deque[int] = deque()
        for request in requests:
            in_flight.append(self._sftp._async_request(self, *request))
            if len(in_flight) >= _MOST_IN_FLIGHT:
                yield self._checked(*self._wait_for(in_flight.popleft()))
        while in_flight:
            yield self._checked(*self._wait_for(in_flight.popleft()))

    def _wait_for(self, number: int) -> tuple[int, Any]:
        while number not in self._replies:
            self._sftp._read_response()
        return self._replies.pop(number)

    def _checked(self, kind: int, message: Any) -> Any:
        if kind != CMD_STATUS:
            return message
        with suppress(EOFError):
            self._sftp._convert_status(message)
        return None

    def _async_response(self, kind: int, message: Any, number: int) -> None:
        """paramiko calls this with each reply."""
        self._replies[number] = kind, message
