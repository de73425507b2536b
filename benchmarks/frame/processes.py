"""Running a measurement in a process of its own."""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

from benchmarks.frame.peers import PROJECT

# The project comes last on the path, so that an environment's own shardkit is found first.
_SERVE = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from benchmarks.frame.forking import serve; serve(sys.argv[2:])"
)


class CallFailed(Exception):
    """Its message is the end of what the process printed."""


class Call:
    """A module-level function with arguments and a result that fit JSON. Paths arrive as text.

    Name it as `"module:function"` where only a peer's environment can import the module.
    """

    def __init__(self, function: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> None:
        if callable(function):
            function = f"{function.__module__}:{function.__name__}"
        module, self.function = function.split(":")
        self.modules: tuple[str, ...] = (module,)
        self.args, self.kwargs = args, kwargs
        self.environment: str | None = None
        self.variables: dict[str, str] = {}

    def inside(self, environment: str | None, **variables: str) -> Self:
        """Return this call in a peer's environment, or with more environment variables."""
        call = copy(self)
        call.environment, call.variables = environment, {**self.variables, **variables}
        return call

    def importing(self, module: str) -> Self:
        """Return this call with one more module loaded before it starts."""
        call = copy(self)
        call.modules = (*self.modules, module)
        return call

    def imports_only(self) -> Self:
        call = copy(self)
        call.function = ""
        return call


class Runner:
    """A process that has only imported a call's modules, and forks a fresh child for each call."""

    def __init__(self, python: str, modules: Sequence[str]) -> None:
        self._process = subprocess.Popen(
            [python, "-P", "-c", _SERVE, PROJECT, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=PROJECT,
        )

    def run(self, call: Call, scratch: Path) -> Any:
        request = {
            "function": call.function,
            "args": call.args,
            "kwargs": call.kwargs,
            "variables": {**os.environ, **call.variables},
            "scratch": scratch,
        }
        print(json.dumps(request, default=os.fspath), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"The process for {call.modules[0]} has ended.")
        reply = json.loads(line)
        if "failure" in reply:
            raise CallFailed(reply["failure"])
        return reply["result"]

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.wait()


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int
    """The most resident memory that the command and its children held together."""


def run_command(command: Sequence[str | Path], **options: Any) -> Usage:
    """Run a program to its end, and raise if it fails. `options` go to `Popen`."""
    with tempfile.TemporaryFile("w+", errors="replace") as log, ThreadPoolExecutor(1) as pool:
        began, ended = time.perf_counter(), threading.Event()
        with subprocess.Popen(command, stdout=log, stderr=log, **options) as process:
            peak = pool.submit(_peak_bytes, process.pid, ended)
            try:
                status = process.wait()
            finally:
                ended.set()
        seconds = time.perf_counter() - began
        if status:
            log.seek(0)
            raise CallFailed(f"{log.read()[-2000:]}\n{Path(command[0]).name} exited with {status}")
    return Usage(seconds, peak.result())


def _peak_bytes(pid: int, ended: threading.Event) -> int:
    peak = 0
    while not ended.wait(0.05):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            tree = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in tree))
    return peak
