"""Finding all that is wrong with one stored file or shard."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from xxhash import xxh3_64

from shardkit.errors import ShardkitError, StorageError
from shardkit.format.index import BlockEntry
from shardkit.format.manifest import ShardEntry
from shardkit.progress import Progress
from shardkit.shards.reader import ShardReader
from shardkit.storage.retry import GaveUpError
from shardkit.storage.store import Store
from shardkit.transfer.findings import Finding
from shardkit.transfer.readback import Fetcher, Readback

# The shard reader's own advice, which would be odd coming from `verify`.
_ADVICE = ". Run `shardkit verify"
_WRONG_SHA256 = "its SHA-256 is not the manifest's, though every block and the index are sound"


@dataclass(frozen=True, slots=True)
class ListedShard:
    entry: ShardEntry
    """Its name includes the dataset's prefix."""
    first_sample: int | None
    """None for a layer's shard, whose samples need not be neighbours."""
    copy: Store | None = None
    """Has the same shard, whose index may name the samples when this one's cannot."""
    tar_store: Store | None = None
    """Holds its indexed tar, if that does not lie below the dataset's folder."""
    with_tar: bool = True


@dataclass(frozen=True, slots=True)
class Inspector:
    fetcher: Fetcher
    quick: bool
    progress: Progress

    def check_file(self, name: str, size: int, sha256: str) -> list[Finding]:
        try:
            findings = list(self._check_listing(name, size, sha256))
            if findings or self.quick or self.fetcher.holds(name, size, sha256, self.progress):
                return findings
        except GaveUpError:
            raise
        except StorageError as error:
            return [_unreadable(name, error)]
        return [Finding("content", name, "its content differs from the local file's")]

    def check_shard(self, listed: ListedShard) -> list[Finding]:
        try:
            return self._check_shard(listed)
        except GaveUpError:
            raise
        except StorageError as error:
            return [self._on_every_sample(_unreadable(listed.entry.name, error), listed)]

    def _check_listing(self, name: str, size: int, sha256: str) -> Iterator[Finding]:
        found = self.fetcher.store.stat(name)
        if found is None:
            yield Finding("missing", name, "it is missing")
        elif found.size != size:
            yield Finding("size", name, f"it has {found.size:,} bytes, expected {size:,}")
        elif found.sha256 not in (None, sha256):
            yield Finding("digest", name, "it was uploaded with another SHA-256")

    def _check_shard(self, listed: ListedShard) -> list[Finding]:
        entry = listed.entry
        findings = list(self._check_listing(entry.name, entry.bytes, entry.sha256))
        if findings and findings[0].kind == "missing":
            return [self._on_every_sample(findings[0], listed)]
        try:
            shard = ShardReader.open(self.fetcher.store, entry)
        except StorageError:
            raise
        except ShardkitError as error:
            # A shard that is cut short or is another has no sound index, which is the same fault.
            cause = findings[0] if findings else _in_the_index(entry.name, error)
            return [self._on_every_sample(cause, listed), *self._blocks_by_copy(listed, findings)]
        if entry.tar:
            return (findings or self._check_index_file(shard, entry)) + self._check_tar(
                shard, listed
            )
        if self.quick:
            return findings + _check_sections(shard)
        readback = Readback(self.fetcher, entry.name, entry.bytes)
        if readback.sha256(self.progress) == entry.sha256:
            return findings
        sha256, damaged = _scan(readback.chunks(), shard.blocks)
        if sha256 == entry.sha256:  # It was the link.
            return findings
        findings += self._in_blocks(damaged, shard, listed) + _check_sections(shard)
        return findings or [Finding("content", entry.name, _WRONG_SHA256)]

    def _check_index_file(self, shard: ShardReader, entry: ShardEntry) -> list[Finding]:
        findings = _check_sections(shard)
        if findings or self.quick:
            return findings
        is_sound = self.fetcher.holds(entry.name, entry.bytes, entry.sha256, self.progress)
        return [] if is_sound else [Finding("content", entry.name, _WRONG_SHA256)]

    def _check_tar(self, shard: ShardReader, listed: ListedShard) -> list[Finding]:
        tar, store = listed.entry.tar, listed.tar_store or self.fetcher.store
        if not (tar and listed.with_tar):
            return []
        fetcher = replace(self.fetcher, store=store)
        findings = list(
            replace(self, fetcher=fetcher)._check_listing(tar.name, tar.bytes, tar.sha256)
        )
        if findings and findings[0].kind == "missing":
            findings = [self._on_every_sample(findings[0], listed)]
        elif not self.quick:
            readback = Readback(fetcher, tar.name, tar.bytes)
            if readback.sha256(self.progress) != tar.sha256:
                sha256, damaged = _scan(readback.chunks(), shard.blocks)
                findings += self._in_blocks(damaged, shard, listed)
                if sha256 != tar.sha256 and not findings:
                    findings = [Finding("content", tar.name, _WRONG_SHA256)]
        name = f"{store.url}/{tar.name}" if listed.tar_store else tar.name
        return [replace(finding, name=name) for finding in findings]

    def _blocks_by_copy(self, listed: ListedShard, findings: Sequence[Finding]) -> list[Finding]:
        """Check the blocks of a shard whose index is damaged, if a copy has that index."""
        if self.quick or findings or listed.copy is None or listed.entry.tar:
            return []
        try:
            shard = ShardReader.open(listed.copy, listed.entry)
        except ShardkitError:
            return []
        readback = Readback(self.fetcher, listed.entry.name, listed.entry.bytes)
        return self._in_blocks(_scan(readback.chunks(), shard.blocks)[1], shard, listed)

    def _in_blocks(
        self, numbers: Sequence[int], shard: ShardReader, listed: ListedShard
    ) -> list[Finding]:
        keys = self._keys(listed) if numbers else []
        findings = []
        for number in numbers:
            start, end = shard.blocks.starts[number : number + 2].tolist()
            problem = f"block {number} fails its checksum"
            first = None if listed.first_sample is None else listed.first_sample + start
            samples = (end - start, first, keys[start:end])
            findings.append(Finding("block", shard.name, problem, number, *samples))
        return findings

    def _on_every_sample(self, finding: Finding, listed: ListedShard) -> Finding:
        samples, first = listed.entry.samples, listed.first_sample
        return replace(finding, samples=samples, first_sample=first, keys=self._keys(listed))

    def _keys(self, listed: ListedShard) -> list[str]:
        for store in filter(None, (listed.copy, self.fetcher.store)):
            with suppress(ShardkitError):
                return ShardReader.open(store, listed.entry).keys()
        return []


def _scan(chunks: Iterable[memoryview], blocks: Sequence[BlockEntry]) -> tuple[str, list[int]]:
    """Return the SHA-256 of a shard, and the blocks that fail their checksums."""
    whole, block = hashlib.sha256(), xxh3_64()
    number, filled, damaged = 0, 0, []
    for chunk in chunks:
        whole.update(chunk)
        while chunk and number < len(blocks):
            entry = blocks[number]
            piece = chunk[: entry.stored.size - filled]
            block.update(piece)
            chunk, filled = chunk[len(piece) :], filled + len(piece)
            if filled == entry.stored.size:
                if block.intdigest() != entry.checksum:
                    damaged.append(number)
                block, number, filled = xxh3_64(), number + 1, 0
    return whole.hexdigest(), [*damaged, *range(number, len(blocks))]


def _check_sections(shard: ShardReader) -> list[Finding]:
    findings = []
    for read in (
        shard.keys,
        shard.tags,
        shard.file_names,
        shard.totals,
        shard.places,
        shard.lengths,
        shard.labels,
    ):
        try:
            read()
        except StorageError:
            raise
        except ShardkitError as error:
            findings.append(_in_the_index(shard.name, error))
    return findings


def _in_the_index(name: str, error: ShardkitError) -> Finding:
    return Finding("index", name, str(error).removeprefix(f"{name}: ").partition(_ADVICE)[0])


def _unreadable(name: str, error: StorageError) -> Finding:
    return Finding("unreadable", name, str(error).rstrip("."))
