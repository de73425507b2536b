"""One shard in a store. Nothing leaves here unchecked."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from xxhash import xxh3_64_intdigest

from shardkit.errors import CorruptDataError, InputError
from shardkit.format import frames, index
from shardkit.format.footer import FOOTER_BYTES, Footer, SectionEntry, decode_footer, footer_offset
from shardkit.format.index import BlockEntry, BlockTable, FileNames, Tag
from shardkit.format.manifest import ShardEntry
from shardkit.format.span import Span
from shardkit.memory import ThreadBuffer
from shardkit.shards.counters import Counters
from shardkit.storage.store import MissingObjectError, Store

Value = TypeVar("Value")

# A link can flip a bit too, so remote bytes count as damaged only when they stay wrong.
_REMOTE_READS = 3
_stored_buffer, _raw_buffer = ThreadBuffer(), ThreadBuffer()


class Shard:
    """A shard whose footer and block table have been fetched."""

    def __init__(self, store: Store, name: str, footer: Footer, blocks: BlockTable) -> None:
        self.store = store
        self.name = name
        self.footer = footer
        self.blocks = blocks

    @classmethod
    def open(cls, store: Store, entry: ShardEntry) -> "Shard":
        """Open the shard that a manifest lists, in one request."""
        start = max(0, entry.footer_offset - index.most_blocks_bytes(entry.blocks))
        tail = Span(start, entry.footer_offset + FOOTER_BYTES - start)

        def decode(data: memoryview) -> "Shard":
            footer = decode_footer(data[-FOOTER_BYTES:].tobytes())
            if f"{footer.checksum:016x}" != entry.footer_checksum:
                raise CorruptDataError("the footer is not the one that the manifest lists")
            place = _section_entry(footer, index.BLOCKS)
            section = data[place.stored.offset - start :][: place.stored.size]
            blocks = index.decode_blocks(_checked(section, place.checksum))
            if (len(blocks), blocks.starts[-1]) != (entry.blocks, entry.samples):
                raise CorruptDataError("its counts are not the ones that the manifest lists")
            return cls(store, entry.name, footer, blocks)

        return _fetch(store, entry.name, "the index", tail, decode)

    @classmethod
    def open_alone(cls, store: Store, name: str) -> "Shard":
        """Open a shard with no manifest to vouch for it."""
        found = store.stat(name)
        if found is None:
            raise InputError(f"{store.url}/{name} does not exist.")
        trailer = frames.SEEK_TRAILER.size
        end = Span(max(0, found.size - trailer), trailer)
        at = _fetch(store, name, "the index", end, lambda d: footer_offset(found.size, bytes(d)))
        place = Span(at, FOOTER_BYTES)
        footer = _fetch(store, name, "the index", place, lambda data: decode_footer(bytes(data)))
        blocks = _fetch_section(store, name, footer, index.BLOCKS, index.decode_blocks)
        return cls(store, name, footer, blocks)

    def keys(self) -> list[str]:
        return self._section(index.KEYS, index.decode_keys)

    def tags(self) -> dict[str, list[Tag]]:
        return self._section(index.TAGS, index.decode_tags)

    def file_names(self) -> list[FileNames]:
        return self._section(index.FILES, index.decode_file_names)

    def schema(self) -> dict[str, Any]:
        return self._section(index.SCHEMA, lambda data, _: dict(*index.decode_values(data)))

    def read_block(self, number: int, use: Callable[[memoryview], Value]) -> Value:
        """Return `use(tar)` for a block. The memory is used again, so `use` must not keep it."""
        return self.read_blocks(range(number, number + 1), lambda _, raw: use(raw))[0]

    def read_blocks(
        self,
        numbers: range,
        use: Callable[[int, memoryview], Value],
        counters: Counters | None = None,
    ) -> Sequence[Value]:
        """Return `use(number, tar)` for neighbouring blocks, which take one request together."""
        counters = counters or Counters()
        entries = {number: self.blocks[number] for number in numbers}
        start, end = entries[numbers[0]].stored.offset, entries[numbers[-1]].stored.end
        what = f"block {numbers[0]}" if len(numbers) == 1 else f"blocks {numbers[0]}-{numbers[-1]}"

        def decode(data: memoryview) -> list[Value]:
            results = []
            for number, entry in entries.items():
                with counters.timing("decompress_seconds"):
                    stored = data[entry.stored.offset - start : entry.stored.end - start]
                    raw = self._raw(_checked(stored, entry.checksum), entry)
                results.append(use(number, raw))
            return results

        return _fetch(self.store, self.name, what, Span(start, end - start), decode, counters)

    def _raw(self, stored: memoryview, entry: BlockEntry) -> memoryview:
        if not self.blocks.compressed:
            return stored
        raw = _raw_buffer.get(entry.raw_bytes)
        frames.decompress_into(stored, raw)
        return raw

    def _section(self, section: str, decode: Callable[[memoryview, BlockTable], Value]) -> Value:
        return _fetch_section(
            self.store, self.name, self.footer, section, lambda data: decode(data, self.blocks)
        )


def damage(store: Store, name: str, problem: str) -> CorruptDataError:
    return CorruptDataError(
        f"{name}: {problem}. Run `shardkit verify {store.url}` to see what else is damaged."
    )


def _fetch(
    store: Store,
    name: str,
    what: str,
    span: Span,
    decode: Callable[[memoryview], Value],
    counters: Counters | None = None,
) -> Value:
    """Return `decode(bytes)`, and put the shard's name on whatever is wrong with them."""
    counters = counters or Counters()
    buffer = _stored_buffer.get(span.size)
    for attempt in range(_REMOTE_READS if store.remote else 1):
        if attempt:
            counters.add("retries")
        try:
            with counters.timing("fetch_seconds"):
                size = store.read_into(name, span.offset, buffer)
            counters.add("fetched_bytes", size)
            if size < span.size:
                raise CorruptDataError(f"the file is cut short, and ends before byte {span.end:,}")
            return decode(buffer)
        except MissingObjectError:
            raise damage(store, name, "the shard is missing") from None
        except CorruptDataError as error:
            problem = str(error)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    raise damage(store, name, f"{what} cannot be read: {problem}")


def _fetch_section(
    store: Store, name: str, footer: Footer, section: str, decode: Callable[[memoryview], Value]
) -> Value:
    try:
        place = _section_entry(footer, section)
    except CorruptDataError as error:
        raise damage(store, name, str(error)) from None
    what = f"the index section `{section}`"
    return _fetch(store, name, what, place.stored, lambda d: decode(_checked(d, place.checksum)))


def _section_entry(footer: Footer, section: str) -> SectionEntry:
    if section not in footer.sections:
        raise CorruptDataError(f"the footer lists no section `{section}`")
    return footer.sections[section]


def _checked(data: memoryview, checksum: int) -> memoryview:
    if xxh3_64_intdigest(data) != checksum:
        raise CorruptDataError("it fails its checksum")
    return data
