"""`pack`: from any source to a published dataset."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from shardkit.dataset.dataset import Dataset
from shardkit.errors import InputError, UsageError, warn
from shardkit.extras import require
from shardkit.format.manifest import Manifest
from shardkit.format.publish_state import Receipt
from shardkit.packing.job import Job
from shardkit.packing.local import pack_here
from shardkit.packing.manifest import (
    build_manifest,
    check_appendable,
    check_shard_size,
    warn_of_known_keys,
)
from shardkit.packing.output import PackOutput
from shardkit.packing.receipts import find_receipt, receipt_for
from shardkit.packing.resuming import Written
from shardkit.progress import SILENT, Progress
from shardkit.shards.manifest import read_manifest
from shardkit.sources.dataset import open_dataset
from shardkit.sources.earlier_packs import is_revised_dataset
from shardkit.sources.items import Items
from shardkit.sources.kinds import (
    ITEMS,
    check_from,
    check_options,
    choose_kind,
    list_inputs,
    open_source,
)
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log, Request
from shardkit.sources.snapshot import InputSnapshot
from shardkit.storage.opening import Url, open_store
from shardkit.units import plural

if TYPE_CHECKING:
    from shardkit.packing.cluster import Cluster


@dataclass(frozen=True, slots=True)
class Packed:
    """What a pack added. Under `append`, the dataset holds more."""

    dest: str
    source: str
    """The kind of input, as `auto` or the caller chose it."""
    samples: int
    shards: int
    bytes: int
    raw_bytes: int
    total_samples: int
    kept_shards: int
    """How many shards an interrupted run had finished, and this one did not pack again."""
    left_out: int
    """How many hidden and system files and folders were passed over."""
    skipped: Sequence[str]
    """What was wrong with each input that `skip_bad` left out."""
    summary: Sequence[str]


def pack(source: Any, dest: Url, **options: Any) -> Packed:
    """Pack `source` into the dataset `dest`, as `shardkit pack` does.

    `source` is a file, a folder, a glob or a list of them. It may also be a `Dataset`, or any
    sequence of samples, or of items that `fn` turns into a sample, a list of samples or None, on
    worker processes.

    The options are the command's, as keywords: `shard_size="64MB"`, `from_="images"` and so on.
    """
    return run_pack(source, dest, PackOptions.parse(**options))


def run_pack(given: Any, dest: Url, options: PackOptions, progress: Progress = SILENT) -> Packed:
    """Do what `pack` does, with options that are parsed already."""
    check_from(options)
    check_shard_size(options.shard_size)
    log = Log(options.skip_bad, progress)
    with ExitStack() as stack:
        output = stack.enter_context(PackOutput(dest, options, progress))
        cluster = connect(options.scheduler, progress, stack) if options.scheduler else None
        run = _PackContext(output, options, log, progress, cluster)
        with InputSnapshot() as snapshot:
            job, left_out = _open_job(given, run, snapshot, output.base)
            outcome = _find_receipt(given, job, run, snapshot) or _write(job, run)
        if isinstance(outcome, Receipt):
            progress.note("An interrupted run had published all of this, so nothing is added.")
            entries, kept, total = output.added_by(outcome), outcome.count, output.confirm(outcome)
        else:
            entries = [shard.entry for shard in outcome.shards]
            kept, total = outcome.kept, _publish(job, output, outcome).samples
    _warn_of(log)
    return Packed(
        dest=output.store.url,
        source=job.kind,
        samples=sum(entry.samples for entry in entries),
        shards=len(entries),
        bytes=sum(entry.bytes for entry in entries),
        raw_bytes=sum(entry.raw_bytes for entry in entries),
        total_samples=total,
        kept_shards=kept,
        left_out=left_out,
        skipped=log.skipped,
        summary=list(job.source.about.summary),
    )


class _PackContext(NamedTuple):
    output: PackOutput
    options: PackOptions
    log: Log
    progress: Progress
    cluster: "Cluster | None"


def connect(address: str, progress: Progress, stack: ExitStack) -> "Cluster":
    require("cluster", "distributed", purpose="--scheduler")
    from shardkit.packing.cluster import Cluster

    return stack.enter_context(closing(Cluster(address, progress)))


def _open_job(
    given: Any, run: _PackContext, snapshot: InputSnapshot, base: Manifest | None
) -> tuple[Job, int]:
    """Return the job, and how many hidden and system files it passes over."""
    output, options, log, progress, cluster = run
    paths = _paths(given, options)
    if paths and is_revised_dataset(paths, options):  # Its files alone do not say what it holds.
        given, paths = Dataset(paths[0], storage_options=options.storage_options), None
        options = replace(options, from_="auto")
    if paths is None:
        if options.from_ != "auto":
            raise UsageError("from_ is for files. Leave it out to pack Python items.")
        check_options(ITEMS, options)
        open_items = open_dataset if isinstance(given, Dataset) else Items
        return Job(ITEMS, open_items(given, options, base), options), 0
    inputs = list_inputs(paths, output.store, options)
    output.check_apart(inputs)
    for problem in inputs.unlisted:
        log.bad(problem)
    kind = choose_kind(inputs, options, progress)
    like = (
        read_manifest(open_store(options.like, options.storage_options)) if options.like else None
    )
    map_parts = cluster.map if cluster else map
    request = Request(inputs, options, base, log, snapshot, progress, map_parts, like)
    return Job(kind, open_source(kind, request), options), inputs.left_out


def _paths(given: Any, options: PackOptions) -> list[str] | None:
    """Return None for Python items, which paths are too when there is an `fn`."""
    if isinstance(given, str | os.PathLike):
        if options.fn:
            raise UsageError("With fn, the source is a sequence of items, such as a list of paths.")
        return [os.fspath(given)]
    if options.fn or not isinstance(given, list | tuple):
        return None
    are_paths = all(isinstance(each, str | os.PathLike) for each in given)
    return list(map(os.fspath, given)) if are_paths else None


def _find_receipt(
    given: Any, job: Job, run: _PackContext, snapshot: InputSnapshot
) -> Receipt | None:
    quiet = run._replace(log=Log(run.options.skip_bad), progress=SILENT)
    return find_receipt(job, run.output, lambda base: _open_job(given, quiet, snapshot, base)[0])


def _write(job: Job, run: _PackContext) -> Written:
    output, _, log, progress, cluster = run
    output.check_allowed()
    check_appendable(output.base, job.layout, output.store.url)
    written = cluster.pack(job, output, log) if cluster else pack_here(job, output, log, progress)
    if not written.shards:
        output.discard()
        why = f" The first bad input: {log.skipped[0]}" if log.skipped else ""
        raise InputError(f"The input gave no samples, so nothing was written.{why}")
    return written


def _publish(job: Job, output: PackOutput, written: Written) -> Manifest:
    manifest = build_manifest(output.base, job.manifest(), written.shards)
    warn_of_known_keys(output.store, output.base, written.shards)
    output.publish(manifest, receipt_for(job, output.base, written))
    return manifest


def _warn_of(log: Log) -> None:
    for message in log.warnings:
        warn(message)
    if log.skipped:
        warn(f"Skipped {plural(len(log.skipped), 'bad input')}. The first: {log.skipped[0]}")
