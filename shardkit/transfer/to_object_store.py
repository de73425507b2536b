"""Sending to Google's or Azure's object store: one checked write under the final name."""

from collections.abc import Iterator

from shardkit.format.span import Span
from shardkit.storage.conditions import Condition
from shardkit.storage.store import ObjectStore
from shardkit.transfer.inventory import SourceFile
from shardkit.transfer.journal import Unfinished
from shardkit.transfer.rate_limit import MeteredUpload
from shardkit.transfer.snapshot import Snapshot
from shardkit.transfer.target import Target


class ObjectStoreTarget(Target):
    """There is nothing to clear after a crash: both stores drop unfinished uploads in a week."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store

    def write(self, snapshot: Snapshot, metered: MeteredUpload, condition: Condition) -> bool:
        def chunks(offset: int) -> Iterator[bytes]:
            yield from metered.chunks(snapshot, Span(offset, snapshot.size - offset))
            snapshot.check_unchanged()  # The last part has not been sent yet.

        self._store.write_object(snapshot.name, chunks, snapshot.sha256, condition)
        metered.accepted(snapshot.size)
        return True

    def discard(self, unfinished: Unfinished) -> None:
        if unfinished.id.endswith(".partial"):  # Earlier releases wrote under another name first.
            self._store.delete(unfinished.id)

    def abort(self, file: SourceFile) -> int:
        return 0
