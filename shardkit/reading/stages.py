"""Running WebDataset's stages, and telling those that take one sample at a time from the rest."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from operator import itemgetter, length_hint
from typing import Any

import numpy as np
from webdataset import DataPipeline, filters

from shardkit.errors import UsageError, warn
from shardkit.shards.counters import Counters

Identified = tuple[int, Any]
"""A sample after its id, which stands for the seed, the pass and the sample."""

_ALTERNATIVES = {
    "batched": "let the batch size do it",
    "listed": "let the batch size do it, with collate_fn=list for a Loader",
    "shuffle": "the stream shuffles by itself, and mixes more with a larger shuffle_bytes",
    "slice": "choose the samples with `ds.subset`",
    "mcached": "use Dataset(preload=True) or `precompute`",
    "lmdb_cached": "use Dataset(cache_dir=...) or `precompute`",
    "repeat": "loop over it again, or call `get_batch`, since each pass is the next epoch",
    "with_epoch": "choose the samples with `ds.subset`, or count steps in the training loop",
}
"""For each stage that holds samples back, cuts them off or repeats them."""
_ALIASES = {
    "islice": "slice",
    "detshuffle": "shuffle",
    "Cached": "mcached",
    "LMDBCached": "lmdb_cached",
}
_ONE_FOR_ONE = {
    *("map", "map_dict", "map_tuple", "to_tuple", "decode", "xdecode", "random_map"),
    *("rename", "rename_keys", "extract_keys", "associate", "log_keys", "info"),
}
_FILTERS = {"select", "rsample"}
_EXPANDING = {"unbatched", "unlisted"}


@dataclass(frozen=True, slots=True)
class Batched:
    """WebDataset's own reads one sample ahead, which a checkpoint would count as delivered."""

    size: int
    collate: Callable[[list[Any]], Any] | None
    partial: bool

    def __call__(self, samples: Iterable[Any]) -> Iterator[Any]:
        samples = iter(samples)
        while batch := list(islice(samples, self.size)):
            if self.partial or len(batch) == self.size:
                yield self.collate(batch) if self.collate else batch


@dataclass(frozen=True, slots=True)
class RandomMap:
    function: Callable[[Any, np.random.Generator], Any]
    handler: Callable[[Exception], bool]

    def __call__(self, samples: Iterable[Any]) -> Iterator[Any]:
        raise UsageError("`random_map` needs the stream's own loop: iterate over the stream.")

    def bound(self, number: int, current: Callable[[], Identified]) -> Any:
        """Return it as a plain `map`, given its number among the random stages."""
        bits = np.random.Philox(key=0)
        rng, state = np.random.Generator(bits), bits.state
        key, counter = state["state"]["key"], state["state"]["counter"]
        key[1], previous = number, None

        def call(sample: Any) -> Any:
            nonlocal previous
            # An earlier stage may have made several samples of one.
            counter[3] = counter[3] + 1 if current() is previous else 0
            key[0], _ = previous = current()
            bits.state = state
            return self.function(sample, rng)

        return filters.map(call, handler=self.handler)


@dataclass(frozen=True, slots=True)
class Stages:
    stages: tuple[Any, ...]

    def over(
        self, samples: Iterable[Identified], counters: Counters | None = None
    ) -> Iterator[Any]:
        """Yield the results. `counters` hears of each sample that a stage's handler drops."""
        current: list[Identified] = [(0, None)]

        def noting_ids() -> Iterator[Any]:
            for current[0] in samples:
                yield current[0][1]

        numbers = count()
        stages = [
            stage.bound(next(numbers), lambda: current[0]) if type(stage) is RandomMap else stage
            for stage in self.stages
        ]
        if counters:
            stages = [_counting_drops(stage, counters) for stage in stages]
        source = noting_ids if next(numbers) else lambda: map(itemgetter(1), samples)
        results: Iterable[Any] = DataPipeline(source, *stages).iterator1()
        return iter(results)

    def run(
        self, samples: Iterator[Identified], counters: Counters, origins: list[int] | None = None
    ) -> list[Any]:
        """Return the results. `origins` gets, for each, the number of the sample it came from."""
        if origins is None:
            results = list(self.over(samples, counters))
        else:
            results, samples = [], iter(inputs := list(samples))
            for result in self.over(samples, counters):
                results.append(result)
                origins.append(len(inputs) - length_hint(samples) - 1)
        # A handler that returns false ends the stage, and so loses the rest.
        if rest := sum(1 for _ in samples):
            counters.add("skipped", rest)
        return results


NO_STAGES = Stages(())


def across_samples(pipeline: DataPipeline) -> list[str]:
    """Return the names of the stages that hold samples back, cut them off or repeat them."""
    names = [name for name in map(_name, pipeline.pipeline[1:]) if name in _ALTERNATIVES]
    if pipeline.repetitions != 1:
        names.append("with_epoch" if pipeline.nsamples > 0 else "repeat")
    return names


def hiding_position(pipeline: DataPipeline) -> list[str]:
    """Return the names of the stages through which a checkpoint cannot count."""
    return [name for name in across_samples(pipeline) if name not in ("batched", "listed")]


def changing_count(pipeline: DataPipeline) -> list[str]:
    """Return the names of the stages that may not yield one result for each input."""
    names = map(_name, pipeline.pipeline[1:])
    return across_samples(pipeline) + [name for name in names if name in _FILTERS | _EXPANDING]


def maybe_buffering(pipeline: DataPipeline) -> list[str]:
    """Return the names of the stages that a checkpoint cannot be sure to count through."""
    others = (stage for stage in pipeline.pipeline[1:] if type(stage) is not Batched)
    return [name for name in map(_name, others) if name not in _ONE_FOR_ONE | _FILTERS]


def warn_of_stage(name: str, loss: str) -> None:
    warn(
        f"The stage `{name}` is not known to take one sample at a time. If it holds samples back, "
        f"{loss}. For one sample at a time use `map` or `select`, and for batches the batch size."
    )


def per_sample_stages(stream: DataPipeline, user: str) -> Stages:
    """Return a stream's stages for `user`, who runs them on a few samples at a time."""
    for name in across_samples(stream):
        raise UsageError(
            f"{user} cannot keep count through the stream's `{name}` stage. "
            f"Remove it: {_ALTERNATIVES[name]}."
        )
    for name in maybe_buffering(stream):
        if name not in _EXPANDING:
            warn_of_stage(name, f"they are lost, since {user} starts it again for each batch")
    return Stages(tuple(stream.pipeline[1:]))


def _name(stage: Any) -> str:
    """Return the name of the method that adds a known stage, and a qualified name for others."""
    if isinstance(stage, Batched):
        return "batched" if stage.collate else "listed"
    if isinstance(stage, RandomMap):
        return "random_map"
    # WebDataset's FilterFunction and functools.partial each wrap the function that matters.
    inner = getattr(stage, "f", None) or getattr(stage, "func", stage)
    named = inner if hasattr(inner, "__name__") else type(inner)
    if named is islice or named.__module__ == filters.__name__:
        return _ALIASES.get(named.__name__, str(named.__name__).lstrip("_"))
    return f"{named.__module__}.{named.__name__}"


def _counting_drops(stage: Any, counters: Counters) -> Any:
    handler = stage.kw.get("handler") if type(stage) is filters.FilterFunction else None
    if handler is None:
        return stage

    def counting(error: Exception) -> object:
        verdict = handler(error)
        counters.add("skipped")
        return verdict

    return filters.FilterFunction(stage.f, *stage.args, **{**stage.kw, "handler": counting})
