"""Let rival writers loose on one dataset, round after round, and check what it then holds.

    python -m tools.rivals [--rounds 300] [--seed 0] [--sabotage]

In a round, two or three processes with separate cache folders pack, append, overwrite, upload,
join, remove or purge while a reader streams. They are killed, stalled, or have a request held back
past their lease, and each killed one is run again. The dataset must then verify, and hold what some
serial order gives of all the writers that ended well and any that were killed. Every third round is
on a folder.

The seed fixes the writers and their mishaps; how they interleave depends on their timing.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.local_s3 import local_s3
from tools.rivals.round import FORK_SERVER, Round, Verdict
from tools.rivals.writers import hurry


def main() -> int:
    parser = argparse.ArgumentParser(description="Let rival writers loose on one dataset.")
    parser.add_argument("--rounds", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="the first round's")
    parser.add_argument("--at-once", type=int, default=6, help="rounds; default: %(default)s")
    parser.add_argument(
        "--sabotage", action="store_true", help="take out locks and conditions, to see it fail"
    )
    given = parser.parse_args()
    hurry()
    verdicts = []
    with local_s3("minio") as s3, tempfile.TemporaryDirectory(prefix="rivals-") as work:
        environment = s3.child_environment() | {"XDG_CACHE_HOME": work}
        os.environ.clear()
        os.environ.update(environment)
        FORK_SERVER.set_forkserver_preload(["__main__", "tools.rivals.warm"])
        bucket = s3.make_bucket("rivals")

        def run(seed: int) -> Verdict:
            with tempfile.TemporaryDirectory(dir=work) as folder:
                return Round(s3, bucket, seed, Path(folder), given.sabotage).run()

        with ThreadPoolExecutor(given.at_once) as pool:
            for verdict in pool.map(run, range(given.seed, given.seed + given.rounds)):
                print(verdict, flush=True)
                verdicts.append(verdict)
    failed = sum(bool(verdict.problems) for verdict in verdicts)
    totals = [
        f"{sum(getattr(verdict, name) for verdict in verdicts):,} {name.replace('_', ' ')}"
        for name in ("kills", "held_requests", "refusals", "passes", "reader_errors")
    ]
    print(f"{len(verdicts)} rounds, {failed} failed; {', '.join(totals)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
