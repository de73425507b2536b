"""Checked byte ranges of one shard, from its store. The cache and preloading wrap these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from xxhash import xxh3_64_intdigest

from shardkit.errors import CorruptDataError, InputError
from shardkit.format import frames
from shardkit.format.index import BlockTable
from shardkit.format.manifest import ShardEntry
from shardkit.format.span import Span
from shardkit.memory import ThreadBuffer
from shardkit.shards.counters import Counters, Measure
from shardkit.shards.open_files import OpenFile, open_shared
from shardkit.shards.replacement import replacement_of
from shardkit.shared_file import SharedFile
from shardkit.storage.local import LocalStore
from shardkit.storage.store import MissingObjectError, Store

Value = TypeVar("Value")
BlockUser = Callable[[int, memoryview], Value]
"""Takes a block's number and its tar. The memory is used again, so it must not keep that."""

# A link can flip a bit too, so remote bytes count as damaged only when they stay wrong.
_REMOTE_READS = 3
_stored_buffer, _raw_buffer = ThreadBuffer(), ThreadBuffer()


class IndexPart(NamedTuple):
    number: int
    """0 for the footer with the block table, and from 1 for the sections in the footer's order."""
    span: Span
    description: str = "the index"


class LocalBlock(NamedTuple):
    """Where a block lies in a file of this machine. Its bytes are still to be checked."""

    file: OpenFile | SharedFile
    offset: int
    framed: bool
    """Whether it lies there in its zstd frame, rather than as plain tar."""
    counts_as: Measure | None = None


class Ranges(Protocol):
    def read_index(self, part: IndexPart, decode: Callable[[memoryview], Value]) -> Value:
        """Return `decode(bytes)`. It checks them, and raises CorruptDataError for wrong ones."""

    def read_blocks(
        self, blocks: BlockTable, numbers: range, use: BlockUser[Value], counters: Counters
    ) -> Sequence[Value]:
        """Return `use(number, tar)` for neighbouring blocks, each checked first."""

    def locate(self, blocks: BlockTable, number: int) -> LocalBlock | None: ...


@dataclass(frozen=True, slots=True)
class StoredRanges:
    store: Store
    name: str
    listed: ShardEntry | None = None
    """What the manifest said of it, if a dataset is being read."""

    def read_index(self, part: IndexPart, decode: Callable[[memoryview], Value]) -> Value:
        return self.fetch(part.description, part.span, decode, Counters())

    def read_blocks(
        self, blocks: BlockTable, numbers: range, use: BlockUser[Value], counters: Counters
    ) -> Sequence[Value]:
        entries = {number: blocks[number] for number in numbers}
        start, end = entries[numbers[0]].stored.offset, entries[numbers[-1]].stored.end
        what = f"block {numbers[0]}" if len(numbers) == 1 else f"blocks {numbers[0]}-{numbers[-1]}"

        def decode(data: memoryview) -> list[Value]:
            results = []
            for number, entry in entries.items():
                with counters.timing("decompress_seconds"):
                    stored = data[entry.stored.offset - start : entry.stored.end - start]
                    raw = checked(stored, entry.checksum)
                    if blocks.compressed:
                        if entry.raw_bytes <= frames.MAX_FRAME_BYTES:
                            stored = frames.without_checksum(stored)
                        raw = _raw_buffer.get(entry.raw_bytes)
                        frames.decompress_into(stored, raw)
                results.append(use(number, raw))
            return results

        return self.fetch(what, Span(start, end - start), decode, counters)

    def locate(self, blocks: BlockTable, number: int) -> LocalBlock | None:
        if isinstance(self.store, LocalStore) and (
            file := open_shared(f"{self.store.url}/{self.name}")
        ):
            return LocalBlock(
                file, blocks[number].stored.offset, blocks.compressed, "fetched_bytes"
            )
        return None

    def fetch(
        self, what: str, span: Span, decode: Callable[[memoryview], Value], counters: Counters
    ) -> Value:
        """Return `decode(bytes)`, and put the shard's name on whatever is wrong with them."""
        buffer = _stored_buffer.get(span.size)
        for attempt in range(_REMOTE_READS if self.store.remote else 1):
            if attempt:
                counters.add("retries")
            try:
                with counters.timing("fetch_seconds"):
                    size = self._read(span, buffer, again=attempt > 0)
                counters.add("fetched_bytes", size)
                if size < span.size:
                    raise CorruptDataError(
                        f"the file is cut short, and ends before byte {span.end:,}"
                    )
                return decode(buffer)
            except MissingObjectError:
                raise self._unreadable("the shard is missing") from None
            except CorruptDataError as error:
                problem = str(error)
            except InputError as error:
                raise InputError(f"{self.name}: {error}") from None
        raise self._unreadable(f"{what} cannot be read: {problem}")

    def _read(self, span: Span, buffer: memoryview, again: bool) -> int:
        return self.store.read_into(self.name, span.offset, buffer)

    def _unreadable(self, problem: str) -> CorruptDataError:
        replaced = replacement_of(self.store, self.listed) if self.listed else None
        return CorruptDataError(replaced) if replaced else damage(self.store, self.name, problem)


@dataclass(frozen=True, slots=True)
class IndexedRanges(StoredRanges):
    """The blocks are those of a tar, and the index is a file of the dataset."""

    index: StoredRanges = field(kw_only=True)

    def read_index(self, part: IndexPart, decode: Callable[[memoryview], Value]) -> Value:
        return self.index.read_index(part, decode)

    def _unreadable(self, problem: str) -> CorruptDataError:
        tar = f"its tar {self.store.url}/{self.name} is not as it was indexed"
        return self.index._unreadable(f"{tar}: {problem}")


def checked(data: memoryview, checksum: int) -> memoryview:
    if xxh3_64_intdigest(data) != checksum:
        raise CorruptDataError("it fails its checksum")
    return data


def damage(store: Store, name: str, problem: str) -> CorruptDataError:
    return CorruptDataError(
        f"{name}: {problem}. Run `shardkit verify {store.url}` to see what else is damaged."
    )
