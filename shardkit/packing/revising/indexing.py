"""`index`: existing tars become a dataset where they lie."""

import hashlib
import os
import re
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import pairwise

from shardkit.errors import CorruptDataError, InputError, StorageError, UsageError, warn
from shardkit.format.entries import INDEX_SUFFIX
from shardkit.format.manifest import SAMPLES_LAYOUT, ShardEntry
from shardkit.format.publish_state import Receipt, content_digest
from shardkit.format.shard import LAYER_PREFIX, SHARD_NAME
from shardkit.packing.feed import Mark
from shardkit.packing.folder import PartialShard
from shardkit.packing.job import Job
from shardkit.packing.journal import Step
from shardkit.packing.manifest import build_manifest, check_appendable, warn_of_known_keys
from shardkit.packing.output import PackOutput
from shardkit.packing.resuming import EarlierRun
from shardkit.packing.revising.tar_scan import TarIndex, TarTask, scan_tar
from shardkit.packing.steps import connect
from shardkit.progress import SILENT, Progress
from shardkit.shards.manifest import find_manifest
from shardkit.shards.reader import ShardReader
from shardkit.shards.tars import may_name, tar_url
from shardkit.sources.finding import find_inputs
from shardkit.sources.inputs import InputFile
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log, Source
from shardkit.sources.snapshot import InputSnapshot
from shardkit.sources.tars import select_archives
from shardkit.sources.zip_store import ZipStore
from shardkit.storage.opening import StorageOptions, Url
from shardkit.storage.secrets import without_secrets
from shardkit.storage.store import Store
from shardkit.threads import ThreadPool, map_ahead
from shardkit.transfer.tasks import run_all

_KIND = "index"
_OWN_TAR = re.compile(r"(.*/|)shard-[^/]*\.tar")
_REMOTE_THREADS = 16
_TARS_JUDGED, _SAMPLES_JUDGED = 8, 10_000
# Fewer changes of class than this could be absent by chance.
_FEWEST_EXPECTED_CHANGES = 32


@dataclass(frozen=True, slots=True)
class Indexed:
    """What `index` added. Under `append`, the dataset holds more."""

    dest: str
    samples: int
    tars: int
    bytes: int
    """Of the tars."""
    index_bytes: int
    total_samples: int
    kept_tars: int
    """How many an interrupted run had finished, and this one did not read again."""


def index(
    tars: Url | Sequence[Url],
    dest: Url,
    *,
    append: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    storage_options: StorageOptions = None,
    _progress: Progress = SILENT,
) -> Indexed:
    """Make a dataset in `dest` whose samples stay in `tars`, which are read once and never changed.

    `tars` is a file, a folder, a glob, a pattern such as `data-{000..099}.tar`, or a list of them.
    With `append`, those that the dataset has already are passed over.
    """
    options = PackOptions.parse(
        append=append,
        overwrite=overwrite,
        workers=workers,
        scheduler=scheduler,
        storage_options=storage_options,
        shuffle=False,
    )
    files = _find_tars(tars, storage_options)
    with PackOutput(dest, options, _progress, beside_tars=True) as output:
        check_appendable(output.base, SAMPLES_LAYOUT, output.store.url)
        job, tasks = Job(_KIND, Source(), options), _tasks(files, output)
        _refuse_revised(tasks)
        command = job.command(sum(file.size() for file in files))
        names = hashlib.sha256(ascii([file.name for file in files]).encode()).hexdigest()
        for receipt in output.publication.receipts:
            if (receipt.command, receipt.inputs) == (command, names) and not overwrite:
                _progress.note("An interrupted run had published all of this.")
                entries = output.added_by(receipt)
                return _result(output, entries, output.confirm(receipt), len(entries))
        output.check_allowed()
        steps, kept = _index_all(job, tasks, output, _progress) if tasks else ([], 0)
        shards = [shard for step in steps for shard in step.shards]
        entries, base = [shard.entry for shard in shards], output.base
        if not shards:
            output.discard()
            if base and not tasks:
                return _result(output, [], base.samples, 0)
            raise InputError(
                f"There is no sample in {files[0].url} or any other of these tars, so nothing was "
                "written. A sample's files are named like key.jpg and key.txt."
            )
        manifest = build_manifest(base, job.manifest(), shards)
        warn_of_known_keys(output.store, base, shards)
        _warn_if_sorted(output.store, list(map(output.placer.stored, entries)))
        first = len(base.shards) if base else 0
        receipt = Receipt(command, names, 0, first, len(entries), content_digest(entries))
        output.publish(manifest, receipt)
    return _result(output, entries, manifest.samples, kept)


def _result(output: PackOutput, entries: Sequence[ShardEntry], total: int, kept: int) -> Indexed:
    return Indexed(
        dest=output.store.url,
        samples=sum(entry.samples for entry in entries),
        tars=len(entries),
        bytes=sum(entry.raw_bytes for entry in entries),
        index_bytes=sum(entry.bytes for entry in entries),
        total_samples=total,
        kept_tars=kept,
    )


def _find_tars(tars: Url | Sequence[Url], options: StorageOptions) -> list[InputFile]:
    given = list(tars) if isinstance(tars, Iterable) and not isinstance(tars, str) else [tars]
    if not given or not all(each and isinstance(each, str | os.PathLike) for each in given):
        raise UsageError(f"tars is {tars!r:.80}, expected a path, a URL, or a list of them.")
    urls = [os.fspath(each) for each in given]
    if any("://" in url and without_secrets(url) != url for url in urls):
        warn("The manifest names the tars without the secret in their URL. Readers need their own.")
    inputs = find_inputs(urls, None, options, keep_zips=True)
    if isinstance(inputs.store, ZipStore):
        raise InputError("Tars cannot be used where they lie in a zip. Extract them first.")
    if inputs.unlisted:
        raise InputError(inputs.unlisted[0])
    # An earlier run may have put a dataset's own files beside the tars.
    names = {name: name.rpartition("/")[2] for name in inputs.names()}
    own = {
        name
        for name, last in names.items()
        if SHARD_NAME.fullmatch(last)
        and (last.endswith(INDEX_SUFFIX) or last.startswith(LAYER_PREFIX))
    }
    if len(own) < len(inputs):
        inputs.remove(own)
    return select_archives(inputs)


def _refuse_revised(tasks: Sequence[TarTask]) -> None:
    """Refuse a dataset's own tars, if its manifest has taken samples or fields from them."""
    names = {task.file.name for task in tasks}
    for folder in {match[1] for match in map(_OWN_TAR.fullmatch, names) if match}:
        store = tasks[0].file.store
        with suppress(CorruptDataError, StorageError):  # It is another tool's, or not ours to read.
            manifest = find_manifest(store, folder)
            is_revised = manifest and (manifest.removals or manifest.layers)
            if manifest and is_revised and names & {folder + each.name for each in manifest.files}:
                url = f"{store.url}/{folder}".rstrip("/")
                raise InputError(
                    f"These tars belong to the dataset {url}, whose removals and joined fields "
                    "they do not show. Use it as it is, or `shardkit copy` it."
                )


def _tasks(files: Sequence[InputFile], output: PackOutput) -> list[TarTask]:
    """Return one for each tar that the dataset does not have yet."""
    dest, source = output.store, files[0].store
    resolve = str if source.remote or dest.remote else os.path.realpath
    here, there = resolve(dest.url).rstrip("/") + "/", resolve(source.url).rstrip("/") + "/"
    listed = output.base.shards if output.base else ()
    known = {resolve(tar_url(dest, each.tar)): each.tar.bytes for each in listed if each.tar}
    tasks: list[TarTask] = []
    for file in files:
        if (size := known.get(resolve(file.url))) is not None:
            if size != file.size():
                raise InputError(
                    f"{file.url} has changed since it was indexed. Index all the tars again, with "
                    "--overwrite."
                )
            continue
        path = there + file.name
        folder, name = ("", path[len(here) :]) if path.startswith(here) else (source.url, file.name)
        if not folder and output.may_delete(name):
            raise InputError(
                f"{file.url} is a shard that shardkit wrote in the destination. Index into another "
                "folder."
            )
        if not may_name(dest, folder):
            raise InputError(
                f"A dataset in {dest.url} cannot name tars in {source.url}: a remote manifest may "
                "name only its own store and host. Index into a local folder."
            )
        number = output.first_number + len(tasks)
        tasks.append(TarTask(file, folder, name, f"shard-{number:06d}{INDEX_SUFFIX}"))
    return tasks


def _index_all(
    job: Job, tasks: Sequence[TarTask], output: PackOutput, progress: Progress
) -> tuple[list[Step], int]:
    """Store each tar's index. Return a step for each tar, and how many an earlier run had done."""
    options, placer, lock = job.options, output.placer, threading.Lock()
    stamps = [ascii((task.folder, task.index_name, task.file.stamp())) for task in tasks]
    earlier, wanted = EarlierRun(job, output, progress), set(stamps)
    steps = {
        s.mark.stamp: s for s in earlier.steps if s.mark.stamp in wanted and earlier.is_intact(s)
    }
    todo = [number for number, stamp in enumerate(stamps) if stamp not in steps]
    kept, journal = len(steps), earlier.carry_on(list(steps.values()))

    def store(number: int, found: TarIndex) -> None:
        if shard := found.shard:
            file = PartialShard(output.journal_path.parent, shard.entry.name, durable=False)
            try:
                file.write(found.data)
                placer.place(file, shard.entry)
            finally:
                file.discard()
        step = Step([shard] if shard else [], Mark(stamp=stamps[number]), (), found.warnings)
        with lock:
            steps[stamps[number]] = step
            journal.append(step)

    is_remote = tasks[0].file.store.remote or output.store.remote
    # Two a core, so that one computes while the other waits for the disk.
    threads = options.workers or max(2 * options.threads, _REMOTE_THREADS * is_remote)
    try:
        with InputSnapshot() as snapshot, ExitStack() as stack:
            snapshot.add(task.file for task in tasks)
            pool = stack.enter_context(ThreadPool(threads))
            progress.start("Indexing", sum(tasks[number].file.size() for number in todo))
            if options.scheduler:
                cluster = connect(options.scheduler, progress, stack)
                found = zip(todo, cluster.map(scan_tar, [tasks[n] for n in todo]), strict=True)
                stored = map_ahead(pool, lambda pair: store(*pair), found, threads)
                for number, _ in zip(todo, stored, strict=True):
                    progress.advance(tasks[number].file.size())
            else:

                def scan_and_store(number: int) -> None:
                    store(number, scan_tar(tasks[number], progress.advance))

                run_all(pool, scan_and_store, todo, drain_on=(InputError,))
    except InputError:
        if not steps:
            output.discard()
        raise
    log = Log(skip_bad=False)
    for stamp in stamps:
        for message in steps[stamp].warnings:
            log.warn(message)
    for message in log.warnings:
        warn(message)
    return [steps[stamp] for stamp in stamps], kept


def _warn_if_sorted(store: Store, entries: Sequence[ShardEntry]) -> None:
    """Judge by the classes of a few tars, or else by the folders in their keys."""
    labels: list[object] = []
    for entry in entries[:: -(-len(entries) // _TARS_JUDGED)]:
        shard = ShardReader.open(store, entry)
        keys, classes = shard.keys(), shard.tags().get("cls")
        own = classes or [key.rpartition("/")[0] for key in keys]
        labels += own[:_SAMPLES_JUDGED]
    counts = Counter(labels)
    expected = sum(count * (1 - count / len(labels)) for count in counts.values())
    if expected >= max(_FEWEST_EXPECTED_CHANGES, 4 * sum(a != b for a, b in pairwise(labels))):
        warn(
            "The tars look sorted by class or by folder, so batches may be poorly mixed. Raise the "
            "stream's shuffle_bytes, or shuffle them once with `shardkit pack`."
        )
