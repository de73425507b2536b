"""Shuffled batches of tensors from a table, in each of the forms that it is stored in."""

from itertools import repeat

import numpy as np
import pyarrow.parquet
import torch

import shardkit
from benchmarks.contenders.tasks import time_lookups
from benchmarks.frame import time_epochs
from shardkit import Loader  # Imports are not timed.

BATCH_ROWS = 4096
MATRICES = {"f": [f"f{n}" for n in range(40)], "i": [f"i{n}" for n in range(28)]}
TYPES = dict.fromkeys(MATRICES["f"], "float32") | dict.fromkeys(MATRICES["i"], "int32")
FORMS = {"stacked": list(MATRICES), "separate": list(TYPES), "three": ["f0", "f1", "i3"]}


def pack(source, folder, stack):
    shardkit.pack(source, folder, stack=stack)


def epochs(sums_file, rows, form, reader, *args):
    """Time epochs in which every wanted column adds up to what was written."""
    names = FORMS[form]
    written = dict(zip(TYPES, np.load(sums_file), strict=True))
    expected = [written[column] for column in _columns(names)]
    passes = globals()[reader](names, *args)

    def epoch():
        sums, count = np.zeros(len(expected)), 0
        for batch in next(passes):
            parts = [batch[name].numpy().sum(axis=0) for name in names]
            sums += np.concatenate(parts) if names == FORMS["stacked"] else parts
            count += len(batch[names[0]])
        if count != rows or not np.allclose(sums, expected, rtol=0, atol=0.01):
            raise ValueError(f"delivered {count:,} of {rows:,} rows, or wrong ones")

    return time_epochs(rows, epoch)


def from_shards(names, folder, choose_fields=False):
    dataset = shardkit.Dataset(folder, fields=names) if choose_fields else shardkit.Dataset(folder)
    yield from repeat(Loader(shardkit.Stream(dataset), batch_size=BATCH_ROWS))


def from_csv(names, path):
    import pandas

    while True:
        yield _shuffled_batches(names, pandas.read_csv(path, dtype=TYPES, engine="pyarrow"))


def from_parquet(names, path):
    file, rng = pyarrow.parquet.ParquetFile(path), np.random.default_rng(0)
    while True:
        groups = rng.permutation(file.num_row_groups)
        tables = (file.read_row_group(group, _columns(names)) for group in groups)
        yield (batch for table in tables for batch in _shuffled_batches(names, table))


def row_by_position(folder):
    def look_up(dataset, position):
        if len(dataset[position]) != 1 + len(TYPES):
            raise ValueError(f"row {position} lacks columns")

    return time_lookups(shardkit.Dataset(folder), look_up)


def _columns(names):
    return [column for name in names for column in MATRICES.get(name, [name])]


def _shuffled_batches(names, table):
    order = np.random.default_rng(0).permutation(len(table))
    columns = {name: table[name].to_numpy().take(order) for name in _columns(names)}
    for start in range(0, len(order), BATCH_ROWS):
        batch = {name: column[start : start + BATCH_ROWS] for name, column in columns.items()}
        if names == FORMS["stacked"]:  # Faster batch by batch, in the processor's cache.
            batch = {m: np.stack([batch[n] for n in MATRICES[m]], 1) for m in names}
        yield {name: torch.from_numpy(values) for name, values in batch.items()}
