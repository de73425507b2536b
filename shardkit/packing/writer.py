"""`Writer`: a dataset from samples that are handed over one at a time."""

import os
import threading
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from shardkit.errors import InputError, warn
from shardkit.format.manifest import SAMPLES_LAYOUT, Manifest
from shardkit.format.publish_state import Receipt, content_digest
from shardkit.format.samples import Record, checked_tar_bytes
from shardkit.format.values import to_record
from shardkit.packing.manifest import build_manifest, check_appendable, check_shard_size
from shardkit.packing.output import PackOutput
from shardkit.packing.shards import PackedShard, ShardWriter
from shardkit.sources.drafts import BlockCutter
from shardkit.sources.options import PackOptions
from shardkit.storage.opening import StorageOptions, Url


class RecordWriter(AbstractContextManager["RecordWriter"]):
    """`Writer` for the package's own jobs: it takes records, and says more in the manifest."""

    def __init__(self, dest: Url, options: PackOptions, about: Manifest) -> None:
        """`about` is a manifest with no shards that gives `classes`, `source` and `shuffled`."""
        check_shard_size(options.shard_size)
        self._about = about
        self._command = f"writer {options.append} {options.overwrite}"
        self._owner, self._lock = os.getpid(), threading.Lock()
        self._output = output = PackOutput(dest, options)
        self._cutter = BlockCutter(options.block_bytes)
        try:
            check_appendable(output.base, SAMPLES_LAYOUT, output.store.url)
            output.begin()
        except BaseException as error:
            output.close(error)
            raise
        packed: list[PackedShard] = []
        self._packed = packed
        self._shards = ShardWriter(
            output.folder(),
            options,
            {"layout": SAMPLES_LAYOUT},
            lambda shard, _: packed.append(shard),
        )
        # A writer that is dropped unclosed must not keep the folder locked.
        self._if_dropped = weakref.finalize(self, _drop, self._shards, output, self._owner)
        self._published = self._ended = False

    def write(self, record: Record) -> None:
        size = checked_tar_bytes(record)
        if os.getpid() != self._owner:
            raise _in_another_process()
        with self._lock:
            if self._ended:
                raise InputError("This writer is closed. To add more, open one with append=True.")
            try:
                if draft := self._cutter.add(record, size):
                    self._shards.add(draft)
            except BaseException as error:
                self._end(error)  # Samples are lost, so a caller that goes on must not publish.
                raise

    def close(self) -> None:
        if os.getpid() != self._owner:
            raise _in_another_process()
        with self._lock:
            self._publish()

    def _publish(self) -> None:
        if self._published:
            return
        if self._ended:
            raise InputError("This writer stopped at an earlier error, and published nothing.")
        try:
            if draft := self._cutter.flush():
                self._shards.add(draft)
            self._shards.finish()
            if self._packed or not self._output.base:
                self._publish_once()
            self._published = True
        except BaseException as error:
            self._end(error)
            raise
        self._end()

    def _publish_once(self) -> None:
        """A run that was killed after it had published these very shards counts for this one."""
        output, base = self._output, self._output.base
        content = content_digest([shard.entry for shard in self._packed])
        for receipt in output.publication.receipts:
            if (receipt.command, receipt.content) == (self._command, content):
                output.confirm(receipt)
                return
        receipt = Receipt(
            self._command, "", 0, len(base.shards) if base else 0, len(self._packed), content
        )
        output.publish(build_manifest(base, self._about, self._packed), receipt)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if kind is None:
            self.close()
        self._end(error)

    def _end(self, error: BaseException | None = None) -> None:
        if os.getpid() == self._owner and self._if_dropped.detach():
            self._ended = True
            _clear_up(self._shards, self._output, error)


def _in_another_process() -> InputError:
    return InputError(
        "A Writer cannot be used from another process, where its samples would be lost. "
        "For worker processes, use shardkit.pack(items, dest, fn=...)."
    )


def _clear_up(shards: ShardWriter, output: PackOutput, error: BaseException | None) -> None:
    in_touch = output.publication.is_in_touch(error)
    try:
        shards.close(wait=in_touch)
        if in_touch:
            output.discard()
    finally:
        output.close(error)


def _drop(shards: ShardWriter, output: PackOutput, owner: int) -> None:
    if os.getpid() == owner:  # A forked child that exits must leave its parent's files alone.
        _clear_up(shards, output, None)
        warn(f"The Writer for {output.store.url} was never closed, so it published nothing.")


class Writer(AbstractContextManager["Writer"]):
    """Writes samples as a dataset, in the order given.

    The dataset is published by `close`, or at the end of the `with` block. An exception in that
    block publishes nothing.
    """

    def __init__(
        self,
        dest: Url,
        *,
        shard_size: int | str = "256MB",
        block_size: int | str = "1MiB",
        compression: str = "zstd",
        level: int = 3,
        workers: int | None = None,
        append: bool = False,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        options = PackOptions.parse(
            shard_size=shard_size,
            block_size=block_size,
            compression=compression,
            level=level,
            workers=workers,
            append=append,
            overwrite=overwrite,
            storage_options=storage_options,
        )
        self._records = RecordWriter(dest, options, Manifest((), source={"kind": "writer"}))

    def write(self, sample: Mapping[str, Any]) -> None:
        """Add a sample: `__key__`, its fields, and perhaps a dict of `__tags__`.

        Values are encoded by each field's suffix. A sample that is refused leaves no trace.
        """
        self._records.write(to_record(sample))

    def close(self) -> None:
        """Finish the last shard and write the manifest."""
        self._records.close()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._records.__exit__(kind, error, traceback)
