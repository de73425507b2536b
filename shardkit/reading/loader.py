"""A WebLoader with an exact length, checkpoints and statistics."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NoReturn, Self

from webdataset import DataPipeline, WebLoader

from shardkit import extras
from shardkit.errors import InputError, UsageError, warn
from shardkit.plan.cursor import Cursor
from shardkit.reading import stages
from shardkit.reading.collate import ArrayCollator, BatchMaker
from shardkit.reading.config import BatchConfig, StreamConfig
from shardkit.reading.orders.buckets import BucketOrder
from shardkit.reading.orders.mix import MixOrder
from shardkit.reading.position import Pass, Position
from shardkit.reading.reader import BatchReader, Delivery
from shardkit.reading.stats import Stats
from shardkit.reading.stream import Stream, source_of
from shardkit.shards.counters import Counters
from shardkit.units import whole_number

_REFUSED_OPTIONS = {
    "shuffle": "the stream shuffles: pass shuffle to Stream",
    "sampler": "choose the samples with `ds.subset`",
    "batch_sampler": "choose the samples with `ds.subset`",
}


class Loader(WebLoader):  # type: ignore[misc]
    """Batches of a stream, equally many on every rank. Each pass is the next epoch.

    The stream's stages run inside each planned batch, so a filter shortens batches and leaves
    their number alone. With `threads`, that many batches are made at once, ahead of the loop.
    With `bucket_by`, a batch holds one value of that tag; with a `budget` too, it holds like
    values, as many as keep their count times the largest within it.
    `options` go to torch's DataLoader.
    """

    def __init__(
        self,
        stream: Stream,
        batch_size: int = 1,
        *,
        num_workers: int = 0,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        threads: int = 0,
        arrays: Literal["torch", "numpy"] = "torch",
        bucket_by: str | None = None,
        budget: float | None = None,
        **options: Any,
    ) -> None:
        _check_arguments(stream, options)
        source, size = source_of(stream), whole_number(batch_size, "batch_size", least=1)
        config = source.config
        if bucket_by is not None or budget is not None:
            config = replace(config, order=BucketOrder(config.order, bucket_by, budget, size))
        num_workers = whole_number(num_workers, "num_workers", least=0)
        batching = BatchConfig(size, bool(drop_last), max(1, num_workers))
        maker = BatchMaker(
            stages.per_sample_stages(stream, "Loader"), _collator(arrays), collate_fn
        )
        threads = whole_number(threads, "threads", least=0)
        read: Callable[..., Iterator[Delivery]] = partial(_read, config, maker, threads)
        if num_workers or options:
            extras.require("torch", "torch", purpose=f"Loader with {[*options, 'num_workers'][0]}")
            from shardkit.reading.torch.workers import TorchWorkers

            read = TorchWorkers(read, num_workers, options)
        # An impossible layout fails here, not at the first step.
        config.continued(config.order.start, config.ranks.ranks_so_far(), batching)
        self._position = Position(config, batching, source.position)
        self._steps = _Steps(self._position, read)
        self.sampler = self.batch_sampler = _EpochSampler(self._position, size)
        DataPipeline.__init__(self, self._steps)

    def __len__(self) -> int:
        """Return this rank's steps in a whole epoch, also while it resumes a part of one."""
        return len(self._position.whole_epoch().batches)

    def __iter__(self) -> Iterator[Any]:
        _refuse_changing_count(self)
        return self._steps(stages.Stages(tuple(self.pipeline[1:])))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A loaded checkpoint inside that epoch still holds."""
        self._position.set_epoch(whole_number(epoch, "epoch", least=0))

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch received: plain JSON, the same on all ranks."""
        return self._position.save()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on with exactly the unread samples, on any number of ranks and workers."""
        self._position.load(state)

    def stats(self) -> dict[str, Any]:
        """Return rates, waits in seconds and counts for this rank and its workers so far."""
        return self._steps.stats.report()

    @property
    def dataset(self) -> NoReturn:
        raise AttributeError(
            "A Loader has no `dataset`, and resumes without `skip_first_batches`: save its "
            "`state_dict()`, and call `load_state_dict`. For Hugging Face's Trainer, override "
            "`get_resumed_dataloader` and add the callback, as in shardkit's docs/trainers.md."
        )

    def compose(self, *later: Any) -> Self:
        loader: Self = super().compose(*later)
        _refuse_changing_count(loader)
        return loader

    def with_epoch(self, nsamples: int = -1, nbatches: int = -1) -> Self:
        raise _count_error("with_epoch")

    def repeat(self, nepochs: int = -1, nbatches: int = -1) -> Self:
        raise _count_error("repeat")


class _EpochSampler:
    """Lightning tells the epoch only to a `sampler`, and then expects a `batch_sampler` too."""

    def __init__(self, position: Position, batch_size: int) -> None:
        self._position = position
        self.batch_size = batch_size  # For its DeepSpeed strategy.

    def set_epoch(self, epoch: int) -> None:
        # Only forwards: a second `fit` counts from 0 again, and must not repeat the first's epochs.
        if epoch <= self._position.upcoming().epoch:
            return
        # Lightning opens a pass beforehand only for training, and has read none of it on a resume.
        opened = self._position.current
        if opened and not opened.taken and isinstance(self._position.config.order, MixOrder):
            warn(
                f"Lightning starts a Mix at epoch {epoch} without its checkpoint, so the sources "
                "go on as if they had always had these weights. If they have not, samples are "
                "repeated and skipped. The callback in shardkit's docs/trainers.md is exact."
            )
        self._position.set_epoch(epoch)


class _Steps:
    """The first stage of a loader, which its copies share. It tells the position what arrives."""

    def __init__(self, position: Position, read: Callable[..., Iterator[Delivery]]) -> None:
        self.stats = Stats()
        self._position = position
        self._read = read

    def __call__(self, later: stages.Stages = stages.NO_STAGES) -> Iterator[Any]:
        started = time.perf_counter()
        this = self._position.begin(self._position.upcoming())
        if this.plan.done >= this.plan.batches.count:
            this = self._position.begin(this.plan.cursor.next_epoch())
        deliveries = self._read(this.plan.cursor, this.batches)
        return self._steps(this, deliveries, later, time.perf_counter() - started)

    def _steps(
        self, this: Pass, deliveries: Iterator[Delivery], later: stages.Stages, wait: float
    ) -> Iterator[Any]:
        if self._position.current is None:  # Lightning sets the epoch after it has called `iter`.
            del deliveries
            yield from self(later)
            return
        handed_out, asked = 0, time.perf_counter() - wait
        for _ in this.batches:
            batch, samples = self._receive(this, deliveries, later)
            this.taken += 1
            handed_out += samples > 0
            # One batch is only a peek. The end is noted now, since some trainers never ask for
            # the batch after the last.
            if handed_out == 2 or not this.unread:
                self._position.set_upcoming(this.plan.cursor.next_epoch())
            if samples:
                arrived = time.perf_counter()
                self.stats.add_batch(samples, arrived - asked)
                yield batch
                asked = time.perf_counter()
                self.stats.add_step(asked - arrived)
        if not this.batches:
            self._position.set_upcoming(this.cursor)
        if this.ranks == 1 and not handed_out and not this.plan.cursor.is_inside_epoch:
            raise InputError(
                "No sample of the epoch is left after filters and errors. Check the stream's "
                "stages, or choose the samples beforehand with `ds.subset`."
            )

    def _receive(
        self, this: Pass, deliveries: Iterator[Delivery], later: stages.Stages
    ) -> tuple[Any, int]:
        if self._position.current is not this:
            raise UsageError(
                "This pass over the loader has been replaced by a newer pass, a checkpoint or "
                "`set_epoch`. Start a new loop; for two at once, make two loaders."
            )
        try:
            batch, samples, totals = next(deliveries)
            self.stats.add_totals(totals)
            if samples and later.stages:
                batch = _only(later.run(iter([(0, batch)]), Counters()))
        except BaseException:
            self._position.set_upcoming(this.cursor)  # The next loop goes on from here.
            raise
        return batch, samples


def _read(
    config: StreamConfig, maker: BatchMaker, threads: int, cursor: Cursor, batches: range
) -> Iterator[Delivery]:
    return BatchReader(config, config.plan(cursor), batches).batches(maker, threads)


def _collator(arrays: str) -> ArrayCollator:
    if arrays == "numpy":
        return ArrayCollator()
    if arrays != "torch":
        raise UsageError(f"arrays is {arrays!r}, expected 'torch' or 'numpy'.")
    extras.require("torch", "torch", purpose='Loader without arrays="numpy"')
    from shardkit.reading.torch.tensors import TensorCollator

    return TensorCollator()


def _check_arguments(stream: object, options: Mapping[str, Any]) -> None:
    if not isinstance(stream, Stream):
        raise UsageError(
            f"Loader got a {type(stream).__name__}, expected a Stream: Loader(Stream(dataset))."
        )
    for name, alternative in _REFUSED_OPTIONS.items():
        if options.get(name):
            raise UsageError(f"Loader takes no {name}; {alternative}.")
    if not options.get("in_order", True):
        raise UsageError("Loader takes no in_order=False: a checkpoint counts batches in order.")


def _refuse_changing_count(loader: Loader) -> None:
    for name in stages.changing_count(loader):
        raise _count_error(name)


def _count_error(stage: str) -> UsageError:
    return UsageError(
        f"`{stage}` after Loader would change the number of batches, which its length and "
        "checkpoints rely on. Filter and map on the stream, and choose samples with `ds.subset`."
    )


def _only(results: list[Any]) -> Any:
    if len(results) != 1:
        raise _count_error(f"A stage that makes {len(results)} batches of one")
    return results[0]
