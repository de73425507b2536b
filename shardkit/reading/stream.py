"""A dataset as a WebDataset pipeline that gives each rank and worker its own samples."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Literal, Self

import numpy as np
from webdataset import DataPipeline, FluidInterface, autodecode, filters, handlers

from shardkit.dataset.dataset import Dataset, view_of
from shardkit.errors import InputError, UsageError, warn
from shardkit.extras import require
from shardkit.format.samples import Sample
from shardkit.plan.sequence import ShuffleConfig
from shardkit.reading import stages
from shardkit.reading.advice import warn_of_poor_order
from shardkit.reading.config import StreamConfig
from shardkit.reading.decoding import Decoder, safe_xdecoders
from shardkit.reading.mix import Mix
from shardkit.reading.orders.mix import MixOrder
from shardkit.reading.orders.protocol import Order
from shardkit.reading.orders.view import ViewOrder
from shardkit.reading.ranks import RankFinder
from shardkit.reading.samples import SampleSource
from shardkit.reading.torch.worker_info import this_worker
from shardkit.units import parse_size, whole_number


class Stream(DataPipeline, FluidInterface):  # type: ignore[misc]
    """Each pass is the next epoch: every sample once over all ranks and workers, and checked.

    Samples mix in windows of `shuffle_bytes`, drawn from up to `shuffle_shards` shards. `lanes`
    fixes the batches for every layout that divides it. `pad` repeats a sample where ranks would
    otherwise differ. `handler` gets each error that costs samples, and returns true to go on.
    """

    def __init__(
        self,
        dataset: Dataset | Mix | str | os.PathLike[str],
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
        shuffling = ShuffleConfig(
            bool(shuffle),
            whole_number(seed, "seed"),
            parse_size(shuffle_bytes, "shuffle_bytes"),
            whole_number(shuffle_shards, "shuffle_shards", least=1),
        )
        lanes = None if lanes is None else whole_number(lanes, "lanes", least=1)
        ranks = RankFinder(rank, world_size)
        raises = handler in (handlers.reraise_exception, filters.reraise_exception)
        order = _order_of(dataset, shuffling)
        config = StreamConfig(order, lanes, bool(pad), None if raises else handler, ranks)
        super().__init__(SampleSource(config))

    def __iter__(self) -> Iterator[Any]:
        # Not inside a generator: the pass must begin now, in each worker that a loader starts.
        source, later = source_of(self), stages.Stages(tuple(self.pipeline[1:]))
        source.hiding_stages = stages.hiding_position(self)
        source.doubtful_stages = stages.maybe_buffering(self)
        if self.repetitions == 1:
            return later.over(source.begin(this_worker()))
        passes = source.begin_repeating(self.repetitions, this_worker())
        results = _until_empty(map(later.over, passes))
        return islice(results, self.nsamples) if self.nsamples > 0 else results

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A loaded checkpoint inside that epoch still holds."""
        source = source_of(self)
        # This call is the only sign that Accelerate gives of having wrapped the stream.
        caller = sys._getframe(1).f_globals.get("__name__")
        if caller == "accelerate.data_loader" and source.config.ranks.splits_among_processes():
            raise UsageError(
                "Accelerate would split a stream that splits itself, and samples would vanish. "
                "Use shardkit.Loader, which `prepare` leaves alone (for the Trainer, return it "
                "from `get_train_dataloader`), or give the Stream rank=0, world_size=1."
            )
        source.set_epoch(whole_number(epoch, "epoch", least=0))

    def get_batch(self, size: int) -> tuple[list[Any], bool]:
        """Return the next `size` samples, and whether one of them opens a new epoch."""
        size = whole_number(size, "size", least=1)
        return source_of(self).draw(size, stages.per_sample_stages(self, "get_batch"))

    def state_dict(self) -> dict[str, Any]:
        """Return the position of `get_batch`, or of a loop in this process, as plain JSON."""
        source = source_of(self)
        state = source.save()
        for name in stages.hiding_position(self) + source.hiding_stages:
            warn(f"A stream with a `{name}` stage cannot be resumed from its checkpoint.")
            return {**state, "inexact": name}
        for name in dict.fromkeys(stages.maybe_buffering(self) + source.doubtful_stages):
            stages.warn_of_stage(
                name, "the checkpoint counts them as read, and a resume loses them"
            )
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        source_of(self).load(state)

    def random_map(
        self,
        fn: Callable[[Any, np.random.Generator], Any],
        handler: Callable[[Exception], bool] = handlers.reraise_exception,
    ) -> Self:
        """Like `map`, with `fn(sample, rng)`. The draws follow from the seed, epoch and sample."""
        for name in stages.across_samples(self):
            if name not in ("slice", "repeat", "with_epoch"):
                raise UsageError(
                    f"`random_map` cannot tell which sample it has after `{name}`. Put it first."
                )
        stream: Self = self.compose(stages.RandomMap(fn, handler))
        return stream

    def to_tuple(
        self,
        *args: Any,
        handler: Callable[[Exception], bool] = handlers.reraise_exception,
        missing_is_error: bool = True,
        none_is_error: bool | None = None,
    ) -> Self:
        """Do what WebDataset does, with an error that says so if a value is null."""
        names = args[0].split() if len(args) == 1 and isinstance(args[0], str) else args
        refuses_null = missing_is_error if none_is_error is None else none_is_error
        stream: Self = self.map(partial(_pick, names, missing_is_error, refuses_null), handler)
        return stream

    def decode(
        self, *decoders: Any, handler: Any = handlers.reraise_exception, **options: Any
    ) -> Self:
        """Decode as WebDataset does, but refuse pickles unless one of `decoders` takes them."""
        if any(isinstance(decoder, str) for decoder in decoders):
            require("torch", "PIL", purpose="Decoding an image")
        chosen = [autodecode.ImageHandler(d) if isinstance(d, str) else d for d in decoders]
        values = source_of(self).config.order.has_values
        stream: Self = self.map(Decoder(chosen, values, **options), handler=handler)
        return stream

    def decode_image(
        self,
        size: int,
        *,
        crop: Literal["center", "random"] = "center",
        flip: bool = False,
        field: str | None = None,
        handler: Callable[[Exception], bool] = handlers.reraise_exception,
    ) -> Self:
        """Like `decode()`, but the picture becomes `image`: upright RGB bytes, 3 x size x size."""
        require("torch", "PIL", purpose="Decoding an image")
        from shardkit.reading.images import ImageStage, has_fast_decoder

        if crop not in ("center", "random"):
            raise UsageError(f"crop is {crop!r}, expected 'center' or 'random'.")
        rest = Decoder([], source_of(self).config.order.has_values, partial=True)
        size, is_random = whole_number(size, "size", least=1), crop == "random"
        stage = ImageStage(size, is_random, bool(flip), field, rest, has_fast_decoder())
        stream: Self = (self.random_map if is_random or flip else self.map)(stage, handler)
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


def source_of(stream: Stream) -> SampleSource:
    source: SampleSource = stream.pipeline[0]
    return source


def _order_of(data: Dataset | Mix | str | os.PathLike[str], shuffle: ShuffleConfig) -> Order:
    if isinstance(data, Mix):
        return MixOrder(data, shuffle)
    if isinstance(data, Mapping | list | tuple):
        raise UsageError(f"Stream got a {type(data).__name__}. Join several datasets with a Mix.")
    view = view_of(data if isinstance(data, Dataset) else Dataset(data))
    if not len(view):
        raise InputError(f"There is no sample to stream from {view.url}.")
    warn_of_poor_order(order := ViewOrder(view, shuffle))
    return order


def _pick(names: Sequence[Any], required: bool, refuses_null: bool, sample: Sample) -> Any:
    values = [filters.getfirst(sample, name, missing_is_error=required) for name in names]
    for name, value in zip(names, values, strict=True):
        if value is None and refuses_null:
            raise UsageError(
                f"The value of {name!r} is null in sample {sample.get('__key__')!r}. Fill it in "
                "with `map`, leave the sample out with `select`, or pass none_is_error=False."
            )
    return tuple(values)


def _until_empty(repetitions: Iterable[Iterator[Any]]) -> Iterator[Any]:
    """Chain them, but end where one has nothing, as WebDataset does rather than spin."""
    for results in repetitions:
        empty = True
        for result in results:
            empty = False
            yield result
        if empty:
            return
