"""What an upload may replace in a store, and in which order.

No manifest may ever list a shard that is absent or different. So a manifest that the upload
would contradict goes before anything is sent, and the new one comes after everything else.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress

from shardkit.errors import InputError, StorageError
from shardkit.format.manifest import MANIFEST_NAME
from shardkit.storage.store import MissingObjectError, Store
from shardkit.transfer.inventory import Source, SourceDataset, SourceFile
from shardkit.transfer.manifests import Published, find_published, publish
from shardkit.transfer.options import UploadOptions
from shardkit.transfer.readback import Fetcher
from shardkit.transfer.tasks import run_all
from shardkit.units import plural

_TAR_HEADER_BYTES = 512


class Destination:
    """Making one looks at the store, changes nothing, and refuses what the options forbid."""

    def __init__(
        self, store: Store, pool: Executor, source: Source, options: UploadOptions
    ) -> None:
        self._store = store
        self._pool = pool
        self._options = options
        self.published: set[str] = set()
        """The shards that a manifest in the store lists just as ours does."""
        self._unpublished: list[SourceDataset] = []
        self._old_manifests: list[str] = []
        self._old_shards: list[str] = []
        if not any(dataset.prefix == "" for dataset in source.datasets):
            self._inspect_for_plain_files(source)
        found = run_all(pool, lambda d: find_published(store, d.prefix), source.datasets)
        for dataset, there in zip(source.datasets, found, strict=True):
            self._inspect(dataset, there)

    @property
    def replaces_a_dataset(self) -> bool:
        return bool(self._old_manifests)

    def make_room(self) -> None:
        run_all(self._pool, self._store.delete, self._old_manifests)
        run_all(self._pool, self._store.delete, self._old_shards)

    def publish(self) -> int:
        """Write the manifests that differ from the store's, and return their number."""
        for dataset in self._unpublished:
            # Hours may have passed since the first shard was checked.
            run_all(self._pool, self._check_still_there, dataset.shards())
            publish(self._store, dataset.manifest_bytes, dataset.prefix)
        return len(self._unpublished)

    def _inspect(self, dataset: SourceDataset, there: Published | None) -> None:
        if there is None or there.data != dataset.manifest_bytes:
            self._unpublished.append(dataset)
        if there is None:
            for first in dataset.shards()[:1]:
                self._spare_foreign_tar(first)
            return
        where = f"{self._store.url}/{dataset.prefix}".rstrip("/")
        if there.manifest is None:
            if not (self._options.overwrite or self._is_repair(dataset)):
                raise InputError(
                    f"{where}/{MANIFEST_NAME} exists and cannot be read: {there.problem}. "
                    "If it is this dataset's, --recheck repairs it; --overwrite replaces any other."
                )
            self._old_manifests.append(dataset.prefix + MANIFEST_NAME)
            return
        ours = set(dataset.manifest.shards)
        self.published.update(dataset.prefix + s.name for s in there.manifest.shards if s in ours)
        if not dataset.manifest.extends(there.manifest):
            self._require_overwrite(where, there.manifest.samples)
            self._retire(dataset.prefix, [s.name for s in there.manifest.shards], dataset.shards())

    def _inspect_for_plain_files(self, source: Source) -> None:
        there = find_published(self._store)
        if there is None or there.manifest is None:
            return
        shards = [entry.name for entry in there.manifest.shards]
        collides = not {MANIFEST_NAME, *shards}.isdisjoint(f.name for f in source.plain_files)
        if collides or source.is_folder:
            self._require_overwrite(self._store.url, there.manifest.samples)
        if collides:
            self._old_manifests.append(MANIFEST_NAME)

    def _spare_foreign_tar(self, shard: SourceFile) -> None:
        """A WebDataset has no manifest, and often names its shards as we name plain ones."""
        if self._options.overwrite or not shard.name.endswith(".tar"):
            return
        with suppress(MissingObjectError):
            header = self._store.read(shard.name, _TAR_HEADER_BYTES)
            if header[257:262] == b"ustar" and not _has_our_owner_and_time(header):
                raise InputError(
                    f"{self._store.url}/{shard.name} is a tar that shardkit did not write. "
                    "Replace it with --overwrite, or upload elsewhere."
                )

    def _is_repair(self, dataset: SourceDataset) -> bool:
        fetcher = Fetcher(self._store, self._pool, self._options.threads)
        return self._options.recheck and any(
            fetcher.holds(shard.name, shard.size, shard.sha256 or "") for shard in dataset.shards()
        )

    def _require_overwrite(self, where: str, samples: int) -> None:
        if not self._options.overwrite:
            raise InputError(
                f"{where} holds another dataset, of {plural(samples, 'sample')}. "
                "Replace it with --overwrite, or upload elsewhere."
            )

    def _retire(self, prefix: str, old_shards: Sequence[str], new: Sequence[SourceFile]) -> None:
        kept = {shard.name for shard in new}
        self._old_manifests.append(prefix + MANIFEST_NAME)
        self._old_shards += (prefix + name for name in old_shards if prefix + name not in kept)

    def _check_still_there(self, shard: SourceFile) -> None:
        found = self._store.stat(shard.name)
        if found is None or found.size != shard.size or found.sha256 not in (None, shard.sha256):
            raise StorageError(
                f"{self._store.url}/{shard.name} was removed or replaced during the upload. "
                "Check that nothing else writes there."
            )


def _has_our_owner_and_time(header: bytes) -> bool:
    from shardkit.format import tar  # It loads NumPy, which an upload otherwise does without.

    ours = tar.header("", 0)
    return all(header[start:end] == ours[start:end] for start, end in [(100, 124), (136, 148)])
