"""The memory for parts on their way, which all the files of a transfer share."""

import threading

from shardkit.threads import pause


class PartBuffers:
    def __init__(self, count: int) -> None:
        self.unlent = count
        """Below zero while files that had none have overdrawn."""
        self.spare: list[bytearray] = []
        self.changed = threading.Condition()


class BufferLoan:
    """The buffers of one pass over a file. It can always have one, so it waits only for itself."""

    def __init__(self, buffers: PartBuffers) -> None:
        self._buffers = buffers
        self._held: dict[int, bytearray] = {}

    def try_take(self, size: int) -> memoryview | None:
        shared = self._buffers
        with shared.changed:
            if self._held and shared.unlent <= 0:
                return None
            shared.unlent -= 1
            buffer = shared.spare.pop() if shared.spare else None
            if buffer is None or len(buffer) < size:
                buffer = bytearray(size)
            self._held[id(buffer)] = buffer
        return memoryview(buffer)[:size]

    def take(self, size: int) -> memoryview:
        with self._buffers.changed:
            while (view := self.try_take(size)) is None:
                self._buffers.changed.wait(0.1)
                pause(0)
        return view

    def give_back(self, view: memoryview) -> None:
        shared = self._buffers
        with shared.changed:
            if (buffer := self._held.pop(id(view.obj), None)) is not None:
                shared.unlent += 1
                if len(shared.spare) < max(1, shared.unlent):
                    shared.spare.append(buffer)
                shared.changed.notify_all()

    def close(self) -> None:
        """Return the rest without its memory, in which an abandoned request may still write."""
        with self._buffers.changed:
            self._buffers.unlent += len(self._held)
            self._held.clear()
