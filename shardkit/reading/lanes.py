"""A lane's samples, in its order: one window is handed out while threads fetch the next."""

from collections.abc import Iterator
from concurrent.futures import Executor, Future

from shardkit.dataset.buffers import PendingWindow, SampleBuffer
from shardkit.units import MiB

# Few enough to be still in the processor's cache when they are used.
_SAMPLES_AT_ONCE, _BYTES_AT_ONCE = 256, 2 * MiB


class Lane:
    """The samples of successive windows, in pieces of any size."""

    def __init__(
        self, windows: Iterator[PendingWindow], planner: Executor | None, late: bool = False
    ) -> None:
        """`planner` starts each window ahead of time: if `late`, near the end of the last."""
        self._windows, self._planner, self._late = windows, planner, late
        self._coming: Future[PendingWindow | None] | None = None
        self._window: PendingWindow | None = None
        self._at = 0
        self._start_next()

    def take(self, count: int) -> SampleBuffer:
        parts = [self._take_up_to(count)]
        while count := count - len(parts[-1]):
            parts.append(self._take_up_to(count))
        return SampleBuffer.join(parts)

    def take_some(self) -> SampleBuffer:
        buffer = self._in_hand().buffer
        fitting = int(_BYTES_AT_ONCE * len(buffer) / max(1, buffer.raw_bytes))
        return self._take_up_to(max(1, min(_SAMPLES_AT_ONCE, fitting)))

    def _take_up_to(self, count: int) -> SampleBuffer:
        window = self._in_hand()
        start, size = self._at, len(window)
        self._at = min(start + count, size)
        buffer = window.take_out(start, self._at)
        # Only now, so that the samples in want have had the link to themselves.
        if self._coming is None and (not self._late or 8 * self._at >= 7 * size):
            self._start_next()
        if self._at == size:
            self._window = None
        return buffer

    def _in_hand(self) -> PendingWindow:
        if self._window is None:
            coming, self._coming, self._at = self._coming, None, 0
            self._window = coming.result() if coming else next(self._windows, None)
            assert self._window is not None, "the plan asked for more than the lane holds"
        return self._window

    def _start_next(self) -> None:
        if self._planner:
            self._coming = self._planner.submit(next, self._windows, None)
