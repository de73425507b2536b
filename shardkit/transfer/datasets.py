"""Sending a dataset: what it may replace in a store, and how it is published there."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

from shardkit.errors import CorruptDataError, InputError, StorageError
from shardkit.format.manifest import MANIFEST_NAME, Manifest
from shardkit.format.publish_state import NewFile
from shardkit.progress import Progress
from shardkit.shards.manifest import StoredManifest
from shardkit.transfer.inventory import SourceDataset
from shardkit.transfer.options import UploadOptions
from shardkit.transfer.publish.changes import listed_names
from shardkit.transfer.publish.foreign_tars import indexed_tars_beside, is_foreign_tar
from shardkit.transfer.publish.local_lock import is_at_rest
from shardkit.transfer.publish.location import Location
from shardkit.transfer.publish.publication import Publication
from shardkit.transfer.publish.state_file import state_at
from shardkit.transfer.sender import Sender, SentFile
from shardkit.transfer.source_file import SourceFile
from shardkit.transfer.tasks import run_all
from shardkit.units import plural


@dataclass(frozen=True, slots=True)
class _Difference:
    """How a dataset differs from what a store has published."""

    is_same: bool = False
    replaces: bool = False
    published: Collection[str] = ()
    """The shards that the store's manifest lists just as ours does."""
    taken: Collection[str] = ()
    """All the files that it lists."""


class DatasetSender:
    """Making one refuses what the options forbid, before anything is sent."""

    def __init__(
        self, dataset: SourceDataset, location: Location, sender: Sender, options: UploadOptions
    ) -> None:
        self.dataset = dataset
        self._location = location
        self._sender = sender
        self._options = options
        try:
            self._expected = self._compare(there := location.manifest())
        except InputError:
            if not _finish_recorded_change(location):
                raise
            self._expected = self._compare(there := location.manifest())
        self._spare_foreign_tars(there)

    @property
    def replaces_a_dataset(self) -> bool:
        return self._expected.replaces

    def send(self, progress: Progress) -> tuple[list[SentFile], bool]:
        """Return what became of each shard, and whether the manifest had to be written."""
        shards = self.dataset.shards()
        # With nothing to do, nothing is written, so this needs no more than the right to read.
        is_settled = self._expected.is_same and is_at_rest(self._location)
        if is_settled and (skipped := self._sender.skip_all(shards)):
            return skipped, False
        with Publication(self._location, self._options.command, progress) as publication:
            difference = self._compare(publication.current)
            files = self._new_files(difference)
            stored = self._stored(files)
            publication.begin()
            try:
                sent = self._sender.send_all(stored, difference.published, publication.fence)
            except CorruptDataError:
                if replaced := self.dataset.replacement():
                    raise StorageError(replaced) from None
                raise
            if difference.is_same:
                publication.tidy()
            else:
                publication.commit(self.dataset.manifest_bytes, files)
        return sent, not difference.is_same

    def _new_files(self, difference: _Difference) -> list[NewFile]:
        def is_staged(name: str) -> bool:
            is_new = self.dataset.prefix + name not in difference.published
            return is_new and (difference.replaces or name in difference.taken)

        files = self.dataset.manifest.files
        return [NewFile(file.name, file.bytes, file.sha256, is_staged(file.name)) for file in files]

    def _stored(self, files: Sequence[NewFile]) -> list[SourceFile]:
        pairs = zip(self.dataset.shards(), files, strict=True)
        return [replace(shard, name=self.dataset.prefix + new.stored_name) for shard, new in pairs]

    def _compare(self, there: StoredManifest | None) -> _Difference:
        dataset = self.dataset
        if there is None:
            return _Difference()
        if there.manifest is None:
            if not there.is_newer and self._is_repair():
                return _Difference()
            if self._options.overwrite:
                return _Difference(replaces=True)
            raise InputError(
                f"{self._location.url}/{MANIFEST_NAME} exists and cannot be read: {there.problem}. "
                "If it is this dataset's, --recheck repairs it; --overwrite replaces any other."
            )
        replaces = not dataset.manifest.extends(there.manifest)
        if replaces:
            _require_overwrite(self._location, there.manifest, self._options)
        shared = set(dataset.manifest.files).intersection(there.manifest.files)
        published = {dataset.prefix + entry.name for entry in shared}
        is_same = there.data == dataset.manifest_bytes
        return _Difference(is_same, replaces, published, set(listed_names(there)))

    def _spare_foreign_tars(self, there: StoredManifest | None) -> None:
        """Refuse to put a plain shard in the place of a WebDataset's tar of the same name."""
        location, names = self._location, [e.name for e in self.dataset.manifest.all_shards]
        if indexed := indexed_tars_beside(there.manifest if there else None).intersection(names):
            raise InputError(
                f"{location.url}/{min(indexed)} is an indexed tar, which shardkit never replaces, "
                "even with --overwrite. Send the dataset elsewhere."
            )
        if self._options.overwrite or (there and not there.manifest):
            return
        unlisted = sorted(set(names).difference(listed_names(there)))
        are_foreign = run_all(
            self._sender.fetcher.pool, partial(is_foreign_tar, location), unlisted
        )
        if name := next(compress(unlisted, are_foreign), None):
            raise InputError(
                f"{location.url}/{name} is a tar that shardkit did not write. Replace it with "
                "--overwrite, or send it elsewhere."
            )

    def _is_repair(self) -> bool:
        holds = self._sender.fetcher.holds
        return self._options.recheck and any(
            holds(shard.name, shard.size, shard.sha256 or "") for shard in self.dataset.shards()
        )


def names_to_replace(
    files: Sequence[SourceFile], is_folder: bool, location: Location, options: UploadOptions
) -> set[str]:
    """Return the names that plain files share with a dataset there, or refuse to send them."""
    there = location.manifest()
    if there is None or there.manifest is None:
        return set()
    shared = {MANIFEST_NAME, *listed_names(there)}.intersection(file.name for file in files)
    if shared or is_folder:
        _require_overwrite(location, there.manifest, options)
    return shared


def replace_dataset(
    files: Sequence[SourceFile], location: Location, sender: Sender, progress: Progress
) -> list[SentFile]:
    """Put plain files in the place of a dataset's own, which ends that dataset."""
    new = []
    for content in map(sender.content, files):
        sha256 = content.digest()  # That of a compressed file settles its size.
        new.append(NewFile(content.name, content.size, sha256, staged=True))
    pairs = zip(files, new, strict=True)
    staged = [replace(file, name=each.stored_name) for file, each in pairs]
    with Publication(location, "upload", progress) as publication:
        publication.begin()
        sent = sender.send_all(staged, fence=publication.fence)
        publication.commit(None, new)
    return [replace(each, replaced=True) for each in sent]


def _finish_recorded_change(location: Location) -> bool:
    if state_at(location).change is None:
        return False
    Publication(location, "upload").close()
    return True


def _require_overwrite(location: Location, there: Manifest, options: UploadOptions) -> None:
    if not options.overwrite:
        raise InputError(
            f"{location.url} holds another dataset, of {plural(there.samples, 'sample')}. "
            "Replace it with --overwrite, or send it elsewhere."
        )
