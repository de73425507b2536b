"""One round: rival writers and a reader at one dataset, and then the verdict."""

import json
import multiprocessing
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import combinations, groupby, permutations
from multiprocessing.process import BaseProcess
from pathlib import Path

import shardkit
from shardkit.format.publish_state import STATE_NAME
from shardkit.shards.manifest import find_manifest
from shardkit.storage.opening import open_store
from shardkit.transfer.publish.recover import recover
from tools.fault_proxy import FaultProxy, Rule
from tools.faults import Fault, HoldUntil, LoseReply, Request
from tools.local_s3 import LocalS3
from tools.rivals.writers import (
    ACTIONS,
    REMOVED,
    REVISIONS,
    SHORT_LEASE,
    Content,
    Machine,
    Writer,
    read,
    write,
)

FORK_SERVER = multiprocessing.get_context("forkserver")

_MISHAPS = ("none", "kill", "kill", "kill, late request", "stall", "late request", "lost reply")
_MOST_WRITES, _MOST_DISK_STEPS = 14, 18
_MOST_REFUSALS = 4
# Starting a process polls all the others, and only one thread may collect an exit status.
_polling = threading.Lock()


@dataclass
class Verdict:
    seed: int
    store: str
    writers: list[str] = field(default_factory=list)
    kills: int = 0
    held_requests: int = 0
    refusals: int = 0
    passes: int = 0
    reader_errors: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass
class _Rival:
    writer: Writer
    mishap: str
    step: int
    seconds: float
    """For how long it is held up."""
    starts_after: float
    moves_on: bool
    """Whether a rerun is on a new machine."""
    was_killed: bool = False
    status: int | None = None


class _ReleaseWatcher(Fault):
    """Notices the request with which a writer gives up its lease."""

    has_released = False

    def on_request(self, request: Request, body: bytes) -> bytes:
        self.has_released |= request.method == "DELETE" or b'"holder": null' in body
        return body


class Round:
    def __init__(self, s3: LocalS3, bucket: str, seed: int, folder: Path, sabotage: bool) -> None:
        self._s3, self._folder, self._sabotage = s3, folder, sabotage
        self._chance = chance = random.Random(seed)
        self._is_remote = seed % 3 != 2
        self._url = f"{bucket}/{seed}" if self._is_remote else str(folder / "dataset")
        self._verdict = Verdict(seed, s3.server if self._is_remote else "folder")
        self._base = Writer("base", "pack", chance.randint(1, 8), folder)
        self._has_base = chance.random() < 0.65
        self._rivals = [self._draw(name) for name in "abc"[: chance.randint(2, 3)]]
        self._cleanup = ExitStack()

    def run(self) -> Verdict:
        for writer in (self._base, *(rival.writer for rival in self._rivals)):
            writer.prepare()
        if self._has_base:
            self._base.run(self._url)
        machine, stop = self._machine("reader", self._s3.endpoint_url), self._folder / "stop"
        reader = FORK_SERVER.Process(target=read, args=(machine, self._url, stop))
        _start(reader)
        try:
            with self._cleanup, ThreadPoolExecutor(len(self._rivals)) as pool:
                for proxy in list(pool.map(self._see_through, self._rivals)):
                    proxy.wait_until_idle()
        finally:
            stop.touch()
            status = _exit_status(reader)
        self._judge_reader(machine.log, status)
        try:
            self._judge_dataset()
        except shardkit.ShardkitError as error:
            self._verdict.problems.append(str(error))
        return self._verdict

    def _draw(self, name: str) -> _Rival:
        chance = self._chance
        actions = [each for each in ACTIONS if not self._has_base or each not in ("pack", "upload")]
        actions += REVISIONS if self._has_base else ()
        return _Rival(
            Writer(name, chance.choice(actions), chance.randint(1, 8), self._folder),
            mishap=chance.choice(_MISHAPS),
            step=chance.randrange(_MOST_WRITES if self._is_remote else _MOST_DISK_STEPS),
            seconds=chance.choice([0.3, 1.3, 1.7, 2.5]) * SHORT_LEASE.lasts,
            starts_after=chance.choice([0, 0, 0.3, 1]) * chance.random(),
            moves_on=chance.random() < 0.6,
        )

    def _machine(self, name: str, endpoint_url: str) -> Machine:
        environment = replace(self._s3, endpoint_url=endpoint_url).environment
        environment["XDG_CACHE_HOME"] = str(self._folder / f"cache-{name}")
        return Machine(environment, self._folder / f"{name}.log", self._sabotage)

    def _see_through(self, rival: _Rival) -> FaultProxy:
        """Run a writer into its mishap, and again if it was killed or found another at work."""
        proxy = self._cleanup.enter_context(FaultProxy(self._s3.endpoint_url))
        name, machine = rival.writer.name, self._machine(rival.writer.name, proxy.url)
        watcher = _ReleaseWatcher()
        proxy.inject(watcher, key=STATE_NAME, times=None)
        time.sleep(rival.starts_after)
        refusals = 0
        while refusals < _MOST_REFUSALS:
            self._run(rival, machine, proxy)
            if rival.status is not None and rival.status < 0:
                rival.was_killed = True
                self._verdict.kills += 1
                # Once its last request is sent, only its machine knows that a writer did not end.
                if rival.moves_on and not watcher.has_released:
                    machine = self._machine(f"{name}-again", proxy.url)
            elif rival.status == 1 and "is writing to" in machine.log.read_text():
                refusals += 1
                time.sleep(1)
            else:
                break
        self._verdict.refusals += refusals
        if rival.status not in (0, 1) or (rival.status == 1 and not machine.log.exists()):
            self._verdict.problems.append(f"{name} ended with {rival.status}")
        said = f" ({machine.log.read_text()[:60]})" if rival.status and machine.log.exists() else ""
        self._verdict.writers.append(
            f"{name}: {rival.writer.action}, {rival.mishap} at {rival.step}, {rival.status}{said}"
        )
        return proxy

    def _run(self, rival: _Rival, machine: Machine, proxy: FaultProxy) -> None:
        is_spared = rival.was_killed or rival.mishap == "none"
        step = None if self._is_remote or is_spared else rival.step
        stall = 0 if "kill" in rival.mishap else rival.seconds / 4
        arguments = (machine, rival.writer, self._url, step, stall)
        process = FORK_SERVER.Process(target=write, args=arguments)
        rule = self._rule(rival, process.kill)
        proxy.rules += [] if is_spared else [rule]
        _start(process)
        rival.status = _exit_status(process)
        proxy.rules = [each for each in proxy.rules if each is not rule]

    def _rule(self, rival: _Rival, kill: Callable[[], None]) -> Rule:
        """Strike at one of the writer's requests that change something."""
        writes: list[Request] = []

        def hold() -> None:
            if "kill" in rival.mishap:
                kill()
            if rival.mishap != "kill":
                self._verdict.held_requests += 1
                time.sleep(max(0, writes[rival.step].began + rival.seconds - time.monotonic()))

        def rule(request: Request) -> Fault | None:
            if request.method not in ("GET", "HEAD"):
                writes.append(request)
            struck = writes[rival.step :]
            if not (struck and (rival.mishap == "stall" or request is struck[0])):
                return None
            return LoseReply() if rival.mishap == "lost reply" else HoldUntil(hold)

        return rule

    def _judge_reader(self, log: Path, status: int | None) -> None:
        verdict = self._verdict
        verdict.problems += [f"the reader ended with {status}"] if status else []
        writers = {w.name: w for w in (self._base, *(rival.writer for rival in self._rivals))}
        removers = [each for each in writers.values() if each.action.startswith("remove")]
        removable = {key for each in removers for key in each.targets}
        for entry in map(json.loads, log.read_text().splitlines()):
            verdict.passes += "keys" in entry
            verdict.reader_errors += "replaced" in entry.get("error", "")
            verdict.problems += [f"reader: {entry['problem']}"] if "problem" in entry else []
            for name, group in groupby(entry.get("keys", ()), lambda key: key.partition("/")[0]):
                keys = list(group)
                if keys != [
                    key for key in writers[name].keys if key in keys or key not in removable
                ]:
                    verdict.problems.append(f"the reader got {entry['keys']}")

    def _judge_dataset(self) -> None:
        store, problems = open_store(self._url), self._verdict.problems
        content, expected = [], set()
        if manifest := find_manifest(store):
            problems += map(str, shardkit.verify(self._url).findings)
            samples = shardkit.Dataset(self._url)
            content = [(each["__key__"], each.get("txt", b"").decode()) for each in samples]
            expected = {"manifest.json", *(file.name for file in manifest.files)}
        if content not in self._serial_results():
            problems.append(f"no serial order gives {content}")
        recover(self._url, discard=True)
        if (names := {found.name for found in store.list()}) != expected:
            problems.append(f"after discarding, the names differ by {names ^ expected}")

    def _serial_results(self) -> Iterator[Content | None]:
        certain = [rival.writer for rival in self._rivals if rival.status == 0]
        # A purge publishes its removal first, and can fail after that.
        failed = [rival for rival in self._rivals if rival.status]
        possible = [r.writer for r in failed if r.was_killed or r.writer.action.endswith("purge")]
        for size in range(len(possible) + 1):
            for chosen in combinations(possible, size):
                for order in permutations([*certain, *chosen]):
                    content = self._base.applied_to([]) if self._has_base else []
                    for writer in order:
                        content = None if content is None else writer.applied_to(content)
                    yield content and [each for each in content if each[1] != REMOVED]


def _start(process: BaseProcess) -> None:
    with _polling:
        process.start()


def _exit_status(process: BaseProcess) -> int | None:
    while True:
        with _polling:
            if process.exitcode is not None:
                return process.exitcode
        time.sleep(0.02)
