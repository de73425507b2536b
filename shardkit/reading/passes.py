"""Agreeing on the epoch among workers that a stock loader starts without a word to the stream.

The first worker to begin a pass takes the next epoch, and the others of its team follow it.
"""

import multiprocessing
import os
from dataclasses import dataclass, field

from shardkit.plan.cursor import Cursor
from shardkit.reading.board import Board
from shardkit.reading.place import Worker, this_worker

_REMEMBERED = 16


@dataclass(slots=True)
class _Team:
    """The workers that one loader started together. Persistent ones make many passes."""

    seed: int
    first_process: int
    members: dict[int, int] = field(default_factory=dict)
    """The process id of each worker that has begun a pass."""
    passes: int = 0
    jumps: dict[int, Cursor] = field(default_factory=dict)
    """Where a pass started, if that was not the epoch after the pass before."""

    def start_of(self, number: int) -> Cursor:
        last_jump = max(jump for jump in self.jumps if jump <= number)
        cursor = self.jumps[last_jump]
        return cursor if last_jump == number else Cursor(cursor.epoch + number - last_jump)

    def open_pass(self, cursor: Cursor) -> None:
        if not self.jumps or self.start_of(self.passes) != cursor:
            self.jumps = dict([*self.jumps.items(), (self.passes, cursor)][-_REMEMBERED:])
        self.passes += 1


@dataclass(slots=True)
class _Record:
    upcoming: Cursor = field(default_factory=Cursor)
    read_elsewhere: bool = False
    teams: list[_Team] = field(default_factory=list)


class Passes:
    def __init__(self) -> None:
        self._board = Board(_Record())
        self._begun = 0, 0
        """A worker's process id, and how many passes it has begun."""

    def upcoming(self) -> Cursor:
        with self._board.open() as record:
            return record.upcoming

    def set_upcoming(self, cursor: Cursor) -> None:
        with self._board.open() as record:
            record.upcoming, record.read_elsewhere = cursor, False

    def read_elsewhere(self) -> bool:
        """Whether the latest pass runs where this process cannot see how far it has come."""
        with self._board.open() as record:
            return record.read_elsewhere

    def follow_loader(self, upcoming: Cursor | None = None) -> None:
        """Note that a `Loader` is reading, and where a pass after its own would start."""
        with self._board.open() as record:
            record.upcoming, record.read_elsewhere = upcoming or record.upcoming, True

    def begin(self, resumed: Cursor | None = None, epochs: int = 1) -> Cursor:
        """Return where a pass of so many epochs starts: at `resumed`, if a checkpoint says so."""
        worker = this_worker()
        with self._board.open() as record:
            record.read_elsewhere = worker is not None
            team, number = self._join(record, worker) if worker else (_Team(0, 0), 0)
            if number == team.passes:
                team.open_pass(resumed or record.upcoming)
                record.upcoming = Cursor(team.start_of(number).epoch + epochs)
            return resumed or team.start_of(number)

    def _join(self, record: _Record, worker: Worker) -> tuple[_Team, int]:
        """Return this worker's team and the number of the pass that it now begins."""
        process, number = self._begun
        if process == os.getpid():
            team = [team for team in record.teams if process in team.members.values()][-1]
        else:
            team, number = _find_team(record, worker), 0
            team.members[worker.number] = os.getpid()
        self._begun = os.getpid(), number + 1
        return team, number


def _find_team(record: _Record, worker: Worker) -> _Team:
    # A script that seeds torch before each epoch gives every team the same seed. Processes are
    # numbered as they are made, though, and a team's are made one after the other.
    serial = multiprocessing.current_process().name.replace(":", "-").rpartition("-")[2]
    first_process = int(serial) - worker.number if serial.isdigit() else 0
    for team in record.teams:
        together = abs(team.first_process - first_process) < worker.workers
        if team.seed == worker.team_seed and together and worker.number not in team.members:
            return team
    older, recent = record.teams[:-_REMEMBERED], record.teams[-_REMEMBERED:]
    alive = [team for team in older if any(map(_is_running, team.members.values()))]
    record.teams = [*alive, *recent, _Team(worker.team_seed, first_process)]
    return record.teams[-1]


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True
