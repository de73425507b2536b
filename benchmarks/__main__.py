"""Measure the named subjects, or all of them, and print one table."""

import argparse
import compileall
import os
import sys
import time
import traceback
from importlib import import_module

from benchmarks import subjects
from benchmarks.frame import Bench, peers, results, tables
from benchmarks.frame.bench import Settings, home


def main() -> int:
    modules = {name: import_module(f"{subjects.__name__}.{name}") for name in subjects.names()}
    names, settings = _parse({name: module.__doc__ for name, module in modules.items()})
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]  # The user's own account plays no part.
    os.environ.update(peers.NO_CALLS_HOME)
    compileall.compile_dir(peers.PROJECT / "shardkit", quiet=1)  # As pip has done for the peers.
    reports, crashed = [], []
    with Bench(settings) as bench:
        for name in names:
            print(f"== {name}", file=sys.stderr)
            bench.next_subject()
            began = time.monotonic()
            try:
                modules[name].run(bench)
            except Exception:  # The other subjects are still worth their time.
                traceback.print_exc()
                crashed.append(name)
            took = time.monotonic() - began
            reports.append(
                results.Report(name, results.machine(), bench.versions, took, bench.rows)
            )
            if name not in crashed:
                results.save(reports[-1], settings.results_folder)
    print(tables.markdown(reports))
    print(f"\nSaved in {settings.results_folder}.", file=sys.stderr)
    if crashed:
        print(f"error: these subjects did not finish: {', '.join(crashed)}", file=sys.stderr)
    # A peer that fails is a result, and its row says so.
    failed = {
        results.family(name) for each in reports for row in each.rows for name in row.failures
    }
    return int(bool(crashed) or results.OURS in failed)


def _parse(docs: dict[str, str]) -> tuple[list[str], Settings]:
    listed = "\n".join(f"  {name:<14} {doc.splitlines()[0]}" for name, doc in docs.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"subjects:\n{listed}\n\nData, peers and results are kept in {home()}.\n"
        "SHARDKIT_BENCH names another folder.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="SUBJECT")
    parser.add_argument("--quick", action="store_true", help="a trial on a twentieth of the data")
    parser.add_argument("--only", metavar="A,B", help="these contenders, such as shardkit")
    parser.add_argument(
        "--match", metavar="TEXT", default="", help="the rows with this in the name"
    )
    parser.add_argument("--repeats", type=int, metavar="N", help="exactly N runs of each contender")
    given = parser.parse_args()
    if unknown := set(given.names) - set(docs):
        parser.error(f"no subject is called {', '.join(sorted(unknown))}")
    if given.repeats is not None and given.repeats < 1:
        parser.error("--repeats must be 1 or more")
    only = frozenset(given.only.lower().split(",") if given.only else ())
    return given.names or list(docs), Settings(given.quick, only, given.match, given.repeats)


if __name__ == "__main__":
    sys.exit(main())
