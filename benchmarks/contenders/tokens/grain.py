"""Grain, with no read threads, over a mapped file of tokens.

It cannot move a packing pipeline to other ranks, so each lane is a pipeline of its own.
"""

from pathlib import Path

import grain
import numpy as np

from benchmarks.contenders.tokens import BATCH_ROWS, LENGTH, lanes_for


def write(documents, folder):
    Path(folder).mkdir()
    np.save(Path(folder, "tokens.npy"), np.concatenate(documents))
    np.save(Path(folder, "starts.npy"), np.cumsum([0, *map(len, documents)]))


class MappedDocuments:
    def __init__(self, folder, longest):
        self._tokens = np.asarray(np.load(folder / "tokens.npy", mmap_mode="r"))
        self._starts = np.load(folder / "starts.npy").tolist()
        self._longest = longest

    def __len__(self):
        return len(self._starts) - 1

    def __getitem__(self, number):
        start, stop = self._starts[number : number + 2]
        return {"tokens": self._tokens[start:stop][: self._longest]}


class Reader:
    def __init__(self, folder, weights, method, rank=0, ranks=1):
        longest = LENGTH if method == "best_fit" else None  # It refuses longer documents.
        self._sources = [MappedDocuments(Path(folder, name), longest) for name in weights]
        self._weights, self._method = list(weights.values()), method
        self._count = lanes_for(ranks)
        self._numbers = range(rank, self._count, ranks)
        self._lanes, self._seed = self._open(0), 0

    def _open(self, seed):
        def lane(number):
            packed = [self._pack(source, seed, number) for source in self._sources]
            return iter(grain.IterDataset.mix(packed, self._weights).batch(BATCH_ROWS))

        return {number: lane(number) for number in self._numbers}

    def _pack(self, source, seed, lane):
        documents = grain.MapDataset.source(source).shuffle(seed)[lane :: self._count]
        read = documents.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        lengths = {"tokens": LENGTH}
        if self._method == "concat":
            return grain.experimental.ConcatThenSplitIterDataset(read, length_struct=lengths)
        return grain.experimental.BestFitPackIterDataset(
            read, length_struct=lengths, num_packing_bins=128
        )

    def epoch(self):
        if self._seed:
            self._lanes = self._open(self._seed)
        self._seed += 1
        lanes = list(self._lanes.values())
        while lanes:
            for lane in list(lanes):
                if (batch := next(lane, None)) is None:
                    lanes.remove(lane)
                else:
                    yield batch["tokens"]

    def save(self):
        return {number: lane.get_state() for number, lane in self._lanes.items()}

    def load(self, states):
        for state in states:
            for number in state.keys() & self._lanes.keys():
                self._lanes[number].set_state(state[number])
