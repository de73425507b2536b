"""webdataset: plain tars, shuffled shards and a buffer of 1,000 samples."""

from operator import itemgetter
from pathlib import Path

import webdataset as wds

from benchmarks.samples import batched


def write(samples, folder):
    with wds.ShardWriter(f"{folder}/%06d.tar", maxsize=64e6, maxcount=16_000, verbose=0) as writer:
        for number, (payload, label) in enumerate(samples):
            writer.write({"__key__": f"{number:08d}", "bin": payload, "cls": label})


def epochs(url, batch_size):
    dataset = _payloads(url)
    while True:
        yield batched(iter(dataset), batch_size)


def _payloads(url):
    """`url` is a folder, or the list of the shards' HTTP addresses, which curl fetches."""
    shards = url if isinstance(url, list) else sorted(map(str, Path(url).glob("*.tar")))
    dataset = wds.WebDataset(shards, shardshuffle=100, empty_check=False)
    return dataset.shuffle(1000).map(itemgetter("bin"))


def loader(url, collate, batch_size, workers):
    batches = _payloads(url).batched(batch_size, collation_fn=collate)
    return wds.WebLoader(batches, batch_size=None, num_workers=workers)
