"""One shard as a checked, uncompressed tar."""

from collections.abc import Iterator, Sequence

from shardkit.dataset.block_map import runs
from shardkit.errors import InputError, warn
from shardkit.format import tar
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
        yield from _blocks(_open(url, storage_options))
    except (Exception, KeyboardInterrupt):
        yield _FAILURE
        raise
    yield tar.END_OF_ARCHIVE


def _blocks(shard: ShardReader) -> Iterator[bytes]:
    """Yield each block's tar, while threads fetch and check the next ones."""

    def read(run: slice) -> Sequence[bytes]:
        return shard.read_blocks(range(run.start, run.stop), lambda _, raw: raw.tobytes())

    sizes = shard.blocks.raw_bytes
    requests = runs((sizes.cumsum() - sizes) // _REQUEST_BYTES)
    threads = _REMOTE_THREADS if shard.store.remote else _LOCAL_THREADS
    with ThreadPool(threads) as pool:
        for blocks in map_ahead(pool, read, requests, threads):
            yield from blocks


def _open(url: Url, storage_options: StorageOptions) -> ShardReader:
    store, name = open_object(url, storage_options)
    manifest = find_manifest(store)
    for entry in manifest.shards if manifest else ():
        if entry.name == name:
            return ShardReader.open(store, entry)
    if store.stat(name) is None:
        raise InputError(
            f"{store.url}/{name} is not a file. Name one shard of a dataset, such as "
            "shard-000000.tar.zst."
        )
    if manifest:
        warn(f"The manifest beside {name} does not list it, so it is checked on its own.")
    return ShardReader.open_alone(store, name)
