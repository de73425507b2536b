"""The dataset that a pack writes: what its options allow there, and where its shards go."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from itertools import compress, count

from shardkit.errors import CorruptDataError, InputError, StorageError
from shardkit.format.manifest import (
    MANIFEST_NAME,
    PACK_JOURNAL_NAME,
    Manifest,
    ShardEntry,
    encode_manifest,
)
from shardkit.format.publish_state import Receipt
from shardkit.format.shard import SHARD_NAME, shard_name
from shardkit.packing.folder import ShardFolder, ShardPlacer, writing
from shardkit.packing.manifest import check_takes_rows
from shardkit.progress import SILENT, Progress
from shardkit.shards.manifest import find_manifest
from shardkit.sources.inputs import Inputs
from shardkit.sources.options import PackOptions
from shardkit.storage.opening import Url, open_store
from shardkit.threads import ThreadPool
from shardkit.transfer.publish.changes import listed_names
from shardkit.transfer.publish.foreign_tars import indexed_tars_beside, is_foreign_tar, is_shard
from shardkit.transfer.publish.location import Location
from shardkit.transfer.publish.publication import Publication

_THREADS = 16


class PackOutput(AbstractContextManager["PackOutput"]):
    """Holds the right to write there from its making until `close`."""

    def __init__(
        self, url: Url, options: PackOptions, progress: Progress = SILENT, beside_tars: bool = False
    ) -> None:
        """`beside_tars` is for a writer of indexes, to which no tar's name is in the way."""
        self.store = open_store(url, options.storage_options)
        self._options, self._beside_tars = options, beside_tars
        self._location = Location.of(self.store, options.storage_options)
        folder = self._location.folder
        if os.path.exists(folder) and not folder.is_dir():
            raise InputError(f"{folder} is a file, expected a folder to pack into.")
        self.journal_path = folder / PACK_JOURNAL_NAME
        self.publication = Publication(self._location, "pack", progress)
        current = self.publication.current
        self._published = current.manifest if current else None
        self.base = self._published if options.append else None
        """The dataset that is being appended to."""
        self._is_replacing = current is not None and self.base is None
        self._has_begun = False
        self._strays: list[str] = []
        self._own_names: set[str] = set()
        self._tars_here: list[str] = []
        try:
            self._inspect()
            check_takes_rows(self.base, self.store.url)
        except BaseException as error:
            self.close(error)
            raise

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.close(error)

    @property
    def placer(self) -> ShardPlacer:
        return ShardPlacer(self.store, self.publication.fence, self._is_replacing)

    def check_apart(self, inputs: Inputs) -> None:
        """Refuse inputs that this pack would remove or replace."""
        resolve = str if self.store.remote else os.path.realpath
        here = resolve(self.store.url)
        for number, name in enumerate(inputs.names()):
            if SHARD_NAME.fullmatch(name.rpartition("/")[2]):
                url = inputs[number].url
                if resolve(url).rpartition("/")[0] == here:
                    raise InputError(f"{url} lies in the destination. Pack into another folder.")

    def may_delete(self, name: str) -> bool:
        """Whether a file here is one of shardkit's own, which a writer may remove."""
        return name in self._own_names

    def check_allowed(self) -> None:
        """Refuse to touch a dataset, unless the options say what to do with it."""
        if self._published and not (self._options.append or self._options.overwrite):
            joining = "" if self._beside_tars else " For new fields of its samples, use --join."
            raise InputError(
                f"{self.store.url} holds a dataset already. Add to it with --append, replace it "
                f"with --overwrite, or pack elsewhere.{joining}"
            )

    def begin(self, kept: Sequence[ShardEntry] = ()) -> None:
        """Get ready for shards. On a disk, first free the space of leftovers other than `kept`."""
        self.publication.begin()
        with writing(self.journal_path):
            self.journal_path.touch()
        self._has_begun = True
        if not self.store.remote:
            self.publication.discard([self.placer.stored(entry).name for entry in kept])

    @property
    def first_number(self) -> int:
        shards = self.base.shards if self.base else ()
        names = [*(entry.name for entry in shards), *(() if self._beside_tars else self._tars_here)]
        numbers = [int(match[1]) for match in map(SHARD_NAME.fullmatch, names) if match]
        return max(numbers, default=-1) + 1

    def folder(self, kept: int = 0) -> ShardFolder:
        """Return the place for the shards that follow `kept` new ones."""
        compressed = self._options.zstd_level is not None
        names = (shard_name(number, compressed) for number in count(self.first_number + kept))
        return ShardFolder(self.placer, self._location.folder, names)

    def publish(self, manifest: Manifest, receipt: Receipt) -> None:
        self.check_allowed()
        added = [self.placer.new_file(entry) for entry in manifest.shards[receipt.first :]]
        data = encode_manifest(manifest)
        self._has_begun = False  # Whatever fails from here on, the shards are worth keeping.
        # A cluster leaves the short shards that it has merged.
        self.publication.has_leftovers |= bool(self._strays or self._options.scheduler)
        appends, purged = self._options.append, manifest.purged_samples
        receipt = replace(receipt, appends=appends, purged_samples=purged)
        self.publication.commit(data, added, receipt)

    def added_by(self, receipt: Receipt) -> Sequence[ShardEntry]:
        return receipt.shards_in(self._published.shards if self._published else ())

    def base_of(self, receipt: Receipt) -> Manifest | None:
        return receipt.base_in(self._published.shards if self._published else ())

    def confirm(self, receipt: Receipt) -> int:
        """End as the second run of a pack that is published. Return the dataset's samples."""
        self._has_begun = False
        self.publication.acknowledge(receipt)
        self.publication.tidy()
        return self._published.samples if self._published else 0

    def discard(self) -> None:
        """Remove all that was written, for a pack that has nothing to carry on from."""
        if self._has_begun:
            with suppress(StorageError):  # The failure that led here is the one to report.
                self.publication.discard()

    def close(self, error: BaseException | None = None) -> None:
        try:
            if isinstance(error, CorruptDataError):
                # It is no damage if another writer has taken over and replaced what was read.
                self.publication.fence.seconds_left()
        finally:
            self.publication.close(error)

    def _inspect(self) -> None:
        # Only the input tells whether this is the second run of the pack that made the dataset.
        if all(receipt.first for receipt in self.publication.receipts):
            self.check_allowed()
        current, location = self.publication.current, self._location
        listed = set(listed_names(current))
        strays = sorted(filter(SHARD_NAME.fullmatch, set(location.names()) - listed))
        self._strays = strays = self._without_indexed_tars(strays)
        self._own_names = listed.union(strays)
        if current and not current.manifest:
            if not (current.is_newer or any(is_shard(location, name) for name in strays)):
                raise InputError(
                    f"{location.url}/{MANIFEST_NAME} does not belong to a shardkit dataset, and "
                    "packing would replace it. Move it, or pack elsewhere."
                )
            if current.is_newer or not self._options.overwrite:
                find_manifest(self.store)  # It says what is wrong.
        if self.publication.has_leftovers:
            # An unfinished writer's shards may be damaged, but an `index` leaves tars beside them.
            with ThreadPool(_THREADS) as pool:
                are_foreign = pool.map(partial(is_foreign_tar, location), strays)
                strays = list(compress(strays, are_foreign))
        self._check_strays(strays)

    def _without_indexed_tars(self, names: list[str]) -> list[str]:
        """WebDataset's tars often have the names that plain shards have. None may be replaced."""
        if self._beside_tars:
            with ThreadPool(_THREADS) as pool:
                are_ours = list(pool.map(partial(is_shard, self._location), names))
            tars = {name for name, is_ours in zip(names, are_ours, strict=True) if not is_ours}
        else:
            tars = indexed_tars_beside(self._published)
            if not self.base:
                self._check_strays(sorted(tars.intersection(names)))
        self._tars_here = [name for name in names if name in tars and name.endswith(".tar")]
        return sorted(set(names).difference(self._tars_here))

    def _check_strays(self, names: Sequence[str]) -> None:
        """Beside a sound manifest, our own unlisted shards can only be an unfinished writer's."""
        for name in names:
            if not is_shard(self._location, name):
                raise InputError(
                    f"{self.store.url}/{name} is not a shardkit shard, so packing will not remove "
                    "it, even with --overwrite. Move it, or pack elsewhere."
                )
        if names and not (self._published or self._options.overwrite):
            raise InputError(
                f"{self.store.url} holds {names[0]} and no manifest. Move the shards, pack "
                "elsewhere, or replace them with --overwrite."
            )
