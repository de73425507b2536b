"""How each library mixes two sources of documents and packs them. Every module here offers:

write(documents, folder)          documents are 1-D arrays of tokens above 0
Reader(folder, weights, method, rank=0, ranks=1)
    .epoch()                      the tokens of each batch, which also has the documents' borders
    .save()                       this rank's state
    .load(states)                 goes on from the states of all the earlier ranks

`folder` holds a folder for each name in `weights`, and `method` is `concat` or `best_fit`.
"""

from functools import partial
from pathlib import Path

from benchmarks.contenders import Contender
from benchmarks.frame import Bench

TASKS = f"{__name__}.tasks"
OURS = Contender("shardkit", "tokens.shardkit")
CONTENDERS = [
    OURS,
    Contender("LitData", "tokens.litdata", environment="litdata"),
    Contender("Zephon", "tokens.zephon", environment="zephon"),
    Contender("Grain", "tokens.grain", environment="grain"),
]

LENGTH, BATCH_ROWS = 2048, 8
LANES = 12
"""The peers resume on any number of ranks that divides this."""


def lanes_for(ranks: int) -> int:
    """A process that reads alone is fastest with one lane."""
    return LANES if ranks > 1 else 1


def packed(
    bench: Bench, contender: Contender, counts: dict[str, int], numbered: bool = False
) -> Path:
    """Return a folder with so many documents for each source, in a library's format."""
    name = "-".join(map(str, ["tokens", *counts.values(), numbered, contender.writer()]))
    write = partial(contender.call, f"{TASKS}:write", counts, numbered)
    return bench.cached(name, lambda folder: bench.call(write(folder)))
