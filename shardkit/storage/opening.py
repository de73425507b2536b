"""From a URL to the store that serves it."""

import os
import re
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import unquote

from shardkit.errors import InputError, UsageError
from shardkit.extras import require
from shardkit.storage.local import LocalStore
from shardkit.storage.secrets import without_secrets
from shardkit.storage.store import Store

Url = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

_unquote = partial(unquote, errors="surrogateescape")

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)(?=://|::.*://)", re.IGNORECASE)
_MISTYPED = re.compile(r"(s3|gs|gcs|az|abfs|sftp|ssh|https?)(:(?!//)[/\\]*|//)", re.IGNORECASE)


class _Backend(NamedTuple):
    module: str
    """Imported on first use, since each costs a tenth of a second or more."""
    class_name: str
    extra: str = ""
    needs: str = ""


_BACKENDS = {
    ("s3", "s3a"): _Backend("s3.store", "S3Store"),
    ("sftp", "ssh"): _Backend("sftp.store", "SftpStore", "sftp", "paramiko"),
    ("gs", "gcs"): _Backend("fsspec_stores.gcs", "GcsStore", "gcs", "gcsfs"),
    ("az", "abfs", "abfss"): _Backend("fsspec_stores.azure", "AzureStore", "azure", "adlfs"),
    ("http", "https"): _Backend("fsspec_stores.http", "HttpStore"),
    ("hf",): _Backend("fsspec_stores.huggingface", "HuggingFaceStore"),
    ("ftp",): _Backend("fsspec_stores.ftp", "FtpStore"),
    ("oss",): _Backend("fsspec_stores.oss", "OssStore"),
}
_ANY_OTHER = _Backend("fsspec_stores.generic", "FsspecStore")


def open_store(url: Url, storage_options: StorageOptions = None) -> Store:
    """Return the store for the folder or prefix `url`. This sends no request."""
    text, scheme = _parse_location(url)
    options = checked_options(storage_options)
    if not isinstance(options.get("anon"), int | None):  # The text "False" would count as true.
        raise UsageError("The storage option anon takes true or false.")
    if scheme in (None, "file"):
        return LocalStore(without_file_scheme(text))
    backend = next((each for schemes, each in _BACKENDS.items() if scheme in schemes), _ANY_OTHER)
    if backend.extra:
        require(backend.extra, backend.needs, purpose=f"{scheme}://")
    elif backend.module.startswith("fsspec_stores."):
        _require_file_system(scheme, without_secrets(text))
    module = import_module(f"shardkit.storage.{backend.module}")
    store: Store = getattr(module, backend.class_name)(text, options)
    return store


def checked_options(storage_options: StorageOptions) -> dict[str, Any]:
    if not isinstance(storage_options, Mapping | None):
        raise UsageError(f"storage_options is a {type(storage_options).__name__}, expected a dict.")
    return dict(storage_options or {})


def open_object(url: Url, storage_options: StorageOptions = None) -> tuple[Store, str]:
    """Return the store that holds the single file `url`, and the file's name in it."""
    text, scheme = _parse_location(url)
    if scheme in (None, "file"):
        folder, name = os.path.split(without_file_scheme(text))
        return open_store(folder or ".", storage_options), name
    is_web = scheme in ("http", "https")
    location, mark, query = text.partition("?") if is_web else (text, "", "")
    start, _, rest = location.partition("://")
    folder, slash, name = rest.rpartition("/")
    if not name or not (slash or scheme == "memory"):
        raise UsageError(f"{without_secrets(text)} names no file, expected {start}://.../NAME.")
    store = open_store(f"{start}://{folder}/{mark}{query}", storage_options)
    return store, unquote(name) if is_web else name


def without_file_scheme(url: str) -> str:
    """Return the path that a file:// URL names, and any other URL or path as it is."""
    path, is_file_url = re.subn(r"^file://(localhost(?=/))?", "", url, flags=re.IGNORECASE)
    if not (is_file_url and (escaped := re.match(r".*%[^/]*", path))):
        return path
    # `Path.as_uri` escapes, but a URL made by joining text does not, and then `%` is itself.
    is_literal = os.path.lexists(escaped[0]) and not os.path.lexists(_unquote(escaped[0]))
    return path if is_literal or "%00" in path else _unquote(path)


def _require_file_system(scheme: str, url: str) -> None:
    import fsspec

    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        raise InputError(f"{url} needs a package that is not installed. {error}.") from None
    except ValueError:
        raise UsageError(
            f"{url}: the scheme {scheme}:// is unknown. Expected a local path, s3://, gs://, "
            "az://, sftp://, or another scheme that fsspec opens."
        ) from None


def _parse_location(url: Url) -> tuple[str, str | None]:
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
