"""Worker processes that read a positional source, and whose death names the input."""

import pickle
import signal
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from shardkit.errors import InputError, ShardkitError, UsageError
from shardkit.packing.positions import Chunk, Fetched, read_chunk
from shardkit.sources.protocols import PositionalSource
from shardkit.workers import become_worker, worker_context

_NO_POSITION = -1


class ProcessReaders:
    """Make this before any thread is started: forking copies the locks that threads hold."""

    def __init__(self, source: PositionalSource, skip_bad: bool, count: int) -> None:
        self._workers: list[_ReaderProcess] = []
        self._idle: SimpleQueue[_ReaderProcess] = SimpleQueue()
        try:
            for _ in range(count):
                self._workers.append(_ReaderProcess(worker_context(), source, skip_bad))
                self._idle.put(self._workers[-1])
        except BaseException:
            self.close()
            raise

    def read(self, tasks: list[Fetched]) -> Chunk:
        """Have an idle worker read a chunk. Many threads may call this at once."""
        worker = self._idle.get()
        try:
            return worker.read(tasks)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()


class _ReaderProcess:
    def __init__(self, context: Any, source: PositionalSource, skip_bad: bool) -> None:
        self._source = source
        self._position = context.RawValue("q", _NO_POSITION)
        self._pipe, theirs = context.Pipe()
        self._death: str | None = None
        arguments = (theirs, self._position, source, skip_bad)
        self.process = context.Process(target=_serve, args=arguments)
        try:
            self.process.start()
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(
                f"The items and fn cannot be sent to a worker process ({error}). Define fn at the "
                "top of a module, or pass workers=0."
            ) from None
        finally:
            theirs.close()

    def read(self, tasks: list[Fetched]) -> Chunk:
        if not self._death:
            with suppress(EOFError, OSError):
                self._pipe.send(tasks)
                # A child of the worker may hold the pipe open after the worker's end.
                while self.process.is_alive():
                    if self._pipe.poll(1):
                        if isinstance(reply := self._pipe.recv(), Chunk):
                            return reply
                        raise reply
            self._death = self._explain_death()
        raise InputError(self._death)

    def _explain_death(self) -> str:
        self.process.join(1)
        code, position = self.process.exitcode or 0, self._position.value
        how = (
            f"by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with status {code}"
        )
        when = "as it started" if position == _NO_POSITION else f"at {self._source.name(position)}"
        return (
            f"A worker process ended {how} {when}. If it ran out of memory, use fewer workers. "
            "Run this again to carry on."
        )


def _serve(pipe: Connection, at: Any, source: PositionalSource, skip_bad: bool) -> None:
    def announced(tasks: list[Fetched]) -> Iterator[Fetched]:
        for task in tasks:
            at.value = task[0]
            yield task

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    become_worker()
    with suppress(EOFError, ConnectionError):
        while True:
            try:
                pipe.send(read_chunk(source, skip_bad, announced(pipe.recv())))
            except ShardkitError as error:
                pipe.send(error)
