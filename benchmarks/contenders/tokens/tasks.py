"""What is measured with every library of this package. `module` names one of them."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.contenders.tokens import BATCH_ROWS
from benchmarks.frame.clock import time_epochs

VOCABULARY = 50_256


def lengths(name: str, count: int) -> np.ndarray:
    rng = np.random.default_rng(list(name.encode()))
    return rng.lognormal(np.log(400), 1, count).astype(np.int64).clip(1)


def zipf_tokens(count: int, seed: int) -> np.ndarray:
    rng, shares = np.random.default_rng(seed), 1 / np.arange(1, VOCABULARY + 1)
    ids = (rng.permutation(VOCABULARY) + 1).astype(np.uint16)
    return rng.choice(ids, count, p=shares / shares.sum())


def write(module: str, counts: dict[str, int], numbered: bool, folder: str) -> None:
    """Tokens have Zipf's frequencies or, if `numbered`, count from 1 through all the sources."""
    first = 1
    Path(folder).mkdir()
    for name, count in counts.items():
        ends = lengths(name, count).cumsum()
        if numbered:
            tokens, first = np.arange(first, first + ends[-1], dtype=np.int32), first + ends[-1]
        else:
            tokens = zipf_tokens(ends[-1], seed=count)
        import_module(module).write(np.split(tokens, ends[:-1]), Path(folder, name))


def epochs(module: str, folder: str, weights: dict[str, float], method: str) -> dict[str, float]:
    """Return the rates in millions of tokens that are not padding."""
    readers, counts = [], []

    def epoch() -> None:
        if not readers:  # Opening and planning are part of the first epoch.
            readers.append(import_module(module).Reader(folder, weights, method))
        counts.append(sum(map(np.count_nonzero, readers[0].epoch())))

    rates = time_epochs(1, epoch)
    return {name: rate * np.mean(counts) / 1e6 for name, rate in rates.items()}


def resume(module: str, folder: str, counts: dict[str, int], rows: list[int]) -> dict[str, object]:
    """Read numbered tokens on 4 ranks and then on 3. `rows` says how many each source makes."""
    # Whole rounds of each rank's three lanes, which is where Zephon's checkpoints hold.
    steps = sum(rows) // 2 // (4 * BATCH_ROWS) // 3 * 3
    sizes = np.array([lengths(name, count).sum() for name, count in counts.items()])
    before, states = _on_ranks(4, module, folder, dict(zip(counts, (0.7, 0.3), strict=True)), steps)
    first_tokens = np.concatenate([batch[:, 0] for rank in before for batch in rank])
    left = (rows - np.bincount(first_tokens > sizes[0], minlength=2)).tolist()
    after, _ = _on_ranks(3, module, folder, dict(zip(counts, left, strict=True)), None, states)
    batches = [batch.ravel() for rank in before + after for batch in rank]
    times = np.bincount(np.concatenate(batches), minlength=sizes.sum() + 1)[1:]
    early = np.concatenate([batch.ravel() for rank in after for batch in rank[: len(rank) // 3]])
    return {
        "lost": int((times == 0).sum()),
        "repeated": int((times - 1).clip(0).sum()),
        "share": float((early[early > 0] <= sizes[0]).mean() * 100),
        **{f"steps {rank}": len(batches) for rank, batches in enumerate(after)},
    }


def _on_ranks(ranks, module, folder, weights, steps, states=None):
    """Run the ranks at once, since Zephon's wait for each other to save."""
    with ProcessPoolExecutor(ranks, get_context("fork")) as pool:
        work = partial(_read, module, folder, weights, ranks, steps, states)
        return zip(*pool.map(work, range(ranks)), strict=True)


def _read(module, folder, weights, ranks, steps, states, rank):
    reader = import_module(module).Reader(folder, weights, "concat", rank, ranks)
    if states:
        reader.load(states)
    batches = reader.epoch()
    return [np.array(b, np.int32) for b in islice(batches, steps)], steps and reader.save()
