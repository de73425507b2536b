"""One writer's turn at changing a published dataset, without replacing any of its files."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

from shardkit.errors import StorageError
from shardkit.format.manifest import Manifest, encode_manifest
from shardkit.format.publish_state import JOIN_INPUT_NAME
from shardkit.packing.folder import ShardFolder, ShardPlacer
from shardkit.packing.shards import PackedShard, ShardWriter
from shardkit.progress import Progress
from shardkit.shards.catalog import Catalog
from shardkit.shards.manifest import read_manifest
from shardkit.sources.drafts import Draft
from shardkit.sources.options import PackOptions
from shardkit.storage.opening import Url, open_store
from shardkit.transfer.publish.location import Location
from shardkit.transfer.publish.publication import Publication

_ANY_SIZE = 2**62


class Reviser(AbstractContextManager["Reviser"]):
    """Holds the right to write there from its making until the end of its `with` block."""

    def __init__(self, url: Url, command: str, options: PackOptions, progress: Progress) -> None:
        self.store = open_store(url, options.storage_options)
        self.options, self.progress, self._url = options, progress, str(url).rstrip("/")
        read_manifest(self.store)  # A mistyped path must not become a folder with a lock in it.
        self.location = Location.of(self.store, options.storage_options)
        self.publication = Publication(self.location, command, progress)
        self._has_unpublished = False

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            is_untidy = self._has_unpublished or (self.publication.has_leftovers and not error)
            if is_untidy and self.publication.is_in_touch(error):
                with suppress(StorageError):  # Any failure that led here is the one to report.
                    self.publication.discard()
        finally:
            self.publication.close(error)

    @property
    def manifest(self) -> Manifest:
        current = self.publication.current
        return (current and current.manifest) or read_manifest(self.store)

    def catalog(self, manifest: Manifest | None = None) -> Catalog:
        return Catalog.of(self.store, manifest or self.manifest, self.options.storage_options)

    def begin(self) -> None:
        self.publication.begin()
        self._has_unpublished = True

    def write_shard(
        self, name: str, schema: Mapping[str, Any], drafts: Iterable[Draft]
    ) -> PackedShard:
        """Store one shard, of whatever size, after `begin`. Any thread may call this."""
        options, written = replace(self.options, shard_size=_ANY_SIZE), list[PackedShard]()
        if not name.endswith(".zst"):
            options = replace(options, compression="none")
        folder = ShardFolder(self._placer, self.location.folder, iter([name]))
        writer = ShardWriter(folder, options, schema, lambda shard, _: written.append(shard))
        try:
            for draft in drafts:
                writer.add(draft)
            writer.finish()
        finally:
            writer.close(wait=False)
        return written[0]

    def publish(self, manifest: Manifest) -> None:
        old = {entry.name for entry in self.manifest.all_shards}
        added = [self._placer.new_file(e) for e in manifest.all_shards if e.name not in old]
        self.publication.commit(encode_manifest(manifest), added)
        self._has_unpublished = False

    @property
    def join_input(self) -> str:
        """It lies on this machine, unless a cluster's workers must write it."""
        is_shared = self.store.remote and self.options.scheduler
        return f"{self._url if is_shared else self.location.folder}/{JOIN_INPUT_NAME}"

    def discard_join_input(self) -> None:
        self.publication.discard_join_input(in_store=bool(self.options.scheduler))

    @property
    def _placer(self) -> ShardPlacer:
        return ShardPlacer(self.store, self.publication.fence, staged=False)
