"""What a target is given to write: one version of a file, wherever it comes from."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from shardkit.errors import StorageError
from shardkit.format.span import Span
from shardkit.storage.store import ObjectInfo
from shardkit.transfer.readback import Fetcher, Readback


class StartAgain(StorageError):
    """This try at a file came to nothing, and another may not. The message is a clause."""


class FileChanged(StartAgain):
    def __init__(self, message: str = "the file changed while it was being read") -> None:
        super().__init__(message)


@dataclass(frozen=True, slots=True)
class ContentPart:
    number: int
    """From 1, as S3 counts."""
    span: Span
    chunks: Callable[[], Iterable[memoryview]]
    """Yields the same bytes at each call, until `release`."""
    release: Callable[[], None] = lambda: None

    def md5(self) -> bytes:
        digest = hashlib.md5(usedforsecurity=False)
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.digest()


class Content(ABC):
    """Its bytes are known to be right only once `parts` or `chunks_from` has ended without raising.

    So a target lets no reader see them before that, and before `check_unchanged`.
    """

    name: str
    """Its name in the store that it is sent to."""
    is_shard: bool
    most_bytes: int
    size: int
    """That of a file which is being compressed is `most_bytes`, until it has been read through."""
    sha256: str | None
    """The digest, if it is known before the first byte is sent."""
    identity: str
    """Hex digits that differ whenever the bytes may."""
    is_checked = True
    """Whether more than the link vouches for the bytes."""
    progress_per_byte = 1.0
    """How many bytes of the source each of these stands for."""

    @abstractmethod
    def parts(self, part_bytes: int) -> Iterator[ContentPart]:
        """Yield at least one part. The caller releases each, on any thread."""

    @abstractmethod
    def chunks_from(self, offset: int) -> Iterator[memoryview]:
        """Yield the bytes. A chunk's memory is used again once the next is asked for."""

    @abstractmethod
    def good_bytes(self, kept: Readback) -> int:
        """Return how much to keep of what an earlier try wrote. Its size alone proves nothing."""

    @abstractmethod
    def digest(self) -> str:
        """Return the SHA-256, which may take a pass over the content."""

    @abstractmethod
    def check_unchanged(self) -> None:
        """Notice a change to bytes that have been read already."""

    def is_stored_as(self, found: ObjectInfo, fetcher: Fetcher, recheck: bool) -> bool:
        """Whether an object is this content, when there is no `sha256` to compare."""
        sha256 = self.digest()
        if found.size != self.size or found.sha256 not in (None, sha256):
            return False
        return bool(found.sha256 and not recheck) or fetcher.holds(found.name, found.size, sha256)

    def close(self) -> None:  # noqa: B027
        """Take back the memory of parts that were never released."""
