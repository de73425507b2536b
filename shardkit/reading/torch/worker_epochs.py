"""Count epochs for workers started by torch's DataLoader, which never calls `set_epoch`.

The first worker to begin a pass takes the next epoch, and the others of its team follow it.
"""

import multiprocessing
import os
from dataclasses import dataclass, field

from shardkit.plan.cursor import Cursor
from shardkit.reading.torch.worker_info import Worker

_REMEMBERED = 16


@dataclass(slots=True)
class _Team:
    """The workers that one loader started together. Persistent ones make many passes."""

    seed: int
    first_process: int
    members: dict[int, int] = field(default_factory=dict)
    """The process id of each worker that has begun a pass."""
    begun: dict[int, int] = field(default_factory=dict)
    """How many passes each has begun."""
    jumps: dict[int, Cursor] = field(default_factory=dict)
    """Where a pass started, if that was not the epoch after the pass before."""

    def start_of(self, number: int) -> Cursor:
        last_jump = max(jump for jump in self.jumps if jump <= number)
        cursor = self.jumps[last_jump]
        return cursor if last_jump == number else cursor.start_of(cursor.epoch + number - last_jump)


class WorkerEpochs:
    def __init__(self) -> None:
        self._teams: list[_Team] = []

    def join(self, worker: Worker | None, upcoming: Cursor, start: Cursor) -> tuple[Cursor, bool]:
        """Return where this worker's next pass starts, and whether it is the first to begin it.

        If it is, that is at `start`, which is `upcoming` with the settings of this pass.
        """
        if worker is None:
            return start, True
        team = self._team_of(worker)
        number = team.begun.get(worker.number, 0)
        is_first = number == max(team.begun.values(), default=0)
        team.members[worker.number], team.begun[worker.number] = os.getpid(), number + 1
        if is_first and (not team.jumps or team.start_of(number) != upcoming):
            team.jumps = dict([*team.jumps.items(), (number, start)][-_REMEMBERED:])
        return team.start_of(number), is_first

    def _team_of(self, worker: Worker) -> _Team:
        # A script that seeds torch before each epoch gives every team the same seed. Processes are
        # numbered as they are made, though, and a team's are made one after the other.
        serial = multiprocessing.current_process().name.replace(":", "-").rpartition("-")[2]
        first_process = int(serial) - worker.number if serial.isdigit() else 0
        near = [t for t in self._teams if abs(t.first_process - first_process) < worker.workers]
        for team in near:
            if team.members.get(worker.number) == os.getpid():
                return team
        for team in near:
            if team.seed == worker.team_seed and worker.number not in team.members:
                return team
        older, recent = self._teams[:-_REMEMBERED], self._teams[-_REMEMBERED:]
        alive = [team for team in older if any(map(_is_running, team.members.values()))]
        self._teams = [*alive, *recent, _Team(worker.team_seed, first_process)]
        return self._teams[-1]


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True
