"""Sending to Google's or Azure's object store: one checked write under the final name."""

from collections.abc import Iterator

from shardkit.storage.conditions import Condition
from shardkit.storage.store import ObjectStore
from shardkit.transfer.content import Content
from shardkit.transfer.journal import Unfinished
from shardkit.transfer.rate_limit import MeteredUpload
from shardkit.transfer.source_file import SourceFile
from shardkit.transfer.target import Target


class ObjectStoreTarget(Target):
    """There is nothing to clear after a crash: both stores drop unfinished uploads in a week."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store

    def write(self, content: Content, metered: MeteredUpload, condition: Condition) -> bool:
        def chunks(offset: int) -> Iterator[memoryview]:
            yield from metered.chunks_from(content, offset)
            content.check_unchanged()  # The last part has not been sent yet.

        self._store.write_object(content.name, chunks, content.sha256, condition)
        metered.accepted(content.size)
        return True

    def discard(self, unfinished: Unfinished) -> None:
        if unfinished.id.endswith(".partial"):  # Earlier releases wrote under another name first.
            self._store.delete(unfinished.id)

    def abort(self, file: SourceFile) -> int:
        return 0
