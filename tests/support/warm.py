"""Scripts and ranks in forks of one server that has imported the trainers, which takes seconds."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tools.loopback import HOST, free_port

_FORKSERVER = multiprocessing.get_context("forkserver")
_FORKSERVER.set_forkserver_preload(
    [
        "lightning",
        "shardkit.reading.loader",
        "torch._dynamo",  # The first optimizer imports it.
        "torch.distributed.checkpoint",
        "torch.distributed.run",
        "transformers.trainer",
    ]
)


def rendezvous():
    """Return the variables with which the ranks of one job meet on loopback."""
    return {
        "MASTER_ADDR": HOST,
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }


class Job:
    """`python SCRIPT ...` or `torchrun ...`, begun at once. Its exit handlers do not run."""

    def __init__(self, *command, cwd=".", **variables):
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        environment = {**os.environ, **rendezvous(), **variables}
        arguments = list(map(str, command)), os.path.abspath(cwd), environment, self._log.name
        self._process = _FORKSERVER.Process(target=_execute, args=arguments)
        self._process.start()

    def wait(self):
        """Return the exit status and all the output."""
        try:
            self._process.join()
        finally:
            self._process.kill()
        with self._log:
            return self._process.exitcode, self._log.read()

    def check(self):
        status, output = self.wait()
        assert status == 0, output
        return output


def on_ranks(ranks, function, *arguments):
    """Return what `function` returns on each rank of a process group."""
    environment = {**os.environ, **rendezvous(), "WORLD_SIZE": str(ranks)}
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, _FORKSERVER)) for _ in range(ranks)]
        results = [
            pool.submit(_as_rank, environment, rank, function, arguments)
            for rank, pool in enumerate(pools)
        ]
        return [result.result() for result in results]


def _as_rank(environment, rank, function, arguments):
    import torch.distributed as dist

    _adopt({**environment, "RANK": str(rank), "LOCAL_RANK": str(rank)})
    dist.init_process_group("gloo")
    try:
        return function(*arguments)
    finally:
        dist.destroy_process_group()


def _execute(command, cwd, environment, log):
    _adopt(environment)
    os.chdir(cwd)
    for descriptor in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    program, *sys.argv = command
    sys.path.insert(0, cwd)
    if program == "python":
        runpy.run_path(str(Path(sys.argv[0]).absolute()), run_name="__main__")
    else:
        from torch.distributed.run import main

        meeting = "--master-addr", HOST, "--master-port", environment["MASTER_PORT"]
        main(["--run-path", "--start-method=fork", *meeting, *sys.argv])


def _adopt(environment):
    import torch

    multiprocessing.set_start_method(None, force=True)  # As in a new interpreter.
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(1)
