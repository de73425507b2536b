"""Content that is too costly to read twice, so its parts pass through memory, in order.

It is hashed on the way. A pass that goes over a part again, as after a dropped connection, is
compared with the first. So the digest describes the bytes that left, whichever pass they left in.
"""

import hashlib
from abc import abstractmethod
from array import array
from collections.abc import Iterator
from functools import partial

from xxhash import xxh3_64_intdigest

from shardkit.format.span import Span
from shardkit.transfer.buffers import BufferLoan, PartBuffers
from shardkit.transfer.content import Content, ContentPart, StartAgain


class StreamedContent(Content):
    _is_read_through: bool

    def __init__(self, buffers: PartBuffers, part_bytes: int) -> None:
        self._buffers = buffers
        self._loan = BufferLoan(buffers)
        self._part_bytes = part_bytes
        self._forget()

    def parts(self, part_bytes: int) -> Iterator[ContentPart]:
        if part_bytes != self._part_bytes:
            self._part_bytes = part_bytes
            self._forget()
        return self._parts_from(0)

    def chunks_from(self, offset: int) -> Iterator[memoryview]:
        for part in self._parts_from(min(offset // self._part_bytes, len(self._checksums))):
            if part.span.end > offset:
                yield from (chunk[max(0, offset - part.span.offset) :] for chunk in part.chunks())
            part.release()

    def digest(self) -> str:
        if self.sha256:
            return self.sha256
        if not self._is_read_through:
            for part in self._parts_from(len(self._checksums)):
                part.release()
        return self._sha256.hexdigest()

    def close(self) -> None:
        self._loan.close()

    @abstractmethod
    def _produce(self, loan: BufferLoan, skipped: int) -> Iterator[memoryview]:
        """Yield the parts after the first `skipped`, each in a buffer of `loan`."""

    @abstractmethod
    def _check_whole(self) -> None:
        """Raise unless what has been hashed is right."""

    def _parts_from(self, skipped: int) -> Iterator[ContentPart]:
        self.close()
        loan = self._loan = BufferLoan(self._buffers)
        for index, view in enumerate(self._produce(loan, skipped), skipped):
            if index == len(self._checksums):
                self._hash(view)
            elif xxh3_64_intdigest(view) != self._checksums[index]:
                self._forget()
                raise StartAgain("two readings of it differ")
            span = Span(index * self._part_bytes, len(view))
            yield ContentPart(index + 1, span, partial(iter, [view]), partial(loan.give_back, view))
        if not self._is_read_through:
            self._check_whole()
            self._is_read_through = True

    def _hash(self, part: memoryview) -> None:
        self._sha256.update(part)
        self._checksums.append(xxh3_64_intdigest(part))

    def _forget(self) -> None:
        self._sha256 = hashlib.sha256()
        self._checksums = array("Q")
        self._is_read_through = False
