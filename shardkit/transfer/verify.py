"""`verify`: is every byte in the store the one that was packed or uploaded?"""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from shardkit.errors import InputError
from shardkit.format.manifest import MANIFEST_NAME, Manifest
from shardkit.progress import SILENT, Progress
from shardkit.shards.manifest import StoredManifest, fetch_manifest
from shardkit.shards.replacement import recover_command, unfinished_swap
from shardkit.shards.tars import TarStores, open_tar_stores
from shardkit.storage.command_line import as_arguments
from shardkit.storage.local import LocalStore
from shardkit.storage.opening import StorageOptions, Url, open_store
from shardkit.storage.secrets import is_public
from shardkit.storage.store import Store
from shardkit.threads import ThreadPool, usable_cores
from shardkit.transfer.content import FileChanged
from shardkit.transfer.damage import Inspector, ListedShard
from shardkit.transfer.findings import Finding, Report
from shardkit.transfer.inventory import Inventory, locate
from shardkit.transfer.readback import Fetcher
from shardkit.transfer.snapshot import Snapshot
from shardkit.transfer.source_file import SourceFile
from shardkit.transfer.tasks import run_all

_REMOTE_REQUESTS = 16


@dataclass(slots=True)
class _Expected:
    """What the store should hold, and what is wrong with its manifests."""

    shards: list[ListedShard] = field(default_factory=list)
    files: Sequence[SourceFile] = ()
    findings: list[Finding] = field(default_factory=list)
    is_another_dataset: bool = False
    samples: int = 0

    @property
    def count(self) -> int:
        return sum(2 if shard.entry.tar else 1 for shard in self.shards) + len(self.files)

    @property
    def bytes(self) -> int:
        tars = sum(shard.entry.tar.bytes for shard in self.shards if shard.entry.tar)
        return sum(s.entry.bytes for s in self.shards) + tars + sum(f.size for f in self.files)


def verify(
    url: Url,
    *,
    quick: bool = False,
    against: Url | None = None,
    storage_options: StorageOptions = None,
    _progress: Progress = SILENT,
) -> Report:
    """Read every byte of a dataset, and report all the damage rather than raise at the first.

    `quick` checks presence, size, stored digest and index, and reads no content. `against` names
    the local file, folder or dataset that `url` should equal.
    """
    began = time.monotonic()
    if against is None:
        source, store = None, open_store(url, storage_options)
        expected = _by_own_manifest(store, storage_options)
    else:
        source, store = locate(against, url, storage_options)
        expected = _by_local_copy(store, source)
    findings = expected.findings + _inspect(store, expected, quick, _progress)
    repair = None
    for prefix in [each.prefix for each in source.datasets] if source else [""]:
        if findings and (swap := unfinished_swap(store, prefix)):
            findings.append(Finding("manifest", prefix + MANIFEST_NAME, swap.rstrip(".")))
            repair = recover_command(
                f"{store.url}/{prefix}".removesuffix("/"), *_flags(storage_options)
            )
    is_file = source is not None and not source.is_folder
    where = f"{store.url}/{expected.files[0].name}" if is_file else store.url
    kinds = {finding.kind for finding in findings} - {"local"}
    repairable = "manifest" in kinds or (kinds and expected.count)
    if any(shard.entry.tar and not shard.entry.tar.owned for shard in expected.shards):
        repairable = False  # An upload would not touch tars that are not the dataset's own.
    return Report(
        ok=not findings,
        findings=findings,
        url=where,
        files=expected.count,
        samples=expected.samples,
        bytes=expected.bytes,
        content_read=not quick,
        repair=repair
        or (_repair(source, where, expected, storage_options) if repairable else None),
        seconds=time.monotonic() - began,
    )


def _by_own_manifest(store: Store, options: StorageOptions) -> _Expected:
    if isinstance(store, LocalStore) and store.folder.is_file():
        raise InputError(
            f"{store.url} is a file. Give a dataset's folder, or compare the file with --against."
        )
    there = fetch_manifest(store)
    if there and there.manifest:
        tars = open_tar_stores(store, there.manifest, options)
        shards = list(_listed(there.manifest, "", None, tars))
        return _Expected(shards, samples=there.manifest.samples)
    finding = _no_manifest(MANIFEST_NAME, there)
    if there is None:
        problem = (
            f"it is missing, so {store.url} holds no dataset. Check the URL, finish an "
            "interrupted pack or upload, or verify plain files with --against"
        )
        finding = replace(finding, problem=problem)
    return _Expected(findings=[finding])


def _by_local_copy(store: Store, source: Inventory) -> _Expected:
    expected = _Expected(files=source.plain_files)
    for dataset in source.datasets:
        name, there = dataset.prefix + MANIFEST_NAME, fetch_manifest(store, dataset.prefix)
        if there is None or there.manifest is None:
            expected.findings.append(_no_manifest(name, there))
        elif there.manifest != dataset.manifest:
            expected.is_another_dataset |= not dataset.manifest.extends(there.manifest)
            problem = (
                f"it differs from the local one ({there.manifest.samples:,} samples there, "
                f"{dataset.manifest.samples:,} here)"
            )
            expected.findings.append(Finding("manifest", name, problem))
        expected.shards += _listed(dataset.manifest, dataset.prefix, dataset.store, {})
        expected.samples += dataset.manifest.samples
    return expected


def _no_manifest(name: str, there: StoredManifest | None) -> Finding:
    if there is None:
        return Finding("missing", name, "it is missing")
    return Finding("manifest", name, f"it cannot be read: {there.problem}")


def _listed(
    manifest: Manifest, prefix: str, copy: Store | None, tars: TarStores
) -> Iterator[ListedShard]:
    first_sample = 0
    for number, entry in enumerate(manifest.all_shards):
        tar = entry.tar and replace(entry.tar, name=prefix + entry.tar.name)
        yield ListedShard(
            replace(entry, name=prefix + entry.name, tar=tar),
            first_sample if number < len(manifest.shards) else None,
            copy,
            tars[tar.folder] if tar and tar.folder else None,
        )
        first_sample += entry.samples


def _inspect(store: Store, expected: _Expected, quick: bool, progress: Progress) -> list[Finding]:
    # A file is hashed in order, so more files than cores are open to even out the last ones.
    is_remote = any((shard.tar_store or store).remote for shard in expected.shards) or store.remote
    threads = max(_REMOTE_REQUESTS if is_remote else 0, 2 * usable_cores())
    ahead = threads // max(1, expected.count) if is_remote else 0
    if not is_remote and expected.count < usable_cores():
        ahead = 8  # An idle core can at least do the reading.
    if quick:
        progress.start("Verifying", len(expected.shards) + len(expected.files), "files")
    else:
        progress.start("Verifying", expected.bytes)
    with ThreadPool(threads) as file_pool, ThreadPool(threads) as chunk_pool:
        inspector = Inspector(Fetcher(store, chunk_pool, ahead), quick, progress)
        checks = [partial(_check_shard, inspector, shard) for shard in expected.shards]
        checks += (partial(_check_file, inspector, file) for file in expected.files)

        def run(check: Callable[[], list[Finding]]) -> list[Finding]:
            findings = check()
            progress.advance(int(quick))
            return findings

        return [finding for found in run_all(file_pool, run, checks) for finding in found]


def _check_shard(inspector: Inspector, shard: ListedShard) -> list[Finding]:
    findings = inspector.check_shard(shard)
    if shard.copy:
        at_home = Inspector(Fetcher(shard.copy, inspector.fetcher.pool, 0), inspector.quick, SILENT)
        # The local copy's tar may lie elsewhere.
        shard_at_home = replace(shard, copy=None, with_tar=False)
        findings += (
            replace(finding, kind="local", name=f"{shard.copy.url}/{finding.name}")
            for finding in at_home.check_shard(shard_at_home)
        )
    return findings


def _check_file(inspector: Inspector, file: SourceFile) -> list[Finding]:
    try:
        snapshot = Snapshot(file)
    except (FileChanged, InputError) as error:
        return [Finding("local", str(file.path), str(error).rstrip("."))]
    return inspector.check_file(file.name, snapshot.size, snapshot.sha256)


def _repair(
    source: Inventory | None, url: str, expected: _Expected, options: StorageOptions
) -> str:
    words = ["shardkit", "upload", str(source.path) if source else "LOCAL_COPY", url, "--recheck"]
    if expected.is_another_dataset:
        words.append("--overwrite")
    return shlex.join([*words, *_flags(options)])


def _flags(options: StorageOptions) -> list[str]:
    return as_arguments({k: value for k, value in (options or {}).items() if is_public(k, value)})
