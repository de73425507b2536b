"""`pack`: from any source to a published dataset."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from shardkit.errors import warn
from shardkit.format.manifest import Manifest
from shardkit.format.publish_state import Receipt
from shardkit.packing.job import Job
from shardkit.packing.manifest import (
    build_manifest,
    check_shard_size,
    warn_of_known_keys,
)
from shardkit.packing.output import PackOutput
from shardkit.packing.receipts import find_receipt, receipt_for
from shardkit.packing.resuming import Written
from shardkit.packing.revising.joining import join
from shardkit.packing.steps import PackContext, PackOutcome, connect, open_job, write_job
from shardkit.progress import SILENT, Progress
from shardkit.sources.kinds import check_from
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log
from shardkit.sources.snapshot import InputSnapshot
from shardkit.storage.opening import Url
from shardkit.units import plural


@dataclass(frozen=True, slots=True)
class Packed:
    """What a pack added. Under `append` and `join`, the dataset may hold more."""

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
    outcome = (join if options.join else _add_shards)(given, dest, options, log, progress)
    _warn_of(log)
    entries = outcome.entries
    return Packed(
        dest=outcome.url,
        source=outcome.job.kind,
        samples=sum(entry.samples for entry in entries),
        shards=len(entries),
        bytes=sum(entry.bytes for entry in entries),
        raw_bytes=sum(entry.raw_bytes for entry in entries),
        total_samples=outcome.total_samples,
        kept_shards=outcome.kept_shards,
        left_out=outcome.left_out,
        skipped=log.skipped,
        summary=list(outcome.job.source.about.summary),
    )


def _add_shards(
    given: Any, dest: Url, options: PackOptions, log: Log, progress: Progress
) -> PackOutcome:
    with ExitStack() as stack:
        output = stack.enter_context(PackOutput(dest, options, progress))
        cluster = connect(options.scheduler, progress, stack) if options.scheduler else None
        run = PackContext(output, options, log, progress, cluster)
        with InputSnapshot() as snapshot:
            job, left_out = open_job(given, run, snapshot, output.base)
            outcome = _find_receipt(given, job, run, snapshot) or write_job(job, run)
        if isinstance(outcome, Receipt):
            progress.note("An interrupted run had published all of this, so nothing is added.")
            entries, kept, total = output.added_by(outcome), outcome.count, output.confirm(outcome)
        else:
            entries = [shard.entry for shard in outcome.shards]
            kept, total = outcome.kept, _publish(job, output, outcome).samples
    return PackOutcome(output.store.url, job, entries, total, kept, left_out)


def _find_receipt(
    given: Any, job: Job, run: PackContext, snapshot: InputSnapshot
) -> Receipt | None:
    quiet = run._replace(log=Log(run.options.skip_bad), progress=SILENT)
    return find_receipt(job, run.output, lambda base: open_job(given, quiet, snapshot, base)[0])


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
