"""What is timed, the same for every library. The clock starts before a dataset is opened."""

import pickle
import tempfile
import time
from importlib import import_module
from itertools import islice
from pathlib import Path

import boto3  # noqa: F401  Some libraries import it early and some late; none pays for it here.
import numpy as np
import torch

from benchmarks.frame import time_epochs, timed
from benchmarks.samples import CLASSES, Samples, receipt

BATCH_SIZE, WORKERS = 64, 2
_LOOKUP_SECONDS = 0.6

torch.set_num_threads(1)


def write(library, samples, options, folder=None):
    """Time the way from memory to closed files."""
    loaded = list(Samples(*samples).load())
    folder = Path(folder or tempfile.mkdtemp())
    folder.mkdir(exist_ok=True)
    return timed(len(loaded), lambda: import_module(library).write(loaded, str(folder), **options))


def read(library, samples, url, once=False):
    """Time epochs with no worker. Each batch is held whole, and then hashed."""
    samples, epochs = Samples(*samples), import_module(library).epochs(url, BATCH_SIZE)
    timer = timed if once else time_epochs
    return timer(samples.count, lambda: samples.check(map(receipt, next(epochs))))


def epoch(library, samples, url):
    """Return samples a second over one epoch, through workers that touch the bytes."""
    samples, began = Samples(*samples), time.perf_counter()
    samples.check(map(_receipt_of, _loader(library, url, _touched)))
    return samples.count / (time.perf_counter() - began)


def save_checkpoint(library, url, batches, file):
    loader = _loader(library, url, _touched)
    for _ in islice(loader, batches):
        state = loader.state_dict()
    Path(file).write_bytes(pickle.dumps(state))


def first_batch(library, url, checkpoint=None):
    """Return the seconds until a whole batch has arrived."""
    began = time.perf_counter()
    loader = _loader(library, url, _touched)
    if checkpoint:
        loader.load_state_dict(pickle.loads(Path(checkpoint).read_bytes()))
    batches = iter(loader)  # Kept, so that ending the workers is not timed.
    count, _ = _receipt_of(next(batches))
    seconds = time.perf_counter() - began
    if not count:
        raise ValueError("the first batch was empty")
    return seconds


def random_samples(library, url, count):
    """Return the milliseconds that each of `count` samples takes. Only shardkit is asked."""
    dataset = import_module(library).dataset(url)
    for first in np.cumsum([0, *(shard["samples"] for shard in dataset.manifest["shards"][:-1])]):
        dataset[first]  # Loads the shard's index.
    milliseconds = []
    for position in np.random.default_rng(0).integers(0, len(dataset), count).tolist():
        began = time.perf_counter()
        _look_up(dataset, position)
        milliseconds.append((time.perf_counter() - began) * 1000)
    return milliseconds


def by_position(library, url):
    return time_lookups(import_module(library).dataset(url), _look_up)


def time_lookups(dataset, look_up):
    """Time `look_up(dataset, position)` at random positions, after as many others unmeasured."""
    rng, count = np.random.default_rng(0), 0
    ends = time.perf_counter() + _LOOKUP_SECONDS
    while time.perf_counter() < ends:
        look_up(dataset, int(rng.integers(len(dataset))))
        count += 1
    positions = rng.integers(len(dataset), size=count).tolist()
    return timed(count, lambda: [look_up(dataset, position) for position in positions])


def _look_up(dataset, position):
    sample = dataset[position]
    receipt([sample["bin"]])
    if int(sample["cls"]) != position % CLASSES:
        raise ValueError(f"asked for sample {position} and got another")


def _loader(library, url, collate):
    return import_module(library).loader(url, collate, BATCH_SIZE, WORKERS)


def _touched(payloads):
    # Loaders count a batch's samples by its first entry, and some turn numbers into tensors.
    count, digest = receipt(payloads)
    return {"marks": [True] * count, "digest": str(digest)}


def _receipt_of(batch):
    return len(batch["marks"]), int(batch["digest"])
