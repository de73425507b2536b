"""The two halves of a pack: looking at the input, and writing it as shards."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from shardkit.dataset.dataset import Dataset
from shardkit.errors import InputError, UsageError
from shardkit.extras import require
from shardkit.format.manifest import Manifest, ShardEntry
from shardkit.packing.job import Job
from shardkit.packing.local import pack_here
from shardkit.packing.manifest import check_appendable
from shardkit.packing.output import PackOutput
from shardkit.packing.resuming import Written
from shardkit.progress import Progress
from shardkit.shards.manifest import read_manifest
from shardkit.sources.dataset import open_dataset
from shardkit.sources.earlier_packs import is_revised_dataset
from shardkit.sources.items import Items
from shardkit.sources.kinds import (
    ITEMS,
    check_options,
    choose_kind,
    list_inputs,
    open_source,
)
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log, Request
from shardkit.sources.snapshot import InputSnapshot
from shardkit.storage.opening import open_store

if TYPE_CHECKING:
    from shardkit.packing.cluster import Cluster


class PackContext(NamedTuple):
    output: PackOutput
    options: PackOptions
    log: Log
    progress: Progress
    cluster: "Cluster | None"


class PackOutcome(NamedTuple):
    url: str
    job: Job
    entries: Sequence[ShardEntry]
    """The shards that were added."""
    total_samples: int
    kept_shards: int
    left_out: int


def connect(address: str, progress: Progress, stack: ExitStack) -> "Cluster":
    require("cluster", "distributed", purpose="--scheduler")
    from shardkit.packing.cluster import Cluster

    return stack.enter_context(closing(Cluster(address, progress)))


def open_job(
    given: Any, run: PackContext, snapshot: InputSnapshot, base: Manifest | None
) -> tuple[Job, int]:
    """Return the job, and how many hidden and system files it passes over."""
    output, options, log, progress, cluster = run
    paths = paths_of(given, options)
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


def paths_of(given: Any, options: PackOptions) -> list[str] | None:
    """Return None for Python items, which paths are too when there is an `fn`."""
    if isinstance(given, str | os.PathLike):
        if options.fn:
            raise UsageError(
                "With fn, the source is a sequence of items, such as a list of paths. To give fn "
                "the samples in these files, pack them without it, and then pack that Dataset."
            )
        return [os.fspath(given)]
    if options.fn or not isinstance(given, list | tuple):
        return None
    are_paths = all(isinstance(each, str | os.PathLike) for each in given)
    return list(map(os.fspath, given)) if are_paths else None


def write_job(job: Job, run: PackContext) -> Written:
    output, _, log, progress, cluster = run
    output.check_allowed()
    check_appendable(output.base, job.layout, output.store.url)
    written = cluster.pack(job, output, log) if cluster else pack_here(job, output, log, progress)
    if not written.shards:
        output.discard()
        why = f" The first bad input: {log.skipped[0]}" if log.skipped else ""
        raise InputError(f"The input gave no samples, so nothing was written.{why}")
    return written
