"""Which rank of how many this process is, and whether the ranks agree on what they read."""

import hashlib
import os
import sys
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shardkit.errors import InputError, UsageError, warn
from shardkit.units import whole_number

_TASK_COUNT_VARIABLES = ("SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_passes_begun = Counter[str]()


@dataclass(frozen=True, slots=True)
class RankInfo:
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise UsageError(
                f"rank is {self.rank} and world_size is {self.world_size}; "
                "expected 0 <= rank < world_size."
            )


class RankFinder:
    """Looks when asked, since a trainer may start its process group after the data is set up."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        if (rank is None) != (world_size is None):
            raise UsageError("Give both rank and world_size, or neither.")
        self._given = self._parents = None
        if rank is not None and world_size is not None:
            world_size = whole_number(world_size, "world_size")
            self._given = RankInfo(whole_number(rank, "rank"), world_size)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group, so it takes its parent's answer along.
        return {**vars(self), "_parents": _from_process_group() or self._parents}

    def find(self) -> RankInfo:
        return self._known() or RankInfo(0, 1)

    def ranks_so_far(self) -> int:
        """Never fails: a launcher may have set half of its variables when the data is set up."""
        try:
            return self.find().world_size
        except UsageError:
            return 1

    def warn_of_other_tasks(self) -> None:
        """Their numbers are not adopted, since a sweep of separate jobs sets them too."""
        if not self._known() and (evidence := _other_tasks()):
            warn(
                f"This process is one of several ({evidence}), but has no torch process group, so "
                "each will read all the samples. Pass rank= and world_size= to Stream: this "
                "task's, or rank=0, world_size=1 if the tasks are separate jobs."
            )

    def check_agreement(self, url: str, settings: str) -> None:
        """Raise if a rank began this pass with other settings. It waits for no rank."""
        group = _from_process_group()
        if group is None or group.world_size == 1 or group != self.find():
            return
        # Ranks begin a pass at the same line of their script. One that a rank runs alone begins
        # at another line, and so is compared with none.
        lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
        site = hashlib.sha256(repr((url, lines, attempt, group.world_size)).encode()).hexdigest()
        _passes_begun[site] += 1
        first = settings
        with suppress(RuntimeError):  # The rank that serves the store has ended.
            store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()
            key = f"shardkit/{site}/{_passes_begun[site]}"
            first = store.compare_set(key, "", settings).decode()
        if first != settings:
            raise InputError(
                f"The ranks disagree about {url}, so they would repeat and miss samples. Rank "
                f"{group.rank} has {settings}, and another has {first}. Give every rank the same "
                "seed, options and view; if the dataset has changed meanwhile, start the job again."
            )

    def splits_among_processes(self) -> bool:
        """Whether the stream gives each process of the job a part of its own."""
        world = _from_process_group() or _from_environment()
        return world is not None and world.world_size > 1 and self.find().world_size > 1

    def _known(self) -> RankInfo | None:
        return self._given or _from_process_group() or self._parents or _from_environment()


def _from_process_group() -> RankInfo | None:
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return RankInfo(group.get_rank(), group.get_world_size())
    return None


def _from_environment() -> RankInfo | None:
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "1")
    if world_size in ("", "1"):
        return None
    if not (rank.isdigit() and world_size.isdigit()):
        raise UsageError(
            f"The environment has RANK={rank!r} and WORLD_SIZE={world_size!r}, expected two "
            "numbers. Start torch.distributed first, or pass rank and world_size to Stream."
        )
    return RankInfo(int(rank), int(world_size))


def _other_tasks() -> str | None:
    for name in _TASK_COUNT_VARIABLES:
        if (count := os.environ.get(name, "")).isdigit() and int(count) > 1:
            return f"{name}={count}"
    jax = sys.modules.get("jax")
    started = jax and getattr(jax.distributed, "is_initialized", bool)()
    if jax and started and jax.process_count() > 1:
        return f"jax.process_count() is {jax.process_count()}"
    return None
