"""Removing what writers have left beside a dataset, and nothing that anybody else put there."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from contextlib import suppress

from shardkit.format.manifest import PACK_JOURNAL_NAME
from shardkit.format.publish_state import JOIN_INPUT_NAME, STAGED_NAME
from shardkit.storage.store import FileStore
from shardkit.transfer.parts import has_our_mark
from shardkit.transfer.publish.changes import listed_names
from shardkit.transfer.publish.fence import Fence
from shardkit.transfer.publish.foreign_tars import indexed_tars_beside, is_shard
from shardkit.transfer.publish.location import Location
from shardkit.transfer.tasks import run_all

# Of a pack, of an upload, and of a manifest.
_PARTIAL_NAME = re.compile(r"\.((shard|layer)-.*|shardkit-.*\.shard|manifest\.json)\.partial")
_PARTIAL_STATE_NAME = "..publish.json.partial"


class Leftovers:
    """Only the holder of the lease may use it."""

    def __init__(self, location: Location, fence: Fence, pool: Executor) -> None:
        self._location = location
        self._fence = fence
        self._pool = pool

    def find(self, kept: Collection[str], is_unfinished: bool) -> list[str]:
        """Return staged and half-written files and unlisted shards, apart from `kept`."""
        from shardkit.format.shard import SHARD_NAME

        names, current = self._location.names(), self._location.manifest()
        tars = indexed_tars_beside(current.manifest if current else None)
        names = sorted(set(names).difference(kept, listed_names(current), tars))
        found = [
            name for name in names if STAGED_NAME.fullmatch(name) or _PARTIAL_NAME.fullmatch(name)
        ]
        # Where a manifest is lost or cannot be read, the shards may be all that is left of it.
        are_leftovers = current.manifest if current else is_unfinished
        named = list(filter(SHARD_NAME.fullmatch, names)) if are_leftovers else []
        ours = run_all(self._pool, lambda name: is_shard(self._location, name), named)
        return found + [name for name, is_ours in zip(named, ours, strict=True) if is_ours]

    def delete(self, names: Sequence[str]) -> None:
        store, prefix = self._location.store, self._location.prefix
        run_all(
            self._pool, lambda name: store.delete_if(prefix + name, self._fence.replacing()), names
        )

    def delete_join_input(self, *, in_store: bool) -> None:
        """Its shards go first: without its hidden state, the next join would refuse them."""
        store, prefix = self._location.store, self._location.prefix
        if in_store and store.remote:
            every = (found.name.removeprefix(prefix) for found in store.list())
            names = [name for name in every if name.startswith(f"{JOIN_INPUT_NAME}/")]
            self.delete([name for name in names if "/." not in name])
            self.delete([name for name in names if "/." in name])
        folder = self._location.folder / JOIN_INPUT_NAME
        with suppress(OSError):
            for shard in list(folder.rglob("shard-*")):
                shard.unlink()
        shutil.rmtree(folder, ignore_errors=True)

    def abort_uploads(self, *, even_unmarked: bool) -> int:
        """Abort the open uploads to shards' names, and return their number."""
        store, prefix = self._location.store, self._location.prefix
        if isinstance(store, FileStore):
            return 0
        from shardkit.format.shard import SHARD_NAME
        from shardkit.storage.s3.multipart import UploadGoneError, uploads_below
        from shardkit.storage.s3.store import S3Store

        count = 0
        for upload in uploads_below(store, prefix) if isinstance(store, S3Store) else ():
            name = upload.name.removeprefix(prefix)
            with suppress(UploadGoneError):
                if STAGED_NAME.fullmatch(name) or (
                    SHARD_NAME.fullmatch(name)
                    and (even_unmarked or has_our_mark([part.size for part in upload.parts()]))
                ):
                    self._fence.seconds_left()
                    upload.abort()
                    count += 1
        return count

    def delete_local_files(self, *, journal: bool) -> None:
        """Clear this machine's folder of a pack's unfinished shards, and perhaps its journal."""
        folder = self._location.folder
        with suppress(OSError):
            for name in os.listdir(folder):
                is_partial = _PARTIAL_NAME.fullmatch(name) or name == _PARTIAL_STATE_NAME
                if is_partial or (journal and name == PACK_JOURNAL_NAME):
                    (folder / name).unlink(missing_ok=True)
