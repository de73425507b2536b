"""Which worker of a DataLoader this process is. It imports no torch."""

import sys
from typing import NamedTuple


class Worker(NamedTuple):
    number: int
    workers: int
    team_seed: int
    """The same for all the workers that one loader started together."""

    def share(self, batches: range) -> range:
        return batches[self.number :: self.workers]


def this_worker() -> Worker | None:
    data = sys.modules.get("torch.utils.data")
    info = data and data.get_worker_info()
    return Worker(info.id, info.num_workers, info.seed - info.id) if info else None
