"""A file as one zstd frame, which is made while it is sent.

zstd's threads give the same bytes whatever their number. So an interrupted upload compresses the
file again, and sends only the parts that the store lacks. After the frame comes one that zstd
skips, with the size and the SHA-256 of the original, by which a later run knows what is there.
"""

import hashlib
import struct
from collections.abc import Iterator
from itertools import islice

import zstandard

from shardkit.storage.store import ObjectInfo
from shardkit.transfer.buffers import BufferLoan, PartBuffers
from shardkit.transfer.fetched import FetchedContent
from shardkit.transfer.readback import Fetcher, Readback
from shardkit.transfer.source_file import most_compressed_bytes
from shardkit.transfer.streamed import StreamedContent
from shardkit.units import MiB

_LEVEL = 3
_JOB_BYTES = 2 * MiB  # Each thread holds several. zstd's own choice is four times as much.
_TRAILER = struct.Struct("<IIQ32s")
_SKIPPABLE_MAGIC = 0x184D2A5B
_DIGEST_BYTES = 32


class CompressedContent(StreamedContent):
    def __init__(
        self, original: FetchedContent, buffers: PartBuffers, part_bytes: int, threads: int
    ) -> None:
        self._original, self._threads = original, threads
        self.name, self.is_shard, self.is_checked = original.name, False, original.is_checked
        self.size = self.most_bytes = most_compressed_bytes(original.size)
        self.sha256 = None
        self.identity = hashlib.sha256(f"zstd {original.identity}".encode()).hexdigest()
        self._produced_bytes = 0
        super().__init__(buffers, part_bytes)

    def good_bytes(self, kept: Readback) -> int:
        good = 0
        for chunk, part in zip(kept.chunks(self._part_bytes), self._parts_from(0), strict=False):
            if b"".join(part.chunks()) != bytes(chunk):
                break
            good = part.span.end
            part.release()
        return good

    def is_stored_as(self, found: ObjectInfo, fetcher: Fetcher, recheck: bool) -> bool:
        last = memoryview(bytearray(_TRAILER.size))
        if found.size > len(last):
            fetcher.store.read_into(found.name, found.size - len(last), last)
        # The size comes first, which spares a pass over most files that have changed.
        if last[:-_DIGEST_BYTES] != self._trailer("")[:-_DIGEST_BYTES]:
            return False
        if last != self._trailer(self._original.digest()):
            return False
        return not recheck or super().is_stored_as(found, fetcher, recheck)

    def check_unchanged(self) -> None:
        self._original.check_unchanged()

    def close(self) -> None:
        super().close()
        self._original.close()

    def _produce(self, loan: BufferLoan, skipped: int) -> Iterator[memoryview]:
        parts = self._cut(loan)
        for part in islice(parts, skipped):
            loan.give_back(part)
        yield from parts

    def _cut(self, loan: BufferLoan) -> Iterator[memoryview]:
        size = min(self._part_bytes, self.most_bytes)
        part, filled, total = loan.take(size), 0, 0
        for compressed in self._compress():
            data = memoryview(compressed)
            while data:
                if filled == size:
                    yield part
                    part, filled = loan.take(size), 0
                count = min(len(data), size - filled)
                part[filled : filled + count], data = data[:count], data[count:]
                filled, total = filled + count, total + count
        self._produced_bytes = total
        yield part[:filled]

    def _compress(self) -> Iterator[bytes]:
        settings = zstandard.ZstdCompressionParameters.from_level(
            _LEVEL,
            source_size=self._original.size,
            threads=self._threads,
            job_size=_JOB_BYTES,
            write_checksum=True,
        )
        compressor = zstandard.ZstdCompressor(compression_params=settings)
        frame = compressor.compressobj(self._original.size)
        for chunk in self._original.chunks_from(0):
            data = frame.compress(chunk)
            _, consumed, produced = compressor.frame_progression()
            self.progress_per_byte = consumed / produced if produced else 1
            yield data
        yield frame.flush()
        yield self._trailer(self._original.digest())

    def _trailer(self, sha256: str) -> bytes:
        payload_bytes = _TRAILER.size - 8
        digest = bytes.fromhex(sha256)
        return _TRAILER.pack(_SKIPPABLE_MAGIC, payload_bytes, self._original.size, digest)

    def _check_whole(self) -> None:
        self.size, self.is_checked = self._produced_bytes, self._original.is_checked
