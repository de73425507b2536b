"""Hugging Face datasets as an `IterableDataset`, which shuffles shards and then a buffer."""

from itertools import count

from benchmarks.contenders.datasets import dataset, write

__all__ = ["epochs", "write"]


def epochs(url, batch_size):
    samples = dataset(url).to_iterable_dataset(num_shards=16).shuffle(seed=0, buffer_size=1000)
    for epoch in count():
        samples.set_epoch(epoch)
        yield (batch["bin"] for batch in samples.iter(batch_size))
