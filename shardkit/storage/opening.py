"""From a URL to the store that serves it."""

import os
import re
from collections.abc import Mapping
from typing import Any

from shardkit.errors import UsageError
from shardkit.extras import require
from shardkit.storage.local import LocalStore
from shardkit.storage.secrets import without_secrets
from shardkit.storage.store import Store

Url = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)(?=://|::.*://)", re.IGNORECASE)
_MISTYPED = re.compile(r"(s3|gs|gcs|az|abfs|sftp|ssh|https?)(:(?!//)[/\\]*|//)", re.IGNORECASE)


def open_store(url: Url, storage_options: StorageOptions = None) -> Store:
    """Return the store for the folder or prefix `url`. This sends no request."""
    text, scheme = _checked(url)
    if not isinstance(storage_options, Mapping | None):
        raise UsageError(f"storage_options is a {type(storage_options).__name__}, expected a dict.")
    options = dict(storage_options or {})
    if scheme is None:
        return LocalStore(text)
    if scheme == "file":
        return LocalStore(text[len("file://") :])
    # Imported here, because each costs a tenth of a second or more.
    if scheme in ("s3", "s3a"):
        from shardkit.storage.s3.store import S3Store

        return S3Store(text, options)
    if scheme in ("sftp", "ssh"):
        require("sftp", "paramiko", purpose="sftp://")
        from shardkit.storage.sftp.store import SftpStore

        return SftpStore(text, options)
    from shardkit.storage.fsspec_store import FsspecStore

    return FsspecStore(text, options)


def open_object(url: Url, storage_options: StorageOptions = None) -> tuple[Store, str]:
    """Return the store that holds the single file `url`, and the file's name in it."""
    text, scheme = _checked(url)
    if scheme is None:
        folder, name = os.path.split(text)
        return open_store(folder or ".", storage_options), name
    start, _, rest = text.partition("://")
    folder, slash, name = rest.rpartition("/")
    if not name or not (slash or scheme == "memory"):
        raise UsageError(f"{without_secrets(text)} names no file, expected {start}://.../NAME.")
    return open_store(f"{start}://{folder}/", storage_options), name


def _checked(url: Url) -> tuple[str, str | None]:
    """Return the URL as text, and its scheme unless it is a plain path."""
    if not isinstance(url, str | os.PathLike) or not os.fspath(url) or "\0" in str(url):
        raise UsageError(f"{url!r} is no location, expected a path or a URL like s3://bucket/name.")
    text = os.fspath(url)
    if scheme := _SCHEME.match(text):
        return text, scheme[1].lower()
    # Left alone, these would quietly become a local folder called `s3:`.
    if mistyped := _MISTYPED.match(text):
        meant = without_secrets(f"{mistyped[1]}://{text[mistyped.end() :]}")
        hint = "" if isinstance(url, str) else " Pass it as a str: a Path drops the second slash."
        raise UsageError(f"A URL needs `://` after its scheme. Did you mean {meant}?{hint}")
    if _SCHEME.match(text.lstrip()) or text.startswith("://"):
        raise UsageError(f"{without_secrets(text)!r} does not start with a scheme such as s3://.")
    return text, None
