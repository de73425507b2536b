"""What `upload` and `copy` do, once they know what the source holds."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shardkit.errors import StorageError, UsageError, warn
from shardkit.format.manifest import MANIFEST_NAME
from shardkit.format.publish_state import NewFile
from shardkit.progress import Progress
from shardkit.storage.local import LocalStore
from shardkit.storage.opening import StorageOptions, Url
from shardkit.storage.store import Store
from shardkit.transfer.datasets import DatasetSender, names_to_replace, replace_dataset
from shardkit.transfer.inventory import Inventory, place
from shardkit.transfer.journal import UploadJournal
from shardkit.transfer.options import UploadOptions
from shardkit.transfer.publish.foreign_tars import indexed_tars_beside
from shardkit.transfer.publish.location import Location
from shardkit.transfer.sender import Sender, SentFile
from shardkit.transfer.source_file import ObjectPath, SourceFile, path_in, reading
from shardkit.transfer.tasks import run_all
from shardkit.units import MB, format_size, plural

_Locator = Callable[[str], Location]
"""Takes the prefix of a dataset."""

_COMPRESSED_SUFFIX = ".zst"
_MANY_FILES = 1000
_REQUESTS_A_FILE = 3
_SHARD_BYTES, _REQUESTS_A_SHARD = 256 * MB, 38


@dataclass(frozen=True, slots=True)
class UploadResult:
    """The counts of files and bytes leave manifests out."""

    url: str
    files: int = 0
    bytes: int = 0
    sent_files: int = 0
    sent_bytes: int = 0
    reused_bytes: int = 0
    """Of the files that were sent, what an earlier run had left in the store."""
    skipped_files: int = 0
    skipped_bytes: int = 0
    replaced_files: int = 0
    manifests: int = 0
    """How many were written."""
    aborted: int = 0
    retries: int = 0
    seconds: float = 0.0
    bytes_per_second: float = 0.0


def transfer(
    source: Inventory,
    url: Url,
    storage_options: StorageOptions,
    options: UploadOptions,
    progress: Progress,
    began: float,
) -> UploadResult:
    source, store = place(source, url, storage_options)
    if options.compress:
        source = _compressed(source)
    _check_pair(source, store)
    where = store.url if source.is_folder else f"{store.url}/{source.plain_files[0].name}"
    journal, files = UploadJournal(_real(source.path), where), source.files()
    with Sender(store, files, journal, options, progress) as sender:
        if options.abort:
            aborted = sender.abort_all(_with_staged_names(source))
            journal.remove()
            return UploadResult(where, aborted=aborted, seconds=time.monotonic() - began)
        at = partial(Location.of, store, storage_options)
        results, manifests = _deliver(source, sender, options, at, progress)
    journal.remove()
    stores = {store, *(file.path.store for file in files if isinstance(file.path, ObjectPath))}
    retries = sum(each.retries for each in stores)
    return _result(where, results, manifests, retries, time.monotonic() - began)


def _deliver(
    source: Inventory, sender: Sender, options: UploadOptions, at: _Locator, progress: Progress
) -> tuple[list[SentFile], int]:
    files = source.files()
    for shard in files:
        if shard.sha256 and isinstance(shard.path, Path):
            shard.check_listed_size(shard.stat())
    _advise(source)
    sender.hash_first_shard()
    shared: set[str] = set()
    if not any(dataset.prefix == "" for dataset in source.datasets):
        shared = names_to_replace(source.plain_files, source.is_folder, at(""), options)
    datasets = run_all(
        sender.pool,
        lambda each: DatasetSender(each, at(each.prefix), sender, options),
        source.datasets,
    )
    # A damaged dataset on this machine is refused before it has taken up space beside a sound one.
    shards = [s for each in datasets if each.replaces_a_dataset for s in each.dataset.shards()]
    if new := [shard for shard in shards if isinstance(shard.path, Path)]:
        progress.start("Checking the new dataset", sum(shard.size for shard in new))
        run_all(sender.pool, lambda shard: progress.advance(sender.content(shard).size), new)
    progress.start(f"{options.command.capitalize()}ing", sum(file.size for file in files))
    try:
        results = sender.send_all([file for file in source.plain_files if file.name not in shared])
        if replacing := [file for file in source.plain_files if file.name in shared]:
            results += replace_dataset(replacing, at(""), sender, progress)
        if len(datasets) == 1:  # On this thread, where Ctrl-C can give the lease back.
            outcomes = [datasets[0].send(progress)]
        else:
            outcomes = run_all(sender.dataset_pool, lambda each: each.send(progress), datasets)
        sender.discard_unfinished()
    except StorageError as error:
        raise StorageError(
            f"{error} Whatever arrived is kept, finished parts too: the same command carries on."
        ) from None
    results += (each for sent, _ in outcomes for each in sent)
    if unchecked := sum(not each.is_checked for each in results):
        progress.note(
            f"{source.path} has no digest that fits {plural(unchecked, 'file')}, so only the link "
            "has checked the bytes. --recheck reads them again."
        )
    return results, sum(has_published for _, has_published in outcomes)


def _with_staged_names(source: Inventory) -> list[SourceFile]:
    """Return every name under which an upload of `source` may have been interrupted."""
    staged = [
        replace(shard, name=each.prefix + NewFile(entry.name, 0, entry.sha256, True).stored_name)
        for each in source.datasets
        for shard, entry in zip(each.shards(), each.manifest.files, strict=True)
    ]
    return [*source.files(), *staged]


def _compressed(source: Inventory) -> Inventory:
    if source.datasets:
        raise UsageError(
            f"--compress is for plain files, and {source.datasets[0].url} is a dataset. Its "
            "readers fetch single blocks, which `pack` compresses, and could not read a shard that "
            "is compressed as a whole. Send it without --compress."
        )

    def name_of(file: SourceFile) -> str:
        is_named_so = file.name.endswith(_COMPRESSED_SUFFIX)
        was_named_so = str(file.path).endswith(_COMPRESSED_SUFFIX)
        return file.name if is_named_so and not was_named_so else file.name + _COMPRESSED_SUFFIX

    files = [replace(file, name=name_of(file), compress=True) for file in source.plain_files]
    return replace(source, plain_files=files)


def _check_pair(source: Inventory, store: Store) -> None:
    for dataset in source.datasets:
        shards = dataset.shards()
        tars = {_real(s.path) for s in shards if s.path != path_in(dataset.store, s.name)}
        if tars and (clash := tars & {_real(path_in(store, shard.name)) for shard in shards}):
            raise UsageError(f"{min(clash)} is a tar of the dataset itself. Send it elsewhere.")
    if not (isinstance(store, LocalStore) and isinstance(source.path, Path)):
        return
    folder = store.folder if source.is_folder else store.folder / source.plain_files[0].name
    if folder.resolve().is_relative_to(source.path.resolve()):
        raise UsageError(f"{folder} is the source, or lies inside it. Send it elsewhere.")


def _real(path: Path | ObjectPath) -> str:
    return str(path.resolve() if isinstance(path, Path) else path)


def _advise(source: Inventory) -> None:
    count, size = len(source.plain_files), sum(file.size for file in source.plain_files)
    if isinstance(source.path, Path) and count >= _MANY_FILES and size < count * MB:
        shards = size // _SHARD_BYTES + 1
        packed = 6 + size * _REQUESTS_A_SHARD // _SHARD_BYTES
        warn(
            f"{count:,} small files ({format_size(size)}) take {count * _REQUESTS_A_FILE:,} "
            f"requests. After `shardkit pack` they would be {plural(shards, 'shard')} and about "
            f"{packed:,} requests: {count * _REQUESTS_A_FILE // packed:,} times fewer."
        )
    if isinstance(source.path, Path) and source.datasets and source.datasets[0].prefix == "":
        tars = indexed_tars_beside(source.datasets[0].stored.manifest)
        listed = {MANIFEST_NAME, *(shard.name for shard in source.files())}
        listed.update(name.partition("/")[0] for name in tars)
        with reading(source.path):
            others = sorted(n for n in os.listdir(source.path) if n[0] != "." and n not in listed)
        if others:
            more = f" and {len(others) - 1:,} more" if others[1:] else ""
            warn(f"Left out, as no part of the dataset in {source.path}: {others[0]}{more}.")


def _result(
    url: str, results: Sequence[SentFile], manifests: int, retries: int, seconds: float
) -> UploadResult:
    sent = [each for each in results if not each.skipped]
    sent_bytes = sum(each.sent_bytes for each in sent)
    return UploadResult(
        url=url,
        files=len(results),
        bytes=sum(each.size for each in results),
        sent_files=len(sent),
        sent_bytes=sent_bytes,
        reused_bytes=sum(max(0, each.size - each.sent_bytes) for each in sent),
        skipped_files=len(results) - len(sent),
        skipped_bytes=sum(each.size for each in results if each.skipped),
        replaced_files=sum(each.replaced for each in sent),
        manifests=manifests,
        retries=retries,
        seconds=seconds,
        bytes_per_second=sent_bytes / seconds,
    )
