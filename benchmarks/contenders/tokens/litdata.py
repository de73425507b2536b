"""LitData's `Pipeline`, over uncompressed chunks that are decoded one document at a time."""

from pathlib import Path

from litdata import StreamingDataset
from litdata.pipeline import Pipeline
from litdata.streaming.cache import Cache

from benchmarks.contenders.tokens import BATCH_ROWS, LANES, LENGTH, lanes_for

STRATEGIES = {"concat": "wrap", "best_fit": "best_fit"}


def write(documents, folder):
    # Lanes take whole chunks, so there must be many.
    cache = Cache(str(folder), chunk_size=max(1, len(documents) // (4 * LANES)))
    for number, tokens in enumerate(documents):
        cache[number] = {"input_ids": tokens}
    cache.done()
    cache.merge()


class Reader:
    def __init__(self, folder, weights, method, rank=0, ranks=1):
        self._weights, self._epoch = weights, None
        sources = {
            name: StreamingDataset(str(Path(folder, name)), batch_decode=1) for name in weights
        }
        mixed = Pipeline.mix(
            sources,
            weights=weights,
            num_lanes=lanes_for(ranks),
            exhaustion_policy="redistribute",
            rank=rank,
            world_size=ranks,
        )
        packed = mixed.pack(
            LENGTH, strategy=STRATEGIES[method], truncate_long=True, flush_every_k_chunks=0
        )
        self._pipeline = packed.batch(BATCH_ROWS)

    def epoch(self):
        if self._epoch is not None:
            self._pipeline.set_epoch(self._epoch + 1)
        self._epoch = self._pipeline.epoch
        return (batch["input_ids"] for batch in self._pipeline)

    def save(self):
        return self._pipeline.state_dict()

    def load(self, states):
        self._pipeline.load_state_dict(Pipeline.merge_state_dicts(states))
        self._pipeline.set_weights(self._weights)
