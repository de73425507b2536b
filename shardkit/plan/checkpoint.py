"""A cursor as JSON, with all that is needed to refuse it for another dataset or order.

`torch.distributed.checkpoint` flattens dicts and lists of dicts, and loads only the keys that a new
loader's state has. So the keys never change, and whatever grows is a list of lists.
"""

from collections.abc import Mapping
from dataclasses import asdict, astuple, replace
from typing import Any, Protocol

from shardkit.errors import CheckpointError
from shardkit.plan import ORDER_VERSION
from shardkit.plan.batches import BatchLayout
from shardkit.plan.cursor import Cursor, Plan, Stretch
from shardkit.plan.sequence import ShuffleConfig

State = dict[str, Any]

_STRETCH_NAMES = ("world_size", "lanes", "batch_size", "drop_last", "done", "bucket_by", "budget")


class Fingerprinted(Protocol):
    @property
    def url(self) -> str: ...
    @property
    def shard_count(self) -> int: ...
    def __len__(self) -> int: ...
    def fingerprint(self, shards: int | None = None) -> str: ...


def save(data: Fingerprinted, shuffle: ShuffleConfig, cursor: Cursor) -> State:
    return {
        "version": ORDER_VERSION,
        "fingerprint": data.fingerprint(),
        "shards": data.shard_count,
        "samples": len(data),
        **asdict(shuffle),
        "epoch": cursor.epoch,
        "stretches": [save_stretch(each) for each in cursor.stretches if each.done],
    }


def load(data: Fingerprinted, shuffle: ShuffleConfig, state: Mapping[str, Any]) -> Cursor:
    check_version(state)
    if "sources" in state:
        raise CheckpointError("The checkpoint is of a Mix, and this stream reads one dataset.")
    cursor = Cursor(
        number(state, "epoch"), tuple(map(load_stretch, entry(state, "stretches", list)))
    )
    _check_dataset(data, state, inside_epoch=bool(cursor.stretches))
    check_shuffle(shuffle, state)
    is_plain = cursor.stretches and not cursor.stretches[0].layout.bucket_by
    if is_plain and not Plan(len(data), cursor).is_possible:
        raise malformed("done")
    return cursor


def check_version(state: Mapping[str, Any]) -> None:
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


def check_shuffle(shuffle: ShuffleConfig, state: Mapping[str, Any]) -> None:
    for name, value in asdict(shuffle).items():
        if (saved := entry(state, name, type(value))) != value:
            raise CheckpointError(
                f"The checkpoint was made with {name}={saved!r}, and this stream has "
                f"{name}={value!r}. Pass the same value to Stream."
            )


def number(state: object, name: str, least: int = 0) -> int:
    value: int = entry(state, name, int)
    if value < least:
        raise malformed(name)
    return value


def _check_dataset(data: Fingerprinted, state: Mapping[str, Any], inside_epoch: bool) -> None:
    saved = entry(state, "fingerprint", str)
    if saved == data.fingerprint():
        return
    if saved != data.fingerprint(number(state, "shards")):
        raise CheckpointError(
            f"The checkpoint is from another dataset or view: fingerprint {saved} with "
            f"{number(state, 'samples'):,} samples, while {data.url} has fingerprint "
            f"{data.fingerprint()} with {len(data):,}."
        )
    if inside_epoch:
        raise CheckpointError(
            f"Shards were appended to {data.url} after this checkpoint, which lies inside an "
            "epoch. Resume from one saved between epochs, or start an epoch with `set_epoch`."
        )


def save_stretch(stretch: Stretch) -> list[Any]:
    *cut, bucket_by, budget = astuple(stretch.layout)
    return [*cut, stretch.done, *([bucket_by, float(budget)] if bucket_by else [])]


def load_stretch(saved: object) -> Stretch:
    if isinstance(saved, list):  # The first release saved a dict with these names.
        saved = dict(zip(_STRETCH_NAMES, saved, strict=False))
    ranks, lanes, size = (number(saved, name, 1) for name in _STRETCH_NAMES[:3])
    if lanes % ranks:
        raise malformed("lanes")
    layout = BatchLayout(ranks, lanes, size, entry(saved, "drop_last", bool))
    if isinstance(saved, dict) and "bucket_by" in saved:
        if not isinstance(budget := saved.get("budget"), int | float) or not budget >= 0:
            raise malformed("budget")
        layout = replace(layout, bucket_by=entry(saved, "bucket_by", str), budget=budget)
    return Stretch(layout, number(saved, "done"))


def entry(state: object, name: str, kind: type) -> Any:
    if not isinstance(state, Mapping) or type(state.get(name)) is not kind:
        raise malformed(name)
    return state[name]


def malformed(name: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint's `{name}` is missing or wrong. Pass what `state_dict()` returned."
    )
