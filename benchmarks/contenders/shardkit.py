"""shardkit with its defaults: zstd, and every block checked."""

from operator import itemgetter

import shardkit.storage.s3.store  # noqa: F401  Imports are not timed.
from shardkit import Dataset, Loader, Stream, Writer


def write(samples, folder, **options):
    with Writer(folder, **options) as writer:
        for number, (payload, label) in enumerate(samples):
            writer.write({"__key__": f"{number:08d}", "bin": payload, "cls": label})


def payloads(url):
    return map(itemgetter("bin"), Stream(url))


def loader(url, collate, batch_size, workers):
    return Loader(
        Stream(url),
        batch_size=batch_size,
        num_workers=workers,
        collate_fn=lambda samples: collate([sample["bin"] for sample in samples]),
    )


def dataset(url):
    """Return the dataset with the index of every shard loaded."""
    opened = Dataset(url)
    shards = opened._view.shards
    for number in range(len(shards.manifest.shards)):
        shards.open(number)
    return opened
