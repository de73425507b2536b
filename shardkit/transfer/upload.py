"""`upload`: a dataset, a folder or a file, from this machine to any store."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardkit.errors import StorageError, UsageError, warn
from shardkit.format.manifest import MANIFEST_NAME
from shardkit.progress import SILENT, Progress
from shardkit.storage.local import LocalStore
from shardkit.storage.opening import StorageOptions, Url
from shardkit.storage.store import Store
from shardkit.transfer.destination import Destination
from shardkit.transfer.inventory import Source, SourceFile, locate, reading
from shardkit.transfer.journal import Journal
from shardkit.transfer.options import UploadOptions
from shardkit.transfer.sender import Delivery, Sender
from shardkit.transfer.snapshot import damaged_shard
from shardkit.transfer.tasks import run_all
from shardkit.units import MB, format_size, parse_duration, plural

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
    journal = Journal(str(source.path.resolve()), where)
    with Sender(store, source.files(), journal, options, _progress) as sender:
        if abort:
            aborted = sender.abort_all()
            journal.remove()
            return UploadResult(where, aborted=aborted, seconds=time.monotonic() - began)
        deliveries, manifests = _deliver(source, sender, options, _progress)
    journal.remove()
    return _result(where, deliveries, manifests, store.retries, time.monotonic() - began)


def send_shard(store: Store, path: Path, name: str, size: int, sha256: str) -> None:
    """Get one finished local shard into a store, unless it is there. Any thread may call this."""
    journal = Journal(store.url, name)
    with Sender(store, [SourceFile(path, name, size, sha256)], journal, UploadOptions()) as sender:
        sender.send_all()
    journal.remove()


def _deliver(
    source: Source, sender: Sender, options: UploadOptions, progress: Progress
) -> tuple[list[Delivery], int]:
    files = source.files()
    shards = [file for file in files if file.sha256]
    for shard in shards:
        _check_size(shard)
    _advise(source)
    sender.hash_first_shard()
    destination = Destination(sender.store, sender.pool, source, options)
    if destination.replaces_a_dataset:  # A sound dataset must not make way for a damaged one.
        progress.start("Checking the new dataset", sum(shard.size for shard in shards))
        run_all(sender.pool, lambda shard: progress.advance(sender.snapshot(shard).size), shards)
        destination.make_room()
    progress.start("Uploading", sum(file.size for file in files))
    try:
        return sender.send_all(destination.published), destination.publish()
    except StorageError as error:
        raise StorageError(
            f"{error} Whatever arrived is kept, finished parts too: the same command carries on."
        ) from None


def _check_pair(source: Source, store: Store, storage_options: StorageOptions) -> None:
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


def _advise(source: Source) -> None:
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
    url: str, deliveries: Sequence[Delivery], manifests: int, retries: int, seconds: float
) -> UploadResult:
    sent = [delivery for delivery in deliveries if not delivery.skipped]
    sent_bytes = sum(delivery.sent_bytes for delivery in sent)
    return UploadResult(
        url=url,
        files=len(deliveries),
        bytes=sum(delivery.size for delivery in deliveries),
        sent_files=len(sent),
        sent_bytes=sent_bytes,
        reused_bytes=sum(max(0, delivery.size - delivery.sent_bytes) for delivery in sent),
        skipped_files=len(deliveries) - len(sent),
        skipped_bytes=sum(delivery.size for delivery in deliveries if delivery.skipped),
        replaced_files=sum(delivery.replaced for delivery in sent),
        manifests=manifests,
        retries=retries,
        seconds=seconds,
        bytes_per_second=sent_bytes / seconds,
    )
