"""One shard as a checked, uncompressed tar."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from shardkit.dataset.block_map import runs
from shardkit.dataset.records import read_batches
from shardkit.dataset.revised import samples_of
from shardkit.dataset.view import View
from shardkit.errors import InputError, warn
from shardkit.format import tar
from shardkit.format.manifest import ROWS_LAYOUT
from shardkit.format.names import escape_key
from shardkit.format.rows import RowsLayout
from shardkit.shards.catalog import Catalog
from shardkit.shards.manifest import find_manifest
from shardkit.shards.reader import ShardReader
from shardkit.storage.opening import StorageOptions, Url, open_object
from shardkit.threads import ThreadPool, map_ahead
from shardkit.units import MiB

_REQUEST_BYTES = 4 * MiB
_REMOTE_THREADS, _LOCAL_THREADS = 6, 1

# WebDataset often misses a pipe's exit status, and a tar that stops between two members looks
# whole. A header that promises a body and has none is an error to every tar reader.
_FAILURE = tar.header("shardkit-cat-failed.error", tar.RECORD)


def tar_pieces(url: Url, *, storage_options: StorageOptions = None) -> Iterator[bytes]:
    """Yield the tar of the shard at `url`. Before any error comes a piece that spoils the tar."""
    try:
        yield from _pieces(url, storage_options)
    except (Exception, KeyboardInterrupt):
        yield _FAILURE
        raise
    yield tar.END_OF_ARCHIVE


def _pieces(url: Url, storage_options: StorageOptions) -> Iterator[bytes]:
    store, name = open_object(url, storage_options)
    manifest = find_manifest(store)
    for number, entry in enumerate(manifest.shards) if manifest else ():
        if manifest and name in (entry.name, entry.tar and not entry.tar.folder and entry.tar.name):
            return _as_it_is_now(Catalog.of(store, manifest, storage_options), number)
    if store.stat(name) is None:
        raise InputError(
            f"{store.url}/{name} is not a file. Name one shard of a dataset, such as "
            "shard-000000.tar.zst."
        )
    if manifest and manifest.revisions:
        raise InputError(
            f"{name} is not one of the shards that the manifest beside it lists, so removals "
            "cannot be applied to it. Name one of those, which come with their joined fields."
        )
    if manifest:
        warn(f"The manifest beside {name} does not list it, so it is checked on its own.")
    return _blocks(ShardReader.open_alone(store, name), store.remote)


def _as_it_is_now(catalog: Catalog, number: int) -> Iterator[bytes]:
    """Yield a shard's samples with their layers, and without those that were removed."""
    positions = np.arange(*catalog.starts[number : number + 2])
    is_removed, shard = catalog.is_removed(positions), catalog.open(number)
    if not (catalog.manifest.layers or is_removed.any()):
        yield from _blocks(shard, catalog.remote)
        return
    first = int(positions[0])
    for batch in read_batches(View(samples_of(catalog), positions[~is_removed])):
        if catalog.manifest.layout == ROWS_LAYOUT:
            yield cast(RowsLayout, batch.layout).encode(first, batch.columns, {}, False).tar
            first += len(batch)
            continue
        for key, fields, _, _ in batch.records():
            # An indexed tar's keys are its members' names as they are.
            stem = key if shard.is_indexed and key.isprintable() else escape_key(key)
            yield tar.join_one_by_one([f"{stem}.{name}" for name in fields], [*fields.values()])


def _blocks(shard: ShardReader, remote: bool) -> Iterator[bytes]:
    """Yield each block's tar, while threads fetch and check the next ones."""

    def read(run: slice) -> Sequence[bytes]:
        return shard.read_blocks(range(run.start, run.stop), lambda _, raw: raw.tobytes())

    sizes = shard.blocks.raw_bytes
    requests = runs((sizes.cumsum() - sizes) // _REQUEST_BYTES)
    threads = _REMOTE_THREADS if remote else _LOCAL_THREADS
    with ThreadPool(threads) as pool:
        for blocks in map_ahead(pool, read, requests, threads):
            yield from blocks
