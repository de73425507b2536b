"""One pass over a tar that another program wrote, which gives its index."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any, BinaryIO, NamedTuple

from xxhash import xxh3_64_intdigest

from shardkit.errors import InputError
from shardkit.format import index, lengths, places
from shardkit.format.block import StoredBlock
from shardkit.format.entries import TarEntry
from shardkit.format.foreign_tar import CutHeaderError, FieldSpans, TarMember, read_member
from shardkit.format.frames import MAX_FRAME_BYTES
from shardkit.format.limits import MAX_BLOCK_BYTES, MAX_SECTION_BYTES
from shardkit.format.manifest import SAMPLES_LAYOUT
from shardkit.format.names import is_field
from shardkit.format.shard import ShardEncoder
from shardkit.format.span import Span
from shardkit.format.tar import RECORD
from shardkit.memory import ThreadBuffer
from shardkit.packing.shards import PackedShard
from shardkit.sources.classes import CLASS_FIELD, class_number
from shardkit.sources.compressed import compression_of
from shardkit.sources.inputs import InputFile, first_few
from shardkit.threads import pause
from shardkit.units import MiB, format_size, plural

_BLOCK_BYTES = MiB
# A request has latency to spread, and a disk's chunk should stay in the processor's cache.
_REMOTE_CHUNK_BYTES, _LOCAL_CHUNK_BYTES = 8 * MiB, 2 * MiB
_BLOCKS_A_FRAME = 64
_SPARE_BYTES = 6 * MiB
_REPACK = "`shardkit pack` takes such a tar, and writes shards of its own."

_memory = ThreadBuffer()


class TarTask(NamedTuple):
    file: InputFile
    folder: str
    name: str
    """With `folder`, where the manifest will say that the tar lies."""
    index_name: str


class TarIndex(NamedTuple):
    shard: PackedShard | None
    """None for a tar that holds no sample."""
    data: bytes
    warnings: Sequence[str]


class _ClosedBlock(NamedTuple):
    stored: Span
    samples: int
    checksum: int
    lengths: dict[str, lengths.Lengths]
    values: dict[str, object]
    """What it adds to each section of the index."""


def scan_tar(task: TarTask, advance: Callable[[int], None] = lambda _: None) -> TarIndex:
    with task.file.open() as stored:
        if compression := compression_of(stored):
            raise InputError(
                f"{task.file.url} is compressed with {compression}, so it cannot be read in "
                "ranges. Decompress it, or use `shardkit pack`."
            )
        return _TarScan(task, _TarBuffer(stored, task.file, advance)).run()


class _TarBuffer:
    """The bytes that have been read, from the start of the open block on."""

    def __init__(self, stored: BinaryIO, file: InputFile, advance: Callable[[int], None]) -> None:
        self._stored: Any = stored
        self._url, self._advance = file.url, advance
        self._chunk_bytes = _REMOTE_CHUNK_BYTES if file.store.remote else _LOCAL_CHUNK_BYTES
        self._memory, self._start = _memory.get(self._chunk_bytes + _SPARE_BYTES), 0
        self.size, self.sha256 = file.size(), hashlib.sha256()
        self.offset = 0
        """Where `data` starts in the tar, as `_start` says of the memory."""
        self.data = self._memory[:0]

    @property
    def left(self) -> int:
        """The bytes from `offset` to the end of the tar."""
        return self.size - self.offset

    def extend(self, count: int) -> None:
        """Read on until `data` has `count` bytes, or the rest of the tar."""
        if len(self.data) >= min(count, self.left):
            return
        if count > MAX_BLOCK_BYTES:
            raise InputError(
                f"{self._url} holds a sample or a file of over {format_size(MAX_BLOCK_BYTES)}, "
                "which is the limit. Cut it into smaller ones."
            )
        pause(0)
        held, wanted = (
            len(self.data),
            min(self.left, max(count, len(self.data) + self._chunk_bytes)),
        )
        if self._start + wanted > len(self._memory):
            if wanted > len(self._memory):
                self._memory = memoryview(bytearray(wanted + wanted // 4))
            self._memory[:held], self._start = self.data, 0
        self.data = self._memory[self._start : self._start + wanted]
        new = self.data[held:]
        if self._stored.readinto(new) < len(new):
            raise InputError(f"{self._url} shrank while it was being read.")
        self.sha256.update(new)
        self._advance(len(new))

    def drop(self, count: int) -> None:
        self.offset, self.data = self.offset + count, self.data[count:]
        self._start += count


class _TarScan:
    """Offsets count from the start of the open block."""

    def __init__(self, task: TarTask, buffer: _TarBuffer) -> None:
        self._task, self._url, self._buffer = task, task.file.url, buffer
        self._index = bytearray()
        self._encoder = ShardEncoder(self._index.extend, False, {"layout": SAMPLES_LAYOUT})
        self._samples: list[tuple[str, FieldSpans]] = []
        """Those of the open block."""
        self._seen: dict[str, tuple[str, ...]] = {}
        """The fields of the first sample that had each key."""
        self._shapes: dict[tuple[str, ...], tuple[str, ...]] = {}
        """One tuple for all the samples that have the same fields."""
        self._counts: Counter[tuple[str, ...]] = Counter()
        self._names: set[str] = set()
        self._closed: list[_ClosedBlock] = []
        self._key_bytes = 0
        self._has_classes = False
        self._repeated: list[str] = []
        self._left_out: list[str] = []
        self._warnings: list[str] = []

    def run(self) -> TarIndex:
        self._check_end(self._read_members())
        if not self._samples:
            return TarIndex(None, b"", [f"Left out {self._url}, which holds no sample."])
        self._close_block(self._buffer.left)
        self._encode_closed()
        task, buffer, fields = self._task, self._buffer, Counter[str]()
        for shape, count in self._counts.items():
            fields.update(dict.fromkeys(shape, count))
        tar = TarEntry(task.folder, task.name, buffer.size, buffer.sha256.hexdigest())
        entry = replace(self._encoder.finish(task.index_name), tar=tar)
        shard = PackedShard(entry, dict(fields), [CLASS_FIELD] * self._has_classes, 0, None)
        return TarIndex(shard, bytes(self._index), self._all_warnings())

    def _read_members(self) -> int:
        """Return where the archive ends."""
        at, last_key, fields = 0, None, FieldSpans()
        while member := self._member(at):
            name, _, start, stop = member
            if named := member.key_and_field():
                key, field = named
                if key != last_key:
                    if self._samples and max(at, stop - _BLOCK_BYTES // 8) >= _BLOCK_BYTES:
                        self._close_block(at)
                        start, stop = start - at, stop - at
                    self._samples.append((last_key := key, fields := {}))
                if field in fields:
                    raise InputError(f"{self._url} holds {name} twice in a row. {_REPACK}")
                fields[field] = start, stop
            elif not member.is_folder:
                self._left_out.append(name)
            at = stop + -stop % RECORD
            if at > self._buffer.left:
                raise InputError(f"{self._url} is cut off inside {name}.")
        return at

    def _member(self, at: int) -> TarMember | None:
        buffer, ahead = self._buffer, RECORD
        while at < buffer.left or not at:
            try:
                return read_member(buffer.data, at, check=True)
            except CutHeaderError:
                if len(buffer.data) == buffer.left:
                    raise self._bad_header(at, "the file ends in a header") from None
                buffer.extend(max(at, len(buffer.data)) + ahead)
                ahead *= 2
            except ValueError as error:
                raise self._bad_header(at, str(error)) from None
        return None

    def _bad_header(self, at: int, problem: str) -> InputError:
        if "sparse" in problem:
            return InputError(f"{self._url} holds a sparse file. {_REPACK}")
        if not (offset := self._buffer.offset + at):
            return InputError(f"{self._url} is not a tar archive.")
        return InputError(f"{self._url} is damaged at byte {offset:,}: {problem}.")

    def _check_end(self, at: int) -> None:
        buffer, checked = self._buffer, at
        if at == buffer.left:
            self._warnings.append(f"{self._url} has no end-of-archive marker, and may be cut off.")
        while checked < buffer.left:
            buffer.extend(checked + _BLOCK_BYTES)
            if buffer.data[checked:].tobytes().strip(b"\0"):
                raise InputError(
                    f"{self._url} goes on after its end-of-archive marker, where WebDataset stops "
                    f"reading. If it is several archives, {_REPACK}"
                )
            checked = len(buffer.data)
        buffer.extend(buffer.left)

    def _close_block(self, size: int) -> None:
        raw, samples = self._buffer.data[:size], self._samples
        self._check_samples()
        values: dict[str, object] = {index.KEYS: [key for key, _ in samples], index.TAGS: {}}
        if CLASS_FIELD in self._names:
            spans = [fields.get(CLASS_FIELD, (0, 0)) for _, fields in samples]
            classes = [class_number(raw[start:stop]) for start, stop in spans]
            if classes.count(None) < len(classes):
                values[index.TAGS], self._has_classes = {CLASS_FIELD: classes}, True
        if len(samples) * places.LEAST_MEAN_BYTES <= size <= MAX_FRAME_BYTES:
            values[index.PLACES] = [(key, places.plain_places(raw, own)) for key, own in samples]
        if found := self._lengths(raw):
            values[index.LENGTHS] = lengths.to_value(found)
        stored = Span(self._buffer.offset, size)
        self._closed.append(
            _ClosedBlock(stored, len(samples), xxh3_64_intdigest(raw), found, values)
        )
        if len(self._closed) >= _BLOCKS_A_FRAME:
            self._encode_closed()
        self._buffer.drop(size)
        self._samples = []

    def _lengths(self, raw: memoryview) -> dict[str, lengths.Lengths]:
        if not (arrays := list(filter(lengths.is_npy, self._names))):
            return {}
        contents = [
            {name: raw[slice(*fields[name])] for name in arrays if name in fields}
            for _, fields in self._samples
        ]
        return lengths.array_lengths(contents, arrays)

    def _encode_closed(self) -> None:
        """The first block brings the values of all, since a zstd frame each would cost far more."""
        closed, self._closed = self._closed, []
        names = sorted({index.FILES}.union(*(block.values for block in closed)))
        pieces = {n: index.encode_values(block.values.get(n) for block in closed) for n in names}
        for stored, samples, checksum, found, _ in closed:
            block = StoredBlock(b"", (), stored.size, samples, checksum, checksum, pieces, found)
            self._encoder.describe(block, stored)
            pieces = dict.fromkeys(names, b"")

    def _check_samples(self) -> None:
        """Count the open block's samples by their fields, and refuse what cannot be indexed."""
        for key, fields in self._samples:
            shape = self._shapes.get(shape := tuple(fields)) or self._new_shape(shape)
            self._counts[shape] += 1
            if (earlier := self._seen.get(key)) is None:
                self._seen[key] = shape
            elif fields.keys().isdisjoint(earlier):
                raise InputError(
                    f"{self._url}: the files of the sample {key!r} are not neighbours, so "
                    f"WebDataset would see several samples. {_REPACK}"
                )
            else:
                self._repeated.append(key)
            self._key_bytes += len(key.encode(errors="surrogateescape")) + 5
        if self._key_bytes > MAX_SECTION_BYTES:
            raise InputError(f"{self._url} has too many samples for one index. {_REPACK}")

    def _new_shape(self, shape: tuple[str, ...]) -> tuple[str, ...]:
        for field in filterfalse(is_field, shape):
            raise InputError(f"{self._url}: {field!r} cannot be a field. {_REPACK}")
        self._names.update(shape)
        return self._shapes.setdefault(shape, shape)

    def _all_warnings(self) -> list[str]:
        warnings = list(self._warnings)
        if names := self._left_out:
            warnings.append(
                f"Left out of {self._url}, as WebDataset does with links and with what is not "
                f"named like key.field: {plural(len(names), 'member')} ({first_few(names)})."
            )
        if keys := self._repeated:
            warnings.append(
                f"{self._url} has several samples with one key ({first_few(map(repr, keys))}). "
                "All are kept, and cannot be looked up or joined to by that key."
            )
        return warnings
