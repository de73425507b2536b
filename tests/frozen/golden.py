"""Training runs whose batches and checkpoints were recorded with the first release.

`python -m tests.frozen.golden FOLDER` wrote the datasets and `runs.jsonl` in `version-1-orders`.
A run is a chain of legs: each resumes from the checkpoint of the one before, on its own layout.
"""

import json
import random
import sys
import tempfile
import warnings
from itertools import islice
from pathlib import Path

import shardkit

SHARD_SAMPLES = (31, 2, 17, 7, 13)
TABLE_ROWS = 90
VIEWS = {
    "whole": None,
    "thirds": list(range(0, 70, 3)),
    "unsorted": [(n * 37) % 70 for n in range(45)],
    "repeats": [5, 5, 60, 1, 33, 33, 33, 32, 69, 0, 18, 40, 41, 42],
}


def keep_most(sample):
    return int(sample["__key__"]) % 5 != 0


def keys_of(samples):
    return " ".join(sample["__key__"] for sample in samples)


def open_stream(folder, run, leg, rank):
    dataset = shardkit.Dataset(folder / run["dataset"])
    if run["view"] == "fold":
        dataset = dataset.folds(3, group_by="group")[1][0]
    elif VIEWS[run["view"]]:
        dataset = dataset.subset(VIEWS[run["view"]])
    options = {**run["stream"], "lanes": leg["lanes"], "rank": rank, "world_size": leg["ranks"]}
    stream = shardkit.Stream(dataset, **options)
    return stream.select(keep_most) if run["filtered"] else stream


def play(folder, run, leg, state):
    """Return each rank's batches in one leg, and rank 0's checkpoint after it."""
    by_rank, states = [], []
    for rank in range(leg["ranks"]):
        reader = open_stream(folder, run, leg, rank)
        if run["reader"] == "loader":
            options = {"num_workers": leg["workers"], "drop_last": leg["drop_last"]}
            reader = shardkit.Loader(reader, leg["batch_size"], **options)
        if state:
            reader.load_state_dict(state)
        else:
            reader.set_epoch(run["epoch"])
        if run["reader"] == "loader":
            batches = [" ".join(batch["__key__"]) for batch in islice(reader, leg["steps"])]
        elif run["reader"] == "loop":
            batches = [keys_of(islice(reader, leg["steps"]))]
        else:
            draws = range(leg["steps"] or 3)
            batches = [keys_of(reader.get_batch(leg["batch_size"])[0]) for _ in draws]
        by_rank.append(batches)
        states.append(reader.state_dict())
    return by_rank, json.loads(json.dumps(states[0]))


def draw_run(rng, number):
    reader = rng.choice(["loader"] * 4 + ["loop", "get_batch"])
    legs = []
    for steps in [*(rng.randint(1, 5) for _ in range(rng.randint(0, 3))), None]:
        ranks, workers = rng.randint(1, 4), rng.randint(1, 2) * (number % 25 == 0)
        layout = {
            "ranks": ranks,
            "workers": workers,
            "lanes": rng.choice([None, None, ranks * max(workers, 1) * rng.randint(1, 3)]),
            "batch_size": rng.randint(1, 6),
            "drop_last": rng.random() < 0.2,
        }
        legs.append({**(legs[-1] if legs and rng.random() < 0.3 else layout), "steps": steps})
    return {
        "dataset": rng.choice(["samples", "samples", "table"]),
        "view": rng.choice(["whole", "whole", "whole", "fold", *list(VIEWS)[1:]]),
        "stream": {
            "shuffle": rng.random() < 0.85,
            "seed": rng.randint(0, 5),
            "shuffle_bytes": rng.choice([1, 4_000, 12_000, 40_000, "64MB"]),
            "shuffle_shards": rng.choice([1, 2, 64]),
            "pad": rng.random() < 0.85,
        },
        "filtered": rng.random() < 0.15,
        "reader": reader,
        "epoch": rng.randint(0, 3),
        "legs": legs,
    }


def write_datasets(folder):
    start = 0
    for count in SHARD_SAMPLES:
        with shardkit.Writer(folder / "samples", block_size=6000, append=bool(start)) as writer:
            for n in range(start, start + count):
                tags = {"group": n % 11}
                writer.write({"__key__": str(n), "txt": "word " * (n * 7 % 200), "__tags__": tags})
        start += count
    with tempfile.TemporaryDirectory() as scratch:
        for part, numbers in enumerate([range(60), range(60, TABLE_ROWS)]):
            rows = "".join(f"{n},{n % 11},{n / 4},{'text ' * 20}{n}\n" for n in numbers)
            (source := Path(scratch) / f"{part}.csv").write_text(f"n,group,x,note\n{rows}")
            options = {"tag_field": "group", "block_size": 1024, "append": bool(part)}
            shardkit.pack(source, folder / "table", **options)


def record(folder, count=400):
    rng, lines = random.Random(0), []
    while len(lines) < count:
        run, state = draw_run(rng, len(lines)), None
        try:
            for leg in run["legs"]:
                leg["batches"], state = play(folder, run, leg, state)
                leg["checkpoint"] = state
        except shardkit.InputError:
            continue  # The layout is impossible for so few samples.
        lines.append(json.dumps(run, separators=(",", ":")) + "\n")
    (folder / "runs.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write_datasets(Path(sys.argv[1]))
    record(Path(sys.argv[1]))
