"""All the ranks of a training job, run one after the other in this process."""

import json
from dataclasses import dataclass
from itertools import islice

import shardkit
from tests.support.numbered import numbers_of


@dataclass(frozen=True)
class Layout:
    ranks: int = 1
    workers: int = 0
    batch_size: int = 4
    drop_last: bool = False
    threads: int = 0


def loaders(
    dataset, layout, state=None, stages=lambda stream: stream, collate_fn=numbers_of, **options
):
    """Return one Loader a rank, whose batches are lists of sample numbers."""
    made = []
    for rank in range(layout.ranks):
        stream = shardkit.Stream(dataset, rank=rank, world_size=layout.ranks, **options)
        loader = shardkit.Loader(
            stages(stream),
            batch_size=layout.batch_size,
            num_workers=layout.workers,
            drop_last=layout.drop_last,
            collate_fn=collate_fn,
            threads=layout.threads,
        )
        if state is not None:
            loader.load_state_dict(state)
        made.append(loader)
    return made


def train(ranks, steps=None):
    """Return the batches of a pass, step by step and rank by rank, and the checkpoint after it."""
    by_rank = [list(islice(loader, steps)) for loader in ranks]
    states = [json.dumps(loader.state_dict()) for loader in ranks]
    assert len(set(states)) == 1
    batches = [batch for step in zip(*by_rank, strict=True) for batch in step]
    return batches, json.loads(states[0])
