"""The other end of `Runner`: one JSON request a line in, one reply a line out."""

import atexit
import gc
import importlib
import json
import os
import select
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

_MOST_SECONDS = 600


def serve(names: list[str]) -> None:
    with suppress(KeyboardInterrupt):
        _serve(names)


def _serve(names: list[str]) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Libraries print.
    try:
        module, *_ = map(importlib.import_module, names)
        failure = ""
    except Exception:
        module, failure = None, traceback.format_exc()
    gc.freeze()  # Or each child would copy the imports, page by page, as it collects garbage.
    for line in sys.stdin:
        request = json.loads(line)
        if not request["function"]:
            reply = {"result": None}
        else:
            reply = _in_a_child(module, request) if module else {"failure": failure}
        print(json.dumps(reply), file=replies, flush=True)


def _in_a_child(module: ModuleType, request: dict[str, Any]) -> dict[str, Any]:
    scratch = Path(request["scratch"])
    done, tell = os.pipe()
    if not (child := os.fork()):
        _run(module, request, scratch, tell)
    os.close(tell)
    try:
        for _ in range(_MOST_SECONDS):
            if select.select([done], [], [], 1)[0] or os.waitpid(child, os.WNOHANG)[0]:
                break
    finally:
        # Its workers and download threads must not run on into the next measurement.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        os.close(done)
    if (scratch / "result").exists():
        return {"result": json.loads((scratch / "result").read_text())}
    printed = (scratch / "log").read_text(errors="replace")[-3000:].strip()
    return {"failure": printed or "It was killed, or ran out of time."}


def _run(module: ModuleType, request: dict[str, Any], scratch: Path, tell: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        log = os.open(scratch / "log", os.O_WRONLY | os.O_CREAT)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ.clear()
        os.environ.update(request["variables"], TMPDIR=str(scratch), XDG_CACHE_HOME=str(scratch))
        tempfile.tempdir = str(scratch)
        result = getattr(module, request["function"])(*request["args"], **request["kwargs"])
        (scratch / "result").write_text(json.dumps(result))
    except BaseException:
        traceback.print_exc()
    finally:
        signal.alarm(5)
        atexit._run_exitfuncs()  # MosaicML Streaming frees its shared memory there.
        os.write(tell, b".")
        os._exit(0)
