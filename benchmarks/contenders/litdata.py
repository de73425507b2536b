"""LitData: chunks of 64 MB, an empty cache, and more chunks fetched ahead than its default."""

import tempfile
from operator import itemgetter

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import downloader
from litdata.streaming.cache import Cache

from benchmarks.samples import batched

# It has no option for a server without TLS, which is what every contender reads from.
downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


def write(samples, folder, compression=None):
    # The writer behind `optimize`, which would add seconds of starting processes.
    cache = Cache(folder, chunk_bytes="64MB", compression=compression)
    for number, (payload, label) in enumerate(samples):
        cache[number] = {"bin": payload, "cls": label}
    cache.done()
    cache.merge()


def epochs(url, batch_size):
    dataset = _dataset(url)
    while True:
        yield batched(map(itemgetter("bin"), dataset), batch_size)


def dataset(url):
    return StreamingDataset(url)


def loader(url, collate, batch_size, workers):
    return StreamingDataLoader(
        _dataset(url),
        batch_size=batch_size,
        num_workers=workers,
        collate_fn=lambda samples: collate([sample["bin"] for sample in samples]),
    )


def _dataset(url):
    if "://" not in url:
        return StreamingDataset(url, shuffle=True)
    return StreamingDataset(
        url,
        shuffle=True,
        cache_dir=tempfile.mkdtemp(),
        max_pre_download=4,
        force_override_state_dict=True,  # Or a checkpoint would insist on its old cache folder.
    )
