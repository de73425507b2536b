"""Mixing 70/30 and packing tokens.

40 million uint16 tokens at Zipf's frequencies, in documents of log-normal lengths with a median of
400. One process reads shuffled batches of 8 rows of 2,048, with the documents' borders, and counts
the tokens that are not padding. Only shardkit's files are compressed and checked. For `best_fit`,
LitData and Grain cut off documents longer than a row, and Zephon may split one in each row.
"""

from benchmarks.contenders import wanted
from benchmarks.contenders.tokens import CONTENDERS, TASKS, packed
from benchmarks.frame import AtLeast, Bench

WEIGHTS = {"web": 0.7, "code": 0.3}


def run(bench: Bench) -> None:
    counts = {name: bench.scaled(round(60_000 * share)) for name, share in WEIGHTS.items()}
    for method, times in (("concat", 5), ("best_fit", 4)):
        if bench.matches(method):
            calls = {
                each.name: each.call(
                    f"{TASKS}:epochs", packed(bench, each, counts), WEIGHTS, method
                )
                for each in wanted(bench, CONTENDERS)
            }
            target = AtLeast(times, "LitData")
            bench.compare_epochs(f"`{method}`", "million tokens/s", calls, target)
