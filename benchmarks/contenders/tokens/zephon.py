"""Zephon, inline, over LitData's chunks."""

import tempfile
from pathlib import Path

import numpy as np
from zephon import Pipeline
from zephon.io import Dataset
from zephon.work import MixtureSpec, StaticMixtureWorkSource

from benchmarks.contenders.tokens import BATCH_ROWS, LENGTH, lanes_for
from benchmarks.contenders.tokens.litdata import write

__all__ = ["Reader", "write"]

ALGORITHMS = {"concat": "wrap", "best_fit": "best_fit_wrap"}


class Reader:
    def __init__(self, folder, weights, method, rank=0, ranks=1):
        self._datasets = [Dataset.from_path(name, str(Path(folder, name))) for name in weights]
        self._settings = weights, method, rank, ranks
        self._pipeline, self._seed = self._build(0), 0

    def _build(self, seed):
        weights, method, rank, ranks = self._settings
        work = StaticMixtureWorkSource(
            self._datasets,
            MixtureSpec(weights),
            chunk_size=256,
            seed=seed,
            shuffle_within_shard=True,
            exhausted_policy="redistribute",
        )
        packed = Pipeline(work).pack_flat(
            LENGTH,
            algorithm=ALGORITHMS[method],
            tokens_field="input_ids",
            pad_token_id=0,
            max_sequences_per_bin=LENGTH,  # With no cap, it drops the rows that are not full.
        )
        return packed.batch(BATCH_ROWS, drop_last=False).options(
            runner="inline",
            world_size=ranks,
            global_rank=rank,
            canonical_replicas=lanes_for(ranks),
            aggregate_dir=str(Path(tempfile.gettempdir(), f"zephon-{ranks}")),
            auto_validation="off",
        )

    def epoch(self):
        if self._seed:
            self._pipeline = self._build(self._seed)
        self._seed += 1
        return (batch.to_training(dtype=np.int64)["input_ids"] for batch in self._pipeline)

    def save(self):
        return self._pipeline.checkpoint()

    def load(self, states):
        self._pipeline.restore(states[0])
