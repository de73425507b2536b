"""`precompute`: find the finished copy, or build it while the other ranks wait.

A copy is built under a hidden name and renamed when it is whole, so its name is the proof.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from shardkit.dataset.dataset import Dataset, local_folder, view_of
from shardkit.dataset.records import read_records
from shardkit.dataset.view import View
from shardkit.errors import CorruptDataError, InputError, StorageError, UsageError
from shardkit.format.manifest import Manifest
from shardkit.jobs.precompute.parts import parts
from shardkit.jobs.precompute.recipe import Recipe, Stamp
from shardkit.jobs.precompute.running import Runner
from shardkit.packing.folder import writing
from shardkit.packing.writer import RecordWriter
from shardkit.shards.cache.locks import lock_file
from shardkit.shards.manifest import find_manifest
from shardkit.sources.options import PackOptions
from shardkit.storage.local import LocalStore, sync_folder
from shardkit.transfer.publish.recover import recover

_LOCK_NAME = ".precompute-lock"

# A function may count its calls or fill a memo, and then hashes differently for having run.
_digests_before_running: dict[bytes, bytes] = {}


def precompute(
    ds: Dataset,
    fn: Callable[..., Mapping[str, Any]],
    dir: str | os.PathLike[str],
    *,
    params: Mapping[str, Any] | None = None,
    version: object = None,
) -> Dataset:
    """Return `ds` with `fn(sample, **params)` for each sample's fields, kept in a folder in `dir`.

    Keys and order stay, and so do tags, except that one which mirrors a field follows it.

    The copy is built once, by one of the processes that ask for it, and
    again when the dataset, `fn`, `params` or `version` changes. Change `version` for what `fn`
    depends on unseen, such as a file that it reads.
    """
    if not isinstance(ds, Dataset):
        raise UsageError(
            f"precompute got a {type(ds).__name__}, expected a shardkit.Dataset. For a Mix, "
            "precompute each source, and mix the results."
        )
    recipe, folder = Recipe(fn, {} if params is None else params, version), local_folder(dir, "dir")
    view, indices = _in_stored_order(view_of(ds))
    stamp = recipe.checked_stamp()
    digest = _digests_before_running.get(stamp.digest, stamp.digest)
    # Copies that were named without this may hold tags that disagree with their fields.
    tagged = b"tags follow fields" if view.units.tag_names else b""
    name = hashlib.sha256(view.content_fingerprint().encode() + digest + tagged).hexdigest()
    path = folder / f"{recipe.title}-{name[:32]}"
    if _samples_in(path) != len(view):
        with ExitStack() as stack:
            with writing(folder):
                locks = lock_file(folder.resolve() / _LOCK_NAME)
                stack.enter_context(locks.hold(int(name[:15], 16)))
            if _samples_in(path) != len(view):
                _build(view, recipe, stamp, path)
                _digests_before_running[recipe.stamp().digest] = digest
    return Dataset(path) if indices is None else Dataset(path).subset(indices)


def _in_stored_order(view: View) -> tuple[View, Any]:
    """Return each sample of a view once, and the indices that make the view of that, if any."""
    if not len(view):
        raise InputError(f"There is no sample to precompute from {view.catalog.store.url}.")
    if view.selection is None:
        return view, None
    positions, indices = np.unique(view.selection, return_inverse=True)
    distinct = View(view.units, None if len(positions) == view.units.starts[-1] else positions)
    return distinct, None if np.array_equal(positions, view.selection) else indices


def _samples_in(path: Path) -> int:
    """Return how many samples a folder holds, or 0 if any of its files is missing or cut short."""
    store = LocalStore(path)
    with suppress(CorruptDataError, StorageError):
        if manifest := find_manifest(store):
            found = [store.stat(shard.name) for shard in manifest.shards]
            if [each and each.size for each in found] == [s.bytes for s in manifest.shards]:
                return manifest.samples
    return 0


def _build(view: View, recipe: Recipe, stamp: Stamp, path: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with writing(partial):
        recover(partial, discard=True)  # A part may be recorded, and not yet in the manifest.
    done = _samples_in(partial)
    _remove(path)
    if not done:
        _remove(partial)
    source = view.catalog.manifest
    about = Manifest(
        (),
        classes=source.classes,
        source={"kind": "precompute", "function": recipe.title, "input": dict(source.source)},
        shuffled=source.shuffled,
    )
    options = PackOptions.parse(compression="none", append=True)
    left = view.subset(np.arange(done, len(view)))
    with Runner(recipe, stamp, len(left)) as runner:
        for part in parts(left):
            inputs = read_records(part)
            with closing(inputs), RecordWriter(partial, options, about) as writer:
                for record in runner.records(inputs):
                    writer.write(record)
    with writing(path):
        partial.rename(path)
    sync_folder(path.parent)


def _remove(folder: Path) -> None:
    with writing(folder), suppress(FileNotFoundError):
        shutil.rmtree(folder)
