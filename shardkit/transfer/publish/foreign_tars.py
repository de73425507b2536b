"""Telling a WebDataset's tars from plain shards, whose names they often have."""

from shardkit.errors import CorruptDataError, InputError
from shardkit.format.manifest import Manifest
from shardkit.storage.store import MissingObjectError
from shardkit.transfer.publish.location import Location

_MAGIC = slice(257, 262)
_OWNER_AND_TIME = (slice(100, 124), slice(136, 148))
_HEADER_BYTES = 512


def indexed_tars_beside(manifest: Manifest | None) -> set[str]:
    """Return the names of the user's own tars that a dataset uses in its folder."""
    tars = filter(None, (entry.tar for entry in manifest.shards)) if manifest else ()
    return {tar.name for tar in tars if not (tar.folder or tar.owned)}


def is_shard(location: Location, name: str) -> bool:
    """Whether a file that no manifest lists is a shard that shardkit wrote."""
    from shardkit.shards.reader import ShardReader  # It loads NumPy, which an upload does without.

    try:
        ShardReader.open_alone(location.store, location.prefix + name)
    except (CorruptDataError, InputError):
        return False
    return True


def is_foreign_tar(location: Location, name: str) -> bool:
    """Whether another program wrote a file. A shard that was cut short does not count."""
    if not name.endswith(".tar"):
        return False
    store, path = location.store, location.prefix + name
    try:
        header = store.read(path, _HEADER_BYTES)
    except MissingObjectError:
        return False
    if header[_MAGIC] != b"ustar":
        return False
    from shardkit.format import tar  # It loads NumPy, which an upload otherwise does without.

    ours = tar.header("", 0)
    if any(header[part] != ours[part] for part in _OWNER_AND_TIME):
        return True
    # Python's `tarfile` and reproducible archives give the same owner and time as we do.
    if is_shard(location, name) or not (found := store.stat(path)):
        return False
    end = bytearray(len(tar.END_OF_ARCHIVE))
    count = store.read_into(path, max(0, found.size - len(end)), memoryview(end))
    return end[:count] == tar.END_OF_ARCHIVE
