"""The first batch after a resume, from datasets that no one machine holds.

One real shard of the default size, with log-normal documents of uint16 tokens, is listed thousands
of times through links. The clock runs from opening the datasets to the first batch of 8, on the
last of 48 ranks, with a checkpoint from 64. All is local and in the page cache; a remote store adds
two requests for each shard of `sequences`.
"""

import math
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import shardkit
from benchmarks.contenders.tokens import BATCH_ROWS, LENGTH, OURS, tasks
from benchmarks.contenders.tokens.shardkit import write
from benchmarks.frame import AtMost, Bench, Call
from shardkit.format.manifest import MANIFEST_NAME, decode_manifest, encode_manifest

PUBLISHED = False
SOURCES = 10


def run(bench: Bench) -> None:
    documents = bench.scaled(208_000)
    name = f"one-shard-{documents}-{OURS.writer()}"
    real = bench.cached(name, lambda folder: write_shard(documents, folder))
    dataset = shardkit.Dataset(real)
    samples = dataset.manifest["shards"][0]["samples"]
    tokens = len(dataset[:samples].sequences(LENGTH)) * LENGTH
    for work, kind, shards in [
        ("`concat` over 10^12 tokens", "rows", 10**12 / tokens),
        (f"A mix of a billion samples from {SOURCES} sources", "mix", 10**9 / SOURCES / samples),
    ]:
        if bench.matches(work):
            with bench.scratch() as folder:
                repeat_first_shard(real, folder, 20 if bench.quick else math.ceil(shards))
                call = Call(first_batch, kind, folder, bench.call(Call(checkpoint, kind, folder)))
                bench.compare(work, "s", {"shardkit": call}, AtMost(5))


def write_shard(documents: int, folder: Path) -> None:
    # Blocks are compressed apart, so documents that come again cost as much as new ones.
    lengths = tasks.lengths("web", 10_000)
    distinct = np.split(tasks.zipf_tokens(lengths.sum(), seed=0), lengths.cumsum()[:-1])
    write(islice(cycle(distinct), documents), folder)


def repeat_first_shard(real: Path, folder: Path, times: int) -> None:
    manifest = decode_manifest((real / MANIFEST_NAME).read_bytes())
    shard = manifest.shards[0]
    shards = tuple(replace(shard, name=f"shard-{number:06d}.tar.zst") for number in range(times))
    for each in shards:
        (folder / each.name).symlink_to(real / shard.name)
    fields = dict.fromkeys(manifest.fields, shard.samples * times)
    (folder / MANIFEST_NAME).write_bytes(
        encode_manifest(replace(manifest, shards=shards, fields=fields))
    )


def open_loader(kind: str, folder: str, ranks: int) -> shardkit.Loader:
    if kind == "rows":
        data = shardkit.Dataset(folder).sequences(LENGTH)
    else:
        weights = {f"source {number}": number + ranks for number in range(SOURCES)}
        data = shardkit.Mix(dict.fromkeys(weights, folder), weights=weights)
    stream = shardkit.Stream(data, rank=ranks - 1, world_size=ranks)
    return shardkit.Loader(stream, BATCH_ROWS, arrays="numpy")


def checkpoint(kind: str, folder: str) -> dict:
    loader = open_loader(kind, folder, ranks=64)
    for _ in islice(loader, 100):
        pass
    return loader.state_dict()


def first_batch(kind: str, folder: str, state: dict) -> float:
    began = time.perf_counter()
    loader = open_loader(kind, folder, ranks=48)
    loader.load_state_dict(state)
    next(iter(loader))
    return time.perf_counter() - began
