"""One writer's turn at a dataset: take the lease, store files, record the change, carry it out."""

import os
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

from shardkit.errors import InputError, ShardkitError, StorageError, warn
from shardkit.format.manifest import PACK_JOURNAL_NAME
from shardkit.format.publish_state import Change, NewFile, Receipt
from shardkit.progress import SILENT, Progress
from shardkit.shards.manifest import StoredManifest, fetch_manifest
from shardkit.shards.replacement import recover_command
from shardkit.storage.store import Store
from shardkit.threads import ThreadPool
from shardkit.transfer.publish import lease
from shardkit.transfer.publish.changes import (
    ChangeApplier,
    ImpossibleChangeError,
    digest_of,
    is_carried_out,
    new_manifest,
    plan_change,
)
from shardkit.transfer.publish.fence import Fence, LeaseLostError
from shardkit.transfer.publish.leftovers import Leftovers
from shardkit.transfer.publish.local_lock import LocalLock
from shardkit.transfer.publish.location import Location
from shardkit.transfer.publish.state_file import state_at

_THREADS = 16
_MOST_SECONDS_TO_GIVE_UP = 1


class Publication(AbstractContextManager["Publication"]):
    """Making one takes the lease, and finishes any change that an earlier writer recorded."""

    def __init__(self, location: Location, command: str, progress: Progress = SILENT) -> None:
        self.location = location
        self.current: StoredManifest | None = None
        """What is published. Only this writer's `commit` changes it."""
        self.finished: Change | None = None
        """An earlier writer's change, if this one had to finish it."""
        self.has_leftovers = False
        """Whether an earlier writer may have left shards that no manifest lists."""
        self._command, self._progress = command, progress
        self._has_begun = self._has_replaced = self._is_released = False
        self._applied: Change | None = None
        self._acknowledged: list[Receipt] = []
        self._pool = ThreadPool(_THREADS)
        self._lock = LocalLock(location)
        self._lease = self._new_lease()
        try:
            self._take_lease()
        except BaseException as error:
            self.close(error)
            raise

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.close(error)

    @property
    def receipts(self) -> list[Receipt]:
        """Of the packs that were published, and killed before they could say so."""
        last = [self.finished.receipt] if self.finished and self.finished.receipt else []
        return self._valid([*self._lease.state.receipts, *last])

    @property
    def fence(self) -> Fence:
        """Every write beside the manifest must pass it. Ask for it after `begin`."""
        return self._lease.fence(self._before_replacing)

    def remote_fence(self) -> Fence:
        """Return a fence for other processes, whose requests may outlive this one."""
        self._before_replacing()
        return self._lease.remote_fence()

    def begin(self) -> None:
        """Say that unlisted shards are from now on a writer's. Call it before storing any."""
        self._lease.update(unfinished=True)
        self._has_begun = True

    def commit(
        self, manifest: bytes | None, files: Sequence[NewFile], receipt: Receipt | None = None
    ) -> None:
        """Publish `manifest`, for which `files` are stored. With None, they replace the dataset."""
        base, new = self.current, StoredManifest.decode(manifest) if manifest else None
        change = plan_change(base, new, files, receipt)
        try:
            self._lease.update(change=change)
            self._carry_out(change)
        except LeaseLostError:
            self._await_rival(change)
            if not is_carried_out(base, new, self.current):
                raise
        self._acknowledged += [receipt] if receipt else []

    def acknowledge(self, receipt: Receipt) -> None:
        """Drop a receipt if this writer ends well, so that the same input counts as new again."""
        self._acknowledged.append(receipt)

    def discard(self, kept: Collection[str] | None = None, *, everything: bool = False) -> int:
        """Remove what writers have left, and return how many files and open uploads that was.

        With `kept`, those names and the journal stay. `everything` includes receipts, and open
        uploads to shards' names that show no sign of being ours.
        """
        if self._lease.state.change not in (None, self._applied):
            return 0  # What is stored is needed, to finish that change.
        leftovers = Leftovers(self.location, self.fence, self._pool)
        names = leftovers.find(kept or (), self.has_leftovers or self._has_begun)
        leftovers.delete(names)
        leftovers.delete_local_files(journal=kept is None)
        if kept is not None:
            return len(names)
        if everything:
            self.discard_join_input(in_store=True)
        must_look = everything or self.has_leftovers
        aborted = leftovers.abort_uploads(even_unmarked=everything) if must_look else 0
        self._acknowledged += self._lease.state.receipts if everything else ()
        self._has_begun = self.has_leftovers = False
        return len(names) + aborted

    def discard_join_input(self, *, in_store: bool) -> None:
        """Only a cluster puts it in a remote store. Other writers keep it for the next join."""
        Leftovers(self.location, self.fence, self._pool).delete_join_input(in_store=in_store)

    def tidy(self) -> None:
        """Do what `discard` does, once the dataset is as it should be and a failure is no fault."""
        with suppress(LeaseLostError), self._only_warning():
            self.discard()

    def is_in_touch(self, error: BaseException | None) -> bool:
        """Whether tidying up after `error` would be quick, or would wait for a store."""
        remote = self.location.store.remote
        return not (remote and isinstance(error, StorageError | KeyboardInterrupt))

    def close(self, error: BaseException | None = None) -> None:
        try:
            if self._lease.needs_clearing:
                self._clear_up_after_losing()
            elif not self._lease.is_held:
                self._lock.change_note(holder=None)
            elif self.is_in_touch(error):
                self._release(error)
            elif not self._has_replaced:  # Or a request may be on its way, and must expire first.
                wait([self._pool.submit(self._release, error)], _MOST_SECONDS_TO_GIVE_UP)
        finally:
            self._lease.abandon()
            self._pool.shutdown()
            self._lock.release(forget=self._is_released)

    def _new_lease(self) -> lease.Lease:
        return lease.Lease(self.location, self._command, self._lock.excludes_all, self._is_intact)

    def _take_lease(self) -> None:
        note = self._lock.note
        self._lock.change_note(holder=self._lease.holder if self.location.store.remote else None)
        try:
            self._lease.acquire(note.holder, self._progress)
        finally:
            # The first release of shardkit marked an unfinished pack by its journal alone.
            has_journal = os.path.exists(self.location.folder / PACK_JOURNAL_NAME)
            self.has_leftovers = self._lease.inherited.unfinished or has_journal
        self.current = self.location.manifest()
        receipts = list(self._lease.state.receipts)
        if change := self._lease.state.change:
            self._finish_earlier(change)
            # Replacing a dataset twice does no harm, so that needs no receipt for later.
            receipts += [change.receipt] if change.receipt and not change.is_swap else []
        # A purge waits for receipts in the store, and cannot see those in another machine's note.
        void = list(filter(self._was_purged_since, note.receipts))
        receipts += [receipt for receipt in note.receipts if receipt not in void]
        if change or note.receipts:
            self._lease.update(change=None, receipts=tuple(self._valid(receipts)))
        if void:
            self._lock.change_note(receipts=())
            raise InputError(
                f"An append from this machine to {self.location.url} was killed after it had "
                "published, and must not be run again: since a purge, it would no longer be "
                "recognised. Nothing was done. If this was another command, run it again."
            )

    def _was_purged_since(self, receipt: Receipt) -> bool:
        manifest = self.current.manifest if self.current else None
        return bool(
            receipt.appends and manifest and manifest.purged_samples > receipt.purged_samples
        )

    def _retake_lease(self) -> None:
        self._lease.abandon()
        self._lock.change_note(holder=self._lease.holder if self._lease.needs_clearing else None)
        self._lease = self._new_lease()
        self._has_begun = self._has_replaced = False
        self._take_lease()

    def _clear_up_after_losing(self) -> None:
        """Remove what late requests have left, so that nobody waits for a lease that is void."""
        with suppress(ShardkitError):
            self._retake_lease()
            self.discard()
            self._release(None)

    def _finish_earlier(self, change: Change) -> None:
        self._progress.note(f"Finishing what an interrupted writer of {self.location.url} began.")
        with suppress(ImpossibleChangeError):
            self._carry_out(change)
            self.finished = change

    def _carry_out(self, change: Change) -> None:
        try:
            applier = ChangeApplier(self.location, self.fence, self._pool)
            self.current = applier.apply(change, self.current)
        except ImpossibleChangeError:
            self._lease.update(change=None)
            raise
        self._applied, self._has_begun = change, False
        staged = [file.stored_name for file in change.files if file.staged]
        self.has_leftovers = bool(change.manifest and (self.has_leftovers or staged))
        with self._only_warning():
            leftovers = Leftovers(self.location, self.fence, self._pool)
            leftovers.delete_local_files(journal=True)
            leftovers.delete([*staged, *change.removed])
            if self.has_leftovers:
                self.discard()

    def _await_rival(self, change: Change) -> None:
        """A writer that takes over carries out a recorded change before anything else."""
        try:
            self._retake_lease()
        except lease.BusyError:
            if state_at(self.location).change == change:
                self._await_rival(change)
        else:
            self.tidy()
        self.current = self.location.manifest()

    def _is_intact(self, store: Store) -> bool:
        change = self._lease.state.change
        expected = [self.current, *([new_manifest(change)] if change else [])]
        return digest_of(fetch_manifest(store, self.location.prefix)) in map(digest_of, expected)

    def _before_replacing(self) -> None:
        """From now on, even a writer on this machine must wait for our requests to expire."""
        if not self._has_replaced:
            self._has_replaced = True
            self._lock.change_note(holder=None)

    def _valid(self, receipts: Sequence[Receipt]) -> list[Receipt]:
        listed = self.current.manifest.shards if self.current and self.current.manifest else ()
        return [receipt for receipt in dict.fromkeys(receipts) if receipt.shards_in(listed)]

    def _release(self, error: BaseException | None) -> None:
        state = replace(self._lease.state, unfinished=self.has_leftovers or self._has_begun)
        if error is None:
            waiting = (each for each in state.receipts if each not in self._acknowledged)
            state = replace(state, change=None, receipts=tuple(self._valid(list(waiting))))
            # A kill can still fall between the last request and the end of the program.
            self._lock.change_note(receipts=tuple(self._valid(self._acknowledged)))
        with suppress(StorageError) if error else self._only_warning():
            self._lease.release(state)
            self._is_released = True

    @contextmanager
    def _only_warning(self) -> Iterator[None]:
        try:
            yield
        except LeaseLostError:
            raise
        except StorageError as error:
            self.has_leftovers = True
            command = recover_command(self.location.url, "--discard")
            warn(f"The dataset is whole, but not all is tidied up. {error} `{command}` does that.")
