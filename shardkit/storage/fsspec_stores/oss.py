"""A prefix in a bucket of Alibaba's Object Storage Service."""

from typing import Any

from shardkit.storage.fsspec_stores.generic import FsspecStore


class OssStore(FsspecStore):
    _thread_safe = True

    def _fetch_range(self, fs: Any, path: str, offset: int, size: int) -> bytes:
        # ossfs asks for one byte too many. Without this header, OSS answers a range that ends
        # after the last byte with the whole object.
        headers = {"x-oss-range-behavior": "standard"}
        return bytes(fs.cat_file(path, start=offset, end=offset + size, headers=headers))
