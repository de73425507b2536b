"""A mix's cursor as JSON. It loads into a mix with other weights and other sources.

Its keys depend on neither, and it grows by an entry for each change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from shardkit.errors import CheckpointError
from shardkit.plan import ORDER_VERSION, checkpoint
from shardkit.plan.checkpoint import Fingerprinted, State, entry, malformed
from shardkit.plan.mix import MOST_SAMPLES, MixCursor, MixPlan, MixStretch, Shares
from shardkit.plan.sequence import ShuffleConfig


def save(sources: Mapping[str, Fingerprinted], shuffle: ShuffleConfig, cursor: MixCursor) -> State:
    numbers: dict[str | int, int] = {name: number for number, name in enumerate(sources)}
    stretches, before = [], None
    for each in (*cursor.earlier, *(stretch for stretch in cursor.stretches if stretch.done)):
        shares = each.shares
        named = [numbers.get(name, name) for name in shares.names]
        changed = [shares.samples, named, list(shares.weights)] if shares != before else []
        stretches.append([each.epoch, checkpoint.save_stretch(each), changed])
        before = shares
    return {
        "version": ORDER_VERSION,
        "sources": [[name, data.fingerprint()] for name, data in sources.items()],
        **asdict(shuffle),
        "epoch": cursor.epoch,
        "stretches": stretches,
    }


def load(
    sources: Mapping[str, Fingerprinted], shuffle: ShuffleConfig, state: Mapping[str, Any]
) -> MixCursor:
    checkpoint.check_version(state)
    if "fingerprint" in state:
        raise CheckpointError("The checkpoint is of one dataset, and this stream reads a Mix.")
    checkpoint.check_shuffle(shuffle, state)
    try:
        saved = entry(state, "stretches", list)
        lowest = min([0, *(min(changed[1]) for _, _, changed in saved if changed)])
        names = [
            name if _is_kept(sources, name, fingerprint) else lowest - 1 - number
            for number, (name, fingerprint) in enumerate(entry(state, "sources", list))
        ]
        history = _history(names, saved)
    except (TypeError, ValueError, LookupError):
        raise malformed("stretches") from None
    epoch = checkpoint.number(state, "epoch")
    epochs = [*(stretch.epoch for stretch in history), epoch]
    if epochs != sorted(epochs) or (history and epochs[0]):
        raise malformed("epoch")
    earlier = tuple(stretch for stretch in history if stretch.epoch < epoch)
    cursor = MixCursor(epoch, tuple(history[len(earlier) :]), earlier)
    latest = replace(cursor, stretches=cursor.stretches or earlier[-1:])
    if history and not MixPlan({}, shuffle, latest).is_possible:
        raise malformed("done")
    return cursor


def _is_kept(sources: Mapping[str, Fingerprinted], name: str, fingerprint: str) -> bool:
    if name in sources and sources[name].fingerprint() != fingerprint:
        raise CheckpointError(
            f"The source {name!r} had other data in the checkpoint: fingerprint {fingerprint}, "
            f"while {sources[name].url} has {sources[name].fingerprint()}. To start it afresh, "
            "give it another name."
        )
    return name in sources


def _history(names: Sequence[str | int], saved: list[Any]) -> list[MixStretch]:
    history: list[MixStretch] = []
    for epoch, values, changed in saved:
        shares = _shares(names, *changed) if changed else history[-1].shares
        stretch = checkpoint.load_stretch(values)
        epoch = checkpoint.number({"epoch": epoch}, "epoch")
        history.append(MixStretch(stretch.layout, stretch.done, epoch, shares))
    return history


def _shares(
    names: Sequence[str | int], samples: int, numbers: list[int], weights: list[int]
) -> Shares:
    counts = [samples, *weights]
    if len(numbers) != len(weights) or not all(type(n) is int and n >= 0 for n in counts):
        raise ValueError("expected a weight for each source")
    if not (0 < samples < MOST_SAMPLES and any(weights)):
        raise ValueError("expected samples and weights")
    named = tuple(number if number < 0 else names[number] for number in numbers)
    return Shares(samples, named, tuple(weights))
