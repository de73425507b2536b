"""How our worker processes start, and what each does first."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from multiprocessing.context import BaseContext


def worker_context() -> BaseContext:
    """Fork on Linux, so that lambdas, notebooks and scripts with no main guard work.

    A program's own start method holds, unless it is Python's default: any library that makes a
    lock selects that one too.
    """
    chosen = multiprocessing.get_start_method(allow_none=True)
    if sys.platform == "linux" and chosen in (None, multiprocessing.get_all_start_methods()[0]):
        chosen = "fork"
    return multiprocessing.get_context(chosen)


def become_worker(dismissed: Callable[[], object] = lambda: False) -> None:
    """End with the parent, even if that is killed, and leave the other cores to other workers."""
    threading.Thread(target=_end_with_parent, args=[dismissed], daemon=True).start()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Its thread pool also hangs after a fork.


def _end_with_parent(dismissed: Callable[[], object]) -> None:
    if parent := multiprocessing.parent_process():
        # `is_alive` goes by a pipe, which any other child of the parent can keep open.
        first_parent_id = os.getppid()
        while parent.is_alive() and os.getppid() == first_parent_id:
            if dismissed():
                os._exit(0)
            parent.join(0.2)
        os._exit(1)
