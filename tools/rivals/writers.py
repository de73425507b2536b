"""The writers and the reader of a round. Each runs in a process of its own."""

import fcntl
import json
import os
import random
import signal
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import shardkit
from shardkit.storage.conditions import Condition
from shardkit.storage.s3 import multipart, store
from shardkit.storage.s3.client import S3Client
from shardkit.storage.s3.conditional import send_if
from shardkit.transfer.publish import lease
from shardkit.transfer.publish.fence import LeaseTimes

SHORT_LEASE = LeaseTimes(lasts=3.5, renew_every=0.6, margin=0.3, shortest_request=2)
ACTIONS = ("pack", "append", "overwrite", "upload", "upload --overwrite", "Writer append")
REVISIONS = ("join", "remove", "remove --purge")
"""These change the samples of the writer called `base`."""
REMOVED = "removed"

Content = Sequence[tuple[str, str]]
"""Each sample's key, and the writer that last joined to it, or nothing, or `REMOVED`."""

_SMALL_SHARDS: dict[str, Any] = {"shard_size": "9kB", "workers": 1}
_CLEAR_ERRORS = ("is being replaced", "was replaced", "holds no dataset")


@dataclass(frozen=True)
class Writer:
    name: str
    action: str
    samples: int
    folder: Path

    @property
    def keys(self) -> list[str]:
        return [f"{self.name}/{number}" for number in range(self.samples)]

    @property
    def targets(self) -> list[str]:
        """A join names the base's first samples, and a removal its first or second and one more."""
        numbers = range(self.samples) if self.action == "join" else {self.samples % 2, self.samples}
        return [f"base/{number}" for number in numbers]

    def prepare(self) -> None:
        """Write the input."""
        lines = (json.dumps({"id": key, "text": _text(key)}) + "\n" for key in self.keys)
        (self.folder / f"{self.name}.jsonl").write_text("".join(lines))
        if self.action.startswith("upload"):
            replace(self, action="pack").run(str(self.folder / self.name))

    def run(self, url: str) -> None:
        flags = {flag: self.action.endswith(flag) for flag in ("append", "overwrite")}
        if self.action.startswith("upload"):
            shardkit.upload(self.folder / self.name, url, overwrite=flags["overwrite"])
        elif self.action == "join":
            notes = [{"__key__": key, "txt": self.name} for key in self.targets]
            shardkit.pack(notes, url, join=True, skip_bad=True, workers=0)
        elif self.action.startswith("remove"):
            shardkit.remove(url, self.targets, purge=self.action.endswith("purge"))
        elif self.action.startswith("Writer"):
            with shardkit.Writer(url, **flags, **_SMALL_SHARDS) as writer:  # type: ignore[arg-type]
                for key in self.keys:
                    writer.write({"__key__": key, "json": {"id": key, "text": _text(key)}})
        else:
            source = self.folder / f"{self.name}.jsonl"
            shardkit.pack(source, url, key_field="id", shuffle=False, **flags, **_SMALL_SHARDS)

    def applied_to(self, content: Content) -> Content | None:
        """Return the dataset after this writer, or None if it would be refused."""
        if self.action in REVISIONS:
            mark = self.name if self.action == "join" else REMOVED
            named = {key for key, was in content if key in self.targets and was != REMOVED}
            is_known = mark == REMOVED and any(key in self.targets for key, _ in content)
            changed = [(key, mark if key in named else was) for key, was in content]
            return changed if named or is_known else None
        own = [(key, "") for key in self.keys]
        if self.action.endswith("append"):
            return [*content, *own]
        return own if not content or self.action.endswith("overwrite") else None


@dataclass(frozen=True)
class Machine:
    """What a process finds around it."""

    environment: Mapping[str, str]
    log: Path
    sabotage: bool = False

    def enter(self) -> None:
        os.environ.update(self.environment)
        hurry()
        if self.sabotage:
            _take_out_exclusion()


def hurry() -> None:
    """Shorten the lease, and make each S3 client once, since that is most of a round's cost."""
    warnings.simplefilter("ignore")
    lease.TIMES = SHORT_LEASE
    vars(store)["S3Client"] = cache(S3Client)


def write(machine: Machine, writer: Writer, url: str, step: int | None, stall: float) -> None:
    """On a disk, die before the rename or removal number `step`, or `stall` there if not 0."""
    machine.enter()
    if step is not None:
        steps, mishap = count(), partial(time.sleep, stall) if stall else die
        at_each_disk_step(url, lambda _: next(steps) == step and mishap())
    try:
        writer.run(url)
    except shardkit.ShardkitError as error:
        machine.log.write_text(str(error))
        sys.exit(1)


def read(machine: Machine, url: str, stop: Path) -> None:
    """Stream the dataset again and again, and log each pass and anything that is wrong."""
    machine.enter()
    with open(machine.log, "w", buffering=1) as log:
        while not stop.exists():
            try:
                keys, dataset = [], shardkit.Dataset(url)
                # Removals can leave no sample, and a stream refuses that.
                for sample in shardkit.Stream(dataset, shuffle=False) if len(dataset) else ():
                    keys.append(sample["__key__"])
                    if json.loads(sample["json"])["text"] != _text(sample["__key__"]):
                        print(json.dumps({"problem": f"{keys[-1]} is wrong"}), file=log)
                print(json.dumps({"keys": keys}), file=log)
            except shardkit.ShardkitError as error:
                is_clear = any(words in str(error) for words in _CLEAR_ERRORS)
                print(json.dumps({"error" if is_clear else "problem": str(error)}), file=log)
            time.sleep(0.4)


def at_each_disk_step(folder: str, action: Callable[[str], object]) -> None:
    """Call `action` with each path in `folder` that this process is about to make or remove."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.rename", "os.remove") and str(arguments[0]).startswith(folder):
            action(str(arguments[event == "os.rename"]))

    sys.addaudithook(hook)


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _text(key: str) -> str:
    return random.Random(key).randbytes(2800).hex()


def _take_out_exclusion() -> None:
    """Every lock is granted and every condition dropped, and the writer is not told."""

    def unconditionally(condition: Condition, *arguments: Any) -> Any:
        return send_if(replace(condition, absent=False, version=None), *arguments)

    patches = [
        (fcntl, "lockf", lambda *_: None),
        (store, "send_if", unconditionally),
        (multipart, "send_if", unconditionally),
        (lease, "honours_conditions", lambda *_: True),
    ]
    for module, name, replacement in patches:
        setattr(module, name, replacement)
