"""What every worker process of ours does first."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable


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
