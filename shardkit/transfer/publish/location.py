"""Where a dataset is published."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from shardkit.shards.manifest import StoredManifest, fetch_manifest
from shardkit.storage.opening import StorageOptions
from shardkit.storage.store import FileStore, Store


@dataclass(frozen=True, slots=True)
class Location:
    store: Store
    prefix: str
    """The dataset's place in the store: empty, or ending in a slash."""
    folder: Path
    """Holds this machine's lock and journal: the dataset's own folder, or one in the cache."""

    @classmethod
    def of(cls, store: Store, options: StorageOptions, prefix: str = "") -> Self:
        if not store.remote:
            return cls(store, prefix, Path(store.url, prefix))
        servers = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")]
        server = (options or {}).get("endpoint_url") or next(filter(None, servers), "")
        url = f"{store.url}/{prefix}".rstrip("/")
        name = hashlib.sha256(ascii((url, server)).encode()).hexdigest()[:32]
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return cls(store, prefix, Path(cache, "shardkit", "packs", name).absolute())

    @property
    def url(self) -> str:
        return f"{self.store.url}/{self.prefix[:-1]}" if self.prefix else self.store.url

    def manifest(self) -> StoredManifest | None:
        return fetch_manifest(self.store, self.prefix)

    def names(self) -> list[str]:
        """Return the names directly beside the manifest."""
        if isinstance(self.store, FileStore):
            return list(self.store.names_in(self.prefix[:-1]))
        below = (found.name for found in self.store.list() if found.name.startswith(self.prefix))
        return [name for path in below if "/" not in (name := path.removeprefix(self.prefix))]
