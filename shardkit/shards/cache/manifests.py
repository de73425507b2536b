"""The manifest last seen at a URL, by which a cached dataset opens while its store is down."""

import os
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from shardkit.errors import ShardkitError, warn
from shardkit.format.manifest import Manifest, decode_manifest, encode_manifest
from shardkit.shards.cache.files import FIRST_BLOCK, FOLDER_NAME, CacheFile, shard_file
from shardkit.shards.cache.folder import CacheFolder
from shardkit.shards.manifest import read_manifest
from shardkit.storage.opening import StorageOptions
from shardkit.storage.retry import GaveUpError, giving_up_after
from shardkit.storage.store import Store

_SECONDS_BEFORE_USING_CACHE = 10
# One URL names other data on another server or account.
_SERVER_OPTIONS = ("endpoint_url", "profile", "profile_name", "account_name", "connection_string")
_SERVER_VARIABLES = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_PROFILE",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "AZURE_STORAGE_CONNECTION_STRING",
    "STORAGE_EMULATOR_HOST",
)


class CachedManifest:
    def __init__(self, store: Store, options: StorageOptions, cache_dir: Path) -> None:
        self._store = store
        given = {**((options or {}).get("client_kwargs") or {}), **(options or {})}
        server = [*map(given.get, _SERVER_OPTIONS), *map(os.environ.get, _SERVER_VARIABLES)]
        self.name = f"{xxh3_64_hexdigest(ascii([store.url, server]).encode())}.manifest"
        self._file = CacheFile(cache_dir.resolve() / FOLDER_NAME / self.name, entries=1)

    def read(self) -> Manifest:
        """Return the store's manifest, or the cached one if only that can be had and used."""
        if not os.path.exists(self._file.path):
            return read_manifest(self._store)
        try:
            with giving_up_after(_SECONDS_BEFORE_USING_CACHE):
                return read_manifest(self._store)
        except GaveUpError as error:
            if manifest := self._with_every_block():
                warn(
                    f"{self._store.url} cannot be reached, so it is read from the cache as it was "
                    f"when last opened. {error}"
                )
                return manifest
        return read_manifest(self._store)

    def keep(self, manifest: Manifest, folder: CacheFolder) -> None:
        if not self._store.remote:
            return
        data = encode_manifest(manifest)
        with folder.claim(self._file, [0]), suppress(OSError):
            if self._data() != data:
                self._file.path.unlink(missing_ok=True)
                folder.keep(self._file, 0, memoryview(data))

    def _data(self) -> bytes:
        with suppress(OSError):
            data = bytearray(max(0, self._file.path.lstat().st_size - self._file.table_bytes))
            if self._file.read_into(0, memoryview(data)):
                return bytes(data)
        return b""

    def _with_every_block(self) -> Manifest | None:
        with suppress(ShardkitError):
            manifest = decode_manifest(self._data())
            files = (shard_file(self._file.path.parent, entry) for entry in manifest.all_shards)
            if all(file.has_all_from(FIRST_BLOCK) for file in files):
                return manifest
        return None
