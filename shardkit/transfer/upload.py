"""`upload` and `copy`: a dataset, a folder or a file, to any store."""

import time
from typing import Any

from shardkit.errors import UsageError
from shardkit.progress import SILENT, Progress
from shardkit.storage.opening import StorageOptions, Url, checked_options, open_store
from shardkit.transfer.engine import UploadResult, transfer
from shardkit.transfer.inventory import Inventory, local_path, scan
from shardkit.transfer.options import UploadOptions
from shardkit.transfer.source_file import ObjectPath
from shardkit.units import parse_duration


def upload(
    path: Url,
    url: Url,
    *,
    threads: int | None = None,
    part_size: int | str | None = None,
    limit_rate: int | str | None = None,
    retry_for: float | str | None = None,
    recheck: bool = False,
    overwrite: bool = False,
    abort: bool = False,
    storage_options: StorageOptions = None,
    compress: bool = False,
    _progress: Progress = SILENT,
) -> UploadResult:
    """Copy a dataset, a folder or a file to `url`. The same call carries on after any failure.

    What the store holds already is not sent again, and a dataset's manifest goes last. `recheck`
    reads stored files back before it skips them. `abort` sends nothing, and removes what an
    interrupted upload has left unfinished. `compress` stores each plain file as `NAME.zst`.
    """
    began = time.monotonic()
    switches = {"recheck": recheck, "overwrite": overwrite, "abort": abort, "compress": compress}
    options = UploadOptions.parse(threads, part_size, limit_rate, **switches)
    settings = _settings(storage_options, None, retry_for)
    is_remote = open_store(url, settings).remote
    source = scan(local_path(path), settings)
    if not is_remote:
        _check_no_endpoint(source, url, settings)
    return transfer(source, url, settings, options, _progress, began)


def copy(
    src: Url,
    dst: Url,
    *,
    threads: int | None = None,
    part_size: int | str | None = None,
    limit_rate: int | str | None = None,
    retry_for: float | str | None = None,
    recheck: bool = False,
    overwrite: bool = False,
    abort: bool = False,
    storage_options: StorageOptions = None,
    compress: bool = False,
    src_options: StorageOptions = None,
    dst_options: StorageOptions = None,
    _progress: Progress = SILENT,
) -> UploadResult:
    """Do what `upload` does, from any store. Nothing passes through the local disk.

    `storage_options` are for both sides. `src_options` and `dst_options` are for one, and win.
    """
    began = time.monotonic()
    switches = {"recheck": recheck, "overwrite": overwrite, "abort": abort, "compress": compress}
    options = UploadOptions.parse(threads, part_size, limit_rate, **switches, command="copy")
    src_settings = _settings(_share_of(storage_options, src, dst), src_options, retry_for)
    dst_settings = _settings(_share_of(storage_options, dst, src), dst_options, retry_for)
    theirs, ours = open_store(src, src_settings), open_store(dst, dst_settings)
    source = scan(src, src_settings)
    is_inside = source.is_folder and f"{ours.url}/".startswith(f"{theirs.url}/")
    if theirs.remote and is_inside and src_settings == dst_settings:
        raise UsageError(f"{ours.url} is the source, or lies inside it. Send it elsewhere.")
    if not ours.remote:
        _check_no_endpoint(source, dst, dst_settings)
    return transfer(source, dst, dst_settings, options, _progress, began)


def _settings(
    shared: StorageOptions, own: StorageOptions, retry_for: float | str | None
) -> dict[str, Any]:
    settings = checked_options(shared)
    if retry_for is not None:
        settings["retry_for"] = parse_duration(retry_for, "--retry-for")
    return settings | checked_options(own)


def _share_of(shared: StorageOptions, url: Url, other: Url) -> dict[str, Any]:
    """Between S3 and another kind of store, an endpoint is S3's."""
    settings = checked_options(shared)
    if _is_s3(other) and not _is_s3(url):
        settings.pop("endpoint_url", None)
    return settings


def _is_s3(url: Url) -> bool:
    return isinstance(url, str) and url.lower().startswith(("s3://", "s3a://"))


def _check_no_endpoint(source: Inventory, url: Url, settings: dict[str, Any]) -> None:
    is_all_local = not any(isinstance(file.path, ObjectPath) for file in source.files())
    if is_all_local and "endpoint_url" in settings:
        folder = open_store(url).url
        raise UsageError(f"An endpoint is given, but {folder} is local. Start it with s3://.")
