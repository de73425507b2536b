"""Reading from a store, for tests of what it returns."""

import shardkit
from tests.support.small_datasets import numbered_samples


def read_range(store, name, offset, size):
    buffer = memoryview(bytearray(size))
    return bytes(buffer[: store.read_into(name, offset, buffer)])


def streams_numbered_samples(url, **storage_options):
    stream = shardkit.Stream(shardkit.Dataset(url, storage_options=storage_options))
    return _contents(stream) == _contents(numbered_samples())


def _contents(samples):
    return sorted((sample["__key__"], bytes(sample["bin"])) for sample in samples)
