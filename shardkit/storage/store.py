"""What every store can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from shardkit.errors import StorageError
from shardkit.storage.conditions import Condition, Versioned

DIGEST_KEY = "sha256"
"""The name under which an object store keeps the digest of an object, in its metadata."""

Chunks = Callable[[int], Iterable[bytes | memoryview]]
"""Yields a file's content from an offset on. A store calls it again for each try.

A chunk's memory may be used again once the next is asked for.
"""

ReadInto = Callable[[int, memoryview], int]
"""`Store.read_into` for one object."""


class MissingObjectError(StorageError):
    """The store answered, and holds nothing under that name."""


@dataclass(frozen=True, slots=True)
class ObjectInfo:
    name: str
    size: int
    sha256: str | None = None
    """The digest that the uploader declared, where the store keeps one."""
    version: str | None = field(default=None, compare=False)
    """Changes when the object is written again: its ETag or its time, where the store has one."""
    md5: str | None = field(default=None, compare=False)
    """What the store has computed, if it looks like an MD5. S3 adds `-N` after N parts."""


class Store(ABC):
    """A folder or prefix. Any thread may use it, also after a fork or in a pickled copy."""

    url: str
    """The store's location with no secret in it, for messages."""

    remote: bool = True
    """Whether a request has latency that more threads can hide."""

    conditional_writes: bool = False
    """Whether it sends a `Condition` to its server, which may still ignore it."""

    @property
    def retries(self) -> int:
        """How many requests this process has had to repeat."""
        return 0

    @abstractmethod
    def stat(self, name: str) -> ObjectInfo | None: ...

    @abstractmethod
    def list(self) -> Iterator[ObjectInfo]:
        """Yield every object at any depth, and nothing if the folder does not exist."""

    def is_folder(self, name: str) -> bool:
        """Return whether `name` is a folder, or a prefix that holds objects."""
        return any(found.name.startswith(name and name + "/") for found in self.list())

    def first_part_bytes(self, name: str) -> int | None:
        """Return the size of the parts that an object was uploaded in, where the store tells."""
        return None

    @abstractmethod
    def read_into(self, name: str, offset: int, buffer: memoryview) -> int:
        """Fill `buffer` in one request. The count falls short only where the object ends."""

    def in_order_reader(self, name: str) -> ReadInto | None:
        """Where a range costs all the bytes before it, return what reads on without that cost."""
        return None

    @abstractmethod
    def read(self, name: str, limit: int) -> bytes:
        """Return a whole object in one request, or its first `limit` bytes if it has more."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Replace an object in one step: a reader sees the old bytes or the new."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove an object, if there is one."""

    def read_versioned(self, name: str, limit: int) -> Versioned:
        """Do what `read` does, and tell the version where the store has conditional writes."""
        return Versioned(self.read(name, limit))

    def write_if(self, name: str, data: bytes, condition: Condition) -> str | None:
        """Do what `write` does and return the new version, or raise `ConditionFailedError`."""
        condition.check()
        self.write(name, data)
        return None

    def delete_if(self, name: str, condition: Condition) -> None:
        condition.check()
        self.delete(name)


class FileStore(Store):
    """A store of files, where a large one is written under another name and then renamed."""

    appends: bool = True
    """Whether `write_from` can keep the start of a file."""

    def write(self, name: str, data: bytes) -> None:
        # Always the same name, so that the next write clears what a crash left.
        folder, slash, last = name.rpartition("/")
        partial = f"{folder}{slash}.{last}.partial"
        self.write_from(partial, 0, lambda at: [data[at:]])
        try:
            self.rename(partial, name)
        except MissingObjectError:  # Perhaps it worked at a try whose reply was lost.
            if self.read(name, len(data) + 1) != data:
                raise

    @abstractmethod
    def write_from(self, name: str, start: int, chunks: Chunks) -> None:
        """Keep the first `start` bytes of a file, and write the rest."""

    @abstractmethod
    def rename(self, name: str, new_name: str) -> None:
        """Move a file within its folder, replacing any that has the new name."""

    @abstractmethod
    def names_in(self, folder: str) -> Iterable[str]:
        """Return the last part of each name directly in `folder`, which need not exist."""


class ObjectStore(FileStore):
    """A store where an object of any size appears only when it is whole and has been checked."""

    conditional_writes = True

    @abstractmethod
    def write_object(
        self, name: str, chunks: Chunks, sha256: str | None, condition: Condition
    ) -> str:
        """Replace an object in one step, keep `sha256` with it, and return its version."""
