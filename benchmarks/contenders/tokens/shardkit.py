"""shardkit with its defaults, but for NumPy's arrays as the peers give them."""

from pathlib import Path

import shardkit
from benchmarks.contenders.tokens import BATCH_ROWS, LENGTH


def write(documents, folder):
    with shardkit.Writer(folder) as writer:
        for number, tokens in enumerate(documents):
            writer.write({"__key__": number, "tokens.npy": tokens})


class Reader:
    def __init__(self, folder, weights, method, rank=0, ranks=1):
        rows = {
            name: shardkit.Dataset(Path(folder, name)).sequences(LENGTH, method=method)
            for name in weights
        }
        stream = shardkit.Stream(shardkit.Mix(rows, weights=weights), rank=rank, world_size=ranks)
        self._loader = shardkit.Loader(stream, BATCH_ROWS, arrays="numpy")

    def epoch(self):
        return (batch["tokens.npy"] for batch in self._loader)

    def save(self):
        return self._loader.state_dict()

    def load(self, states):
        self._loader.load_state_dict(states[0])
