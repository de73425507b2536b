"""A cursor as JSON, with all that is needed to refuse it for another dataset or order."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from shardkit.errors import CheckpointError
from shardkit.plan import ORDER_VERSION
from shardkit.plan.batches import Cut
from shardkit.plan.cursor import Cursor, Stretch
from shardkit.reading.supply import Supply

State = dict[str, Any]


def save(supply: Supply, cursor: Cursor) -> State:
    return {
        "version": ORDER_VERSION,
        "fingerprint": supply.fingerprint,
        "shards": len(supply.view.shards.manifest.shards),
        "samples": len(supply.view),
        **asdict(supply.mixing),
        "epoch": cursor.epoch,
        "stretches": [
            {**asdict(stretch.cut), "done": stretch.done}
            for stretch in cursor.stretches
            if stretch.done
        ],
    }


def load(supply: Supply, state: Mapping[str, Any]) -> Cursor:
    if (version := number(state, "version")) != ORDER_VERSION:
        raise CheckpointError(
            f"The checkpoint has version {version}, and this shardkit reads version "
            f"{ORDER_VERSION}. Upgrade shardkit to resume from it."
        )
    if stage := state.get("inexact"):
        raise CheckpointError(
            f"The checkpoint cannot say which samples were read, because the stream had a "
            f"`{stage}` stage. Remove that stage; `set_epoch` starts an epoch afresh."
        )
    cursor = Cursor(number(state, "epoch"), tuple(map(_stretch, _entry(state, "stretches", list))))
    _check_dataset(supply, state, inside_epoch=bool(cursor.stretches))
    for name, value in asdict(supply.mixing).items():
        if (saved := _entry(state, name, type(value))) != value:
            raise CheckpointError(
                f"The checkpoint was made with {name}={saved!r}, and this stream has "
                f"{name}={value!r}. Pass the same value to Stream."
            )
    for count in range(1, len(cursor.stretches) + 1):
        plan = supply.plan(Cursor(cursor.epoch, cursor.stretches[:count]))
        if plan.done > plan.batches.count:
            raise _malformed("done")
    return cursor


def number(state: object, name: str, least: int = 0) -> int:
    value: int = _entry(state, name, int)
    if value < least:
        raise _malformed(name)
    return value


def _check_dataset(supply: Supply, state: Mapping[str, Any], inside_epoch: bool) -> None:
    saved = _entry(state, "fingerprint", str)
    if saved == supply.fingerprint:
        return
    url = supply.view.shards.store.url
    if saved != supply.view.fingerprint(number(state, "shards")):
        raise CheckpointError(
            f"The checkpoint is from another dataset or view: fingerprint {saved} with "
            f"{number(state, 'samples'):,} samples, while {url} has fingerprint "
            f"{supply.fingerprint} with {len(supply.view):,}."
        )
    if inside_epoch:
        raise CheckpointError(
            f"Shards were appended to {url} after this checkpoint, which lies inside an epoch. "
            "Resume from one saved between epochs, or start an epoch with `set_epoch`."
        )


def _stretch(saved: object) -> Stretch:
    ranks, lanes, size = (number(saved, name, 1) for name in ("world_size", "lanes", "batch_size"))
    if lanes % ranks:
        raise _malformed("lanes")
    return Stretch(Cut(ranks, lanes, size, _entry(saved, "drop_last", bool)), number(saved, "done"))


def _entry(state: object, name: str, kind: type) -> Any:
    if not isinstance(state, Mapping) or type(state.get(name)) is not kind:
        raise _malformed(name)
    return state[name]


def _malformed(name: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint's `{name}` is missing or wrong. Pass what `state_dict()` returned."
    )
