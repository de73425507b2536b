"""Sending to a file system: write under a temporary name, then rename."""

import hashlib
import os
import posixpath
from functools import cache

from shardkit.storage.conditions import Condition
from shardkit.storage.store import FileStore, MissingObjectError
from shardkit.transfer.content import Content, StartAgain
from shardkit.transfer.journal import Unfinished, UploadJournal
from shardkit.transfer.rate_limit import MeteredUpload
from shardkit.transfer.readback import Fetcher, Readback
from shardkit.transfer.source_file import SourceFile
from shardkit.transfer.target import Target

_PREFIX = ".shardkit-"


class FileTarget(Target):
    def __init__(self, store: FileStore, journal: UploadJournal, fetcher: Fetcher) -> None:
        self._store = store
        self._journal = journal
        self._fetcher = fetcher
        self._left_in = cache(self._list_partials)

    def write(self, content: Content, metered: MeteredUpload, condition: Condition) -> bool:
        # The identity in the name keeps two versions of a file from ever sharing one.
        stem = f"{_stem(content.name)}{content.identity[:16]}."
        leftovers = self._leftovers(content.name)
        # That of a shard says so, and the next writer of the dataset then knows it for a leftover.
        new = stem + ("shard.partial" if content.is_shard else "partial")
        partial = next((name for name in leftovers if name.startswith(stem)), new)
        for other in leftovers - {partial}:
            self._remove(other)
        start = self._good_bytes(partial, content) if partial in leftovers else 0
        self._journal.opened(partial, content.name, content.identity)
        metered.show(start)
        self._store.write_from(partial, start, lambda at: metered.chunks_from(content, at))
        metered.accepted(content.size - start)
        written = self._store.stat(partial)
        if written is None or written.size != content.size:
            raise StartAgain("the store accepted it, and does not hold it")
        content.check_unchanged()
        condition.check()
        try:
            self._store.rename(partial, content.name)
        except MissingObjectError:  # Perhaps it worked at a try whose reply was lost.
            return False
        self._journal.closed(partial)
        return True

    def discard(self, unfinished: Unfinished) -> None:
        if unfinished.id.startswith(_stem(unfinished.name)):
            self._remove(unfinished.id)

    def abort(self, file: SourceFile) -> int:
        leftovers = self._leftovers(file.name)
        for partial in leftovers:
            self._remove(partial)
        return len(leftovers)

    def _remove(self, partial: str) -> None:
        self._store.delete(partial)
        self._journal.closed(partial)

    def _leftovers(self, name: str) -> set[str]:
        listed = [entry.id for entry in self._journal.unfinished(name)]
        found, stem = self._left_in(posixpath.dirname(name)), _stem(name)
        return {partial for partial in (*found, *listed) if partial.startswith(stem)}

    def _list_partials(self, folder: str) -> list[str]:
        names = self._store.names_in(folder)
        return [posixpath.join(folder, name) for name in names if name.startswith(_PREFIX)]

    def _good_bytes(self, partial: str, content: Content) -> int:
        found = self._store.stat(partial) if self._store.appends else None
        if found is None:
            return 0
        return content.good_bytes(Readback(self._fetcher, partial, min(found.size, content.size)))


def _stem(name: str) -> str:
    """Return how the temporary names for `name` start. It may be as long as names can be."""
    folder, last = posixpath.split(name)
    return posixpath.join(folder, f"{_PREFIX}{hashlib.sha256(os.fsencode(last)).hexdigest()[:16]}-")
