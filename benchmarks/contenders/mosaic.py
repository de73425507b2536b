"""MosaicML Streaming: shards of 64 MiB, an empty cache, and its default shuffle."""

import os
import sys
import tempfile
from operator import itemgetter
from types import ModuleType

from benchmarks.samples import batched

# Its ready-made datasets need torchvision and tokenizers, and play no part here.
for unused in ("streaming.vision", "streaming.text"):
    sys.modules[unused] = ModuleType(unused)

from streaming import MDSWriter, StreamingDataLoader, StreamingDataset  # noqa: E402


def write(samples, folder, compression=None):
    columns = {"bin": "bytes", "cls": "int"}
    with MDSWriter(out=folder, columns=columns, compression=compression) as writer:
        for payload, label in samples:
            writer.write({"bin": payload, "cls": label})


def epochs(url, batch_size):
    dataset = _dataset(url, batch_size)
    while True:
        yield batched(map(itemgetter("bin"), dataset), batch_size)


def loader(url, collate, batch_size, workers):
    return StreamingDataLoader(
        _dataset(url, batch_size),
        batch_size=batch_size,
        num_workers=workers,
        collate_fn=lambda samples: collate([sample["bin"] for sample in samples]),
    )


def _dataset(url, batch_size):
    local = tempfile.mkdtemp()
    if "://" not in url:
        # It refuses a folder that an earlier run has used, so each run gets its own links.
        for name in os.listdir(url):
            os.link(f"{url}/{name}", f"{local}/{name}")
    remote = url if "://" in url else None
    dataset = StreamingDataset(remote=remote, local=local, shuffle=True, batch_size=batch_size)
    # Forked workers would share the connection that fetched the index, and mix up their replies.
    dataset.streams[0]._downloader.clean_up()
    return dataset
