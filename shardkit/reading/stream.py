"""A dataset as a WebDataset pipeline that gives each rank and worker its own samples."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Self

from webdataset import DataPipeline, FluidInterface, autodecode, filters, handlers

from shardkit.dataset.dataset import Dataset, view_of
from shardkit.errors import InputError, UsageError, warn
from shardkit.extras import require
from shardkit.format.manifest import ROWS_LAYOUT
from shardkit.plan.cursor import Cursor
from shardkit.plan.sequence import Mixing
from shardkit.reading import stages
from shardkit.reading.advice import warn_of_poor_order
from shardkit.reading.decoding import Decoder, safe_xdecoders
from shardkit.reading.place import PlaceFinder
from shardkit.reading.source import Source
from shardkit.reading.supply import Supply
from shardkit.units import parse_size, whole_number


class Stream(DataPipeline, FluidInterface):  # type: ignore[misc]
    """Each pass is the next epoch: every sample once over all ranks and workers, and checked.

    Samples mix in windows of `shuffle_bytes`, drawn from up to `shuffle_shards` shards. `lanes`
    fixes the batches for every layout that divides it. `pad` repeats a sample where ranks would
    otherwise differ. `handler` gets each error that costs samples, and returns true to go on.
    """

    def __init__(
        self,
        dataset: Dataset | str | os.PathLike[str],
        *,
        shuffle: bool = True,
        seed: int = 0,
        shuffle_bytes: int | str = "64MB",
        shuffle_shards: int = 64,
        lanes: int | None = None,
        pad: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        handler: Callable[[Exception], bool] = handlers.reraise_exception,
    ) -> None:
        if shuffle not in (True, False):
            raise UsageError(f"shuffle is {shuffle!r}, expected True or False. See shuffle_bytes.")
        mixing = Mixing(
            bool(shuffle),
            whole_number(seed, "seed"),
            parse_size(shuffle_bytes, "shuffle_bytes"),
            whole_number(shuffle_shards, "shuffle_shards", least=1),
        )
        lanes = None if lanes is None else whole_number(lanes, "lanes", least=1)
        places = PlaceFinder(rank, world_size)
        view = view_of(dataset if isinstance(dataset, Dataset) else Dataset(dataset))
        if not len(view):
            raise InputError(f"There is no sample to stream from {view.shards.store.url}.")
        raises = handler in (handlers.reraise_exception, filters.reraise_exception)
        supply = Supply(view, mixing, lanes, bool(pad), None if raises else handler)
        warn_of_poor_order(supply)
        super().__init__(Source(supply, places))

    def __iter__(self) -> Iterator[Any]:
        # Not inside a generator: the pass must begin now, in each worker that a loader starts.
        source, later = source_of(self), stages.Stages(tuple(self.pipeline[1:]))
        source.inexact = stages.hiding_position(self)
        if self.repetitions == 1:
            return later.over(source())
        results = _until_empty(map(later.over, source.begin_repeating(self.repetitions)))
        return islice(results, self.nsamples) if self.nsamples > 0 else results

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A loaded checkpoint inside that epoch still holds."""
        source, epoch = source_of(self), whole_number(epoch, "epoch", least=0)
        upcoming = source.passes.upcoming()
        source.jump(upcoming if upcoming.epoch == epoch else Cursor(epoch))

    def get_batch(self, size: int) -> tuple[list[Any], bool]:
        """Return the next `size` samples, and whether one of them opens a new epoch."""
        size = whole_number(size, "size", least=1)
        return source_of(self).draw(size, stages.per_sample_stages(self, "get_batch"))

    def state_dict(self) -> dict[str, Any]:
        """Return the position of `get_batch`, or of a loop in this process, as plain JSON."""
        source = source_of(self)
        state = source.save()
        for name in stages.hiding_position(self) + source.inexact:
            warn(f"A stream with a `{name}` stage cannot be resumed from its checkpoint.")
            return {**state, "inexact": name}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        source_of(self).load(state)

    def decode(
        self, *decoders: Any, handler: Any = handlers.reraise_exception, **options: Any
    ) -> Self:
        """Decode as WebDataset does, but refuse pickles unless one of `decoders` takes them."""
        if any(isinstance(decoder, str) for decoder in decoders):
            require("torch", "PIL", purpose="Decoding an image")
        chosen = [autodecode.ImageHandler(d) if isinstance(d, str) else d for d in decoders]
        values = source_of(self).supply.view.shards.manifest.layout == ROWS_LAYOUT
        stream: Self = self.map(Decoder(chosen, values, **options), handler=handler)
        return stream

    def xdecode(self, *decoders: Any, **options: Any) -> Self:
        stream: Self = super().xdecode(*decoders, **{"defaults": safe_xdecoders(), **options})
        return stream

    def batched(
        self, batchsize: int, collation_fn: Any = filters.default_collation_fn, partial: bool = True
    ) -> Self:
        size = whole_number(batchsize, "batchsize", least=1)
        stream: Self = self.compose(stages.Batched(size, collation_fn, partial))
        return stream

    def listed(self, batchsize: int, partial: bool = True) -> Self:
        return self.batched(batchsize, None, partial)


def source_of(stream: Stream) -> Source:
    source: Source = stream.pipeline[0]
    return source


def _until_empty(repetitions: Iterable[Iterator[Any]]) -> Iterator[Any]:
    """Chain them, but end where one has nothing, as WebDataset does rather than spin."""
    for results in repetitions:
        empty = True
        for result in results:
            empty = False
            yield result
        if empty:
            return
