"""Where the tars of an indexed dataset lie, and which places a manifest may name."""

import os
from urllib.parse import urlsplit

from shardkit.errors import InputError
from shardkit.format.entries import TarEntry
from shardkit.format.manifest import Manifest
from shardkit.storage.local import LocalStore
from shardkit.storage.opening import StorageOptions, open_store
from shardkit.storage.store import Store

TarStores = dict[str, Store]
"""The store for each `folder` that a manifest names."""

# Here the first part of a URL is a bucket, and the host follows from the reader's own settings.
_BUCKET_SCHEMES = ("s3", "s3a", "gs", "gcs", "az")


def may_name(dataset: Store, folder: str) -> bool:
    """Whether a manifest in `dataset` may send its readers to `folder`."""
    if not folder:
        return True
    if isinstance(dataset, LocalStore):
        return os.path.isabs(folder) or "://" in folder
    try:
        own, other = urlsplit(dataset.url), urlsplit(folder)
    except ValueError:
        return False
    is_bucket = own.scheme in _BUCKET_SCHEMES and "@" not in other.netloc
    is_plain = folder.startswith(f"{own.scheme}://") and "::" not in folder and not other.query
    return is_plain and (is_bucket or other.netloc == own.netloc)


def open_tar_stores(store: Store, manifest: Manifest, options: StorageOptions) -> TarStores:
    """This sends no request."""
    folders = {entry.tar.folder for entry in manifest.shards if entry.tar}
    for folder in sorted(folders):
        if not may_name(store, folder):
            raise InputError(
                f"The manifest of {store.url} names tars in {folder!r:.200}, and a remote dataset "
                "may name only its own store and host. Send the dataset with `shardkit upload` or "
                "`shardkit copy`, which bring its tars along."
            )
    return {folder: open_store(folder, options) if folder else store for folder in folders}


def sources_of(
    store: Store, manifest: Manifest, options: StorageOptions, prefix: str = ""
) -> dict[str, tuple[Store, str]]:
    """Return the store and name from which to copy each of `manifest.standalone().files`."""
    stores = open_tar_stores(store, manifest, options)
    sources = {entry.name: (store, prefix + entry.name) for entry in manifest.all_shards}
    for entry, copied in zip(manifest.shards, manifest.standalone().shards, strict=True):
        if (tar := entry.tar) and copied.tar:
            sources[copied.tar.name] = stores[tar.folder], ("" if tar.folder else prefix) + tar.name
    return sources


def tar_url(dataset: Store, tar: TarEntry) -> str:
    return f"{(tar.folder or dataset.url).rstrip('/')}/{tar.name}"
