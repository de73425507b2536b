"""shardkit with its defaults: zstd, and every byte checked. The first release runs this too."""

from itertools import repeat

import shardkit.storage.s3.store  # noqa: F401  Imports are not timed.
from shardkit import Dataset, Loader, Stream, Writer


def write(samples, folder, **options):
    field = "jpg" if samples[0][0].startswith(b"\xff\xd8\xff") else "bin"
    with Writer(folder, **options) as writer:
        for number, (payload, label) in enumerate(samples):
            writer.write({"__key__": f"{number:08d}", field: payload, "cls": label})


def epochs(url, batch_size):
    for batches in repeat(Loader(Stream(url), batch_size)):
        yield map(_payload, batches)


def loader(url, collate, batch_size, workers):
    return Loader(
        Stream(url),
        batch_size=batch_size,
        num_workers=workers,
        collate_fn=lambda samples: collate(list(map(_payload, samples))),
    )


def dataset(url):
    return Dataset(url)


def _payload(fields):
    return fields["bin"] if "bin" in fields else fields["jpg"]
