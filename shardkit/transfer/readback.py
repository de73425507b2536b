"""Reading a whole object in order, without blaming the store for the link's mistakes."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

from shardkit.progress import SILENT, Progress
from shardkit.storage.store import MissingObjectError, Store
from shardkit.threads import map_ahead, pause
from shardkit.units import MiB

# Large enough to hide the cost of a request, and of handing the GIL to another thread.
_REMOTE_CHUNK_BYTES, _LOCAL_CHUNK_BYTES = 4 * MiB, 2 * MiB
_MOST_READS = 5


@dataclass(frozen=True, slots=True)
class Fetcher:
    store: Store
    pool: Executor
    ahead: int
    """How many chunks of one object are fetched while another is hashed."""

    def holds(self, name: str, size: int, sha256: str, progress: Progress = SILENT) -> bool:
        """Whether the first `size` bytes of an object have this digest."""
        readback = Readback(self, name, size)
        try:
            if readback.sha256(progress) == sha256:
                return True
            return self.store.remote and readback.sha256() == sha256
        except MissingObjectError:
            return False


class Readback:
    """After its first pass, a remote chunk is read until two reads of it agree."""

    def __init__(self, fetcher: Fetcher, name: str, size: int) -> None:
        self._fetcher = fetcher
        self._name = name
        self._size = size
        self._chunk_bytes = _REMOTE_CHUNK_BYTES if fetcher.store.remote else _LOCAL_CHUNK_BYTES
        self._seen: defaultdict[int, list[int]] = defaultdict(list)

    def sha256(self, progress: Progress = SILENT) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
            progress.advance(len(chunk))
        return digest.hexdigest()

    def chunks(self, chunk_bytes: int | None = None) -> Iterator[memoryview]:
        """Yield the content. A chunk's memory is used again once the next is asked for."""
        chunk_bytes = chunk_bytes or self._chunk_bytes
        offsets = range(0, self._size, chunk_bytes)
        ahead = min(self._fetcher.ahead, len(offsets) - 1)
        ring = [bytearray(min(self._size, chunk_bytes)) for _ in range(ahead + 1)]

        def fetch(number: int) -> memoryview:
            buffer = memoryview(ring[number % len(ring)])
            return self._fetch(offsets[number], buffer[: self._size - offsets[number]])

        numbers = range(len(offsets))
        if ahead > 0:
            return map_ahead(self._fetcher.pool, fetch, numbers, ahead)
        return map(fetch, numbers)

    def _fetch(self, offset: int, buffer: memoryview) -> memoryview:
        store = self._fetcher.store
        pause(0)
        for _ in range(_MOST_READS):
            chunk = buffer[: store.read_into(self._name, offset, buffer)]
            if not store.remote:
                break
            seen = self._seen[offset]
            seen.append(xxh3_64_intdigest(chunk))
            if len(seen) == 1 or seen[-1] in seen[:-1]:
                break
        return chunk
