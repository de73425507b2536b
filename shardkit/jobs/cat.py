"""One shard as a checked, uncompressed tar."""

from collections.abc import Iterator

from shardkit.errors import InputError, warn
from shardkit.format import tar
from shardkit.jobs.blocks import read_in_order
from shardkit.shards.manifest import find_manifest
from shardkit.shards.reader import ShardReader
from shardkit.storage.opening import StorageOptions, Url, open_object

# WebDataset often misses a pipe's exit status, and a tar that stops between two members looks
# whole. A header that promises a body and has none is an error to every tar reader.
_FAILURE = tar.header("shardkit-cat-failed.error", tar.RECORD)


def tar_pieces(url: Url, *, storage_options: StorageOptions = None) -> Iterator[bytes]:
    """Yield the tar of the shard at `url`. Before any error comes a piece that spoils the tar."""
    try:
        shard = _open(url, storage_options)
        yield from read_in_order(shard, range(len(shard.blocks)), lambda _, raw: raw.tobytes())
    except (Exception, KeyboardInterrupt):
        yield _FAILURE
        raise
    yield tar.END_OF_ARCHIVE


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
