"""Resuming packed tokens on other ranks, with new weights.

Two sources of about 6.6 million tokens, in which no token repeats, are mixed 70/30 and joined into
rows of 2,048. Four ranks read half of an epoch. Three read the rest, with each source's unread rows
as its new weight, which makes about 30/70. The share is that in the first third of their steps.
Zephon keeps the weights of its checkpoint. Grain has no resume on other ranks for packed rows, so
it runs as 12 pipelines that are dealt out by hand; each ends with its first source, and what the
other has left counts as lost.
"""

import shardkit
from benchmarks.contenders import wanted
from benchmarks.contenders.tokens import CONTENDERS, LENGTH, OURS, TASKS, packed
from benchmarks.frame import AtMost, Bench, pick


def run(bench: Bench) -> None:
    counts = dict.fromkeys(["web", "code"], bench.scaled(10_000))
    ours = packed(bench, OURS, counts, numbered=True)
    rows = [len(shardkit.Dataset(ours / name).sequences(LENGTH)) for name in counts]
    calls = {
        each.name: each.call(f"{TASKS}:resume", packed(bench, each, counts, True), counts, rows)
        for each in wanted(bench, CONTENDERS)
    }
    found = bench.measure(calls, runs=1)
    bench.report("Tokens lost", "", pick(found, "lost"), AtMost(0))
    bench.report("Tokens repeated", "", pick(found, "repeated"), AtMost(0))
    bench.report("The first source's share after the resume", "%", pick(found, "share"))
    for rank in range(3):
        bench.report(f"Steps of rank {rank} after the resume", "", pick(found, f"steps {rank}"))
