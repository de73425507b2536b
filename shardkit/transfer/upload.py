"""`upload`: a dataset, a folder or a file, from this machine to any store."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from shardkit.errors import StorageError, UsageError, warn
from shardkit.format.manifest import MANIFEST_NAME
from shardkit.format.publish_state import NewFile
from shardkit.progress import SILENT, Progress
from shardkit.storage.local import LocalStore
from shardkit.storage.opening import StorageOptions, Url
from shardkit.storage.store import Store
from shardkit.transfer.datasets import DatasetSender, names_to_replace, replace_dataset
from shardkit.transfer.inventory import Inventory, SourceFile, locate, reading
from shardkit.transfer.journal import UploadJournal
from shardkit.transfer.options import UploadOptions
from shardkit.transfer.publish.location import Location
from shardkit.transfer.sender import Sender, SentFile
from shardkit.transfer.snapshot import damaged_shard
from shardkit.transfer.tasks import run_all
from shardkit.units import MB, format_size, parse_duration, plural

_Locator = Callable[[str], Location]
"""Takes the prefix of a dataset."""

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


def upload(
    path: Url,
    url: Url,
    *,
    threads: int | None = None,
    part_size: int | str | None = None,
    limit_rate: int | str | None = None,
    retry_for: float | str | None = None,
    recheck: bool = False,
    overwrite: bool = False,
    abort: bool = False,
    storage_options: StorageOptions = None,
    _progress: Progress = SILENT,
) -> UploadResult:
    """Copy a dataset, a folder or a file to `url`. The same call carries on after any failure.

    What the store holds already is not sent again, and a dataset's manifest goes last. `recheck`
    reads stored files back before it skips them. `abort` sends nothing, and removes what an
    interrupted upload has left unfinished.
    """
    began = time.monotonic()
    options = UploadOptions.parse(threads, part_size, limit_rate, recheck, overwrite)
    if abort and recheck:
        raise UsageError("--abort sends nothing, so it cannot go with --recheck.")
    if retry_for is not None:
        seconds = parse_duration(retry_for, "--retry-for")
        storage_options = {**(storage_options or {}), "retry_for": seconds}
    source, store = locate(path, url, storage_options)
    _check_pair(source, store, storage_options)
    name = "" if source.is_folder else source.plain_files[0].name
    where = f"{store.url}/{name}" if name else store.url
    journal = UploadJournal(str(source.path.resolve()), where)
    with Sender(store, source.files(), journal, options, _progress) as sender:
        if abort:
            aborted = sender.abort_all(_with_staged_names(source))
            journal.remove()
            return UploadResult(where, aborted=aborted, seconds=time.monotonic() - began)
        at = partial(Location.of, store, storage_options)
        results, manifests = _deliver(source, sender, options, at, _progress)
    journal.remove()
    return _result(where, results, manifests, store.retries, time.monotonic() - began)


def _deliver(
    source: Inventory, sender: Sender, options: UploadOptions, at: _Locator, progress: Progress
) -> tuple[list[SentFile], int]:
    files = source.files()
    for shard in files:
        if shard.sha256:
            _check_size(shard)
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
    # A damaged dataset is refused before it has taken up space beside a sound one.
    if new := [s for each in datasets if each.replaces_a_dataset for s in each.dataset.shards()]:
        progress.start("Checking the new dataset", sum(shard.size for shard in new))
        run_all(sender.pool, lambda shard: progress.advance(sender.snapshot(shard).size), new)
    progress.start("Uploading", sum(file.size for file in files))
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
    return results, sum(has_published for _, has_published in outcomes)


def _with_staged_names(source: Inventory) -> list[SourceFile]:
    """Return every name under which an upload of `source` may have been interrupted."""
    staged = [
        replace(shard, name=each.prefix + NewFile(entry.name, 0, entry.sha256, True).stored_name)
        for each in source.datasets
        for shard, entry in zip(each.shards(), each.manifest.files, strict=True)
    ]
    return [*source.files(), *staged]


def _check_pair(source: Inventory, store: Store, storage_options: StorageOptions) -> None:
    if not isinstance(store, LocalStore):
        return
    if "endpoint_url" in (storage_options or {}):
        raise UsageError(f"An endpoint is given, but {store.url} is local. Start it with s3://.")
    target = store.folder if source.is_folder else store.folder / source.plain_files[0].name
    if target.resolve().is_relative_to(source.path.resolve()):
        raise UsageError(f"{target} is the source, or lies inside it. Upload elsewhere.")


def _check_size(shard: SourceFile) -> None:
    if not os.path.lexists(shard.path):
        raise damaged_shard(shard, "the manifest lists it, and it is missing")
    with reading(shard.path):
        size = shard.path.stat().st_size
    if size != shard.size:
        raise damaged_shard(shard, f"it has {size:,} bytes, expected {shard.size:,}")


def _advise(source: Inventory) -> None:
    count, size = len(source.plain_files), sum(file.size for file in source.plain_files)
    if count >= _MANY_FILES and size < count * MB:
        shards = size // _SHARD_BYTES + 1
        packed = 6 + size * _REQUESTS_A_SHARD // _SHARD_BYTES
        warn(
            f"{count:,} small files ({format_size(size)}) take {count * _REQUESTS_A_FILE:,} "
            f"requests. After `shardkit pack` they would be {plural(shards, 'shard')} and about "
            f"{packed:,} requests: {count * _REQUESTS_A_FILE // packed:,} times fewer."
        )
    if source.datasets and source.datasets[0].prefix == "":
        listed = {MANIFEST_NAME, *(shard.name for shard in source.files())}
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
