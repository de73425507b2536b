"""Pack training data into checked shards, upload them, and stream each sample once.

The names exported here are the public interface. Everything in the subpackages is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from shardkit.errors import (
    CheckpointError,
    CorruptDataError,
    InputError,
    ShardkitError,
    StorageError,
)

if _TYPE_CHECKING:
    from shardkit.dataset.dataset import Dataset
    from shardkit.jobs.precompute.build import precompute
    from shardkit.packing.pack import pack
    from shardkit.packing.revising.indexing import index
    from shardkit.packing.revising.removal import remove
    from shardkit.packing.writer import Writer
    from shardkit.reading.loader import Loader
    from shardkit.reading.mix import Mix
    from shardkit.reading.stream import Stream
    from shardkit.reading.urls import urls
    from shardkit.transfer.upload import copy, upload
    from shardkit.transfer.verify import verify

__version__ = "0.1.0"

__all__ = [
    "CheckpointError",
    "CorruptDataError",
    "Dataset",
    "InputError",
    "Loader",
    "Mix",
    "ShardkitError",
    "StorageError",
    "Stream",
    "Writer",
    "copy",
    "index",
    "pack",
    "precompute",
    "remove",
    "upload",
    "urls",
    "verify",
]

# Loaded on first use, so that importing shardkit costs no NumPy, boto3 or torch.
_HOMES = {
    "Dataset": "dataset.dataset",
    "Loader": "reading.loader",
    "Mix": "reading.mix",
    "Stream": "reading.stream",
    "Writer": "packing.writer",
    "copy": "transfer.upload",
    "index": "packing.revising.indexing",
    "pack": "packing.pack",
    "precompute": "jobs.precompute.build",
    "remove": "packing.revising.removal",
    "upload": "transfer.upload",
    "urls": "reading.urls",
    "verify": "transfer.verify",
}


if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'shardkit' has no attribute {name!r}")
        return getattr(_import_module(f"shardkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
