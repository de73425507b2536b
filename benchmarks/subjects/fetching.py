"""What 4 ranks x 2 workers fetch from S3.

Counted at a proxy, headers included, for a dataset of 1 GB. After a resume at 90%, the bound is the
unread tenth and one open window of 64 MB in each of the 8 lanes.
"""

import json
from itertools import islice
from pathlib import Path

import shardkit
from benchmarks.contenders import SHARDKIT
from benchmarks.frame import AtMost, Bench, Call
from benchmarks.remote import minio
from benchmarks.samples import GIGABYTE, large, receipt

PUBLISHED = False
RANKS, WORKERS = 4, 2


def run(bench: Bench) -> None:
    samples = large(bench, GIGABYTE)
    folder = SHARDKIT.dataset(bench, samples)
    window = bench.scaled(64 * 10**6)
    stored = sum(path.stat().st_size for path in folder.iterdir())
    with minio() as direct, direct.relayed() as (remote, relay), bench.scratch() as scratch:
        url, checkpoint = direct.put(folder), scratch / "checkpoint.json"

        samples.check(bench.call(remote.reaching(Call(read, url, window))))
        whole = relay.reply_bytes
        bench.report(
            "Fetched in an epoch", "x the dataset", {"shardkit": [whole / stored]}, AtMost(1.05)
        )

        before = bench.call(Call(read, folder, window, share=0.9, save=checkpoint))
        samples.check(
            before + bench.call(remote.reaching(Call(read, url, window, load=checkpoint)))
        )
        bound = round((0.1 * stored + RANKS * WORKERS * window) / 1e6)
        fetched = {"shardkit": [(relay.reply_bytes - whole) / 1e6]}
        bench.report("Fetched after a resume at 90%", "MB", fetched, AtMost(bound))


def read(
    url: str, window: int, share: float = 1, save: str = "", load: str = ""
) -> list[tuple[int, int]]:
    """Read as each rank in turn, and return the receipts of all batches."""
    receipts = []
    for rank in range(RANKS):
        stream = shardkit.Stream(url, shuffle_bytes=window, rank=rank, world_size=RANKS).map(
            lambda sample: sample["bin"]
        )
        loader = shardkit.Loader(stream, batch_size=16, num_workers=WORKERS, collate_fn=receipt)
        if load:
            loader.load_state_dict(json.loads(Path(load).read_text()))
        receipts += islice(loader, int(share * len(loader)))
        if save:
            Path(save).write_text(json.dumps(loader.state_dict()))
    return receipts
