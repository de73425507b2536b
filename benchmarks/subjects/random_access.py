"""Random `ds[i]` from a local disk.

Single samples at random positions, hashed, after 0.6 s of others that are not counted. The datasets
are 440 MB of large samples, 256 MB of text and the table of 68 columns. shardkit's text and rows
lie in compressed blocks of 1 MiB, of which a lookup needs one unless it was read lately.
"""

from benchmarks.contenders import DATASETS, FIRST_RELEASE, LITDATA, PLAIN_SHARDKIT, SHARDKIT, wanted
from benchmarks.frame import RELEASE, AtLeast, Bench, Call, pick
from benchmarks.samples import large, text
from benchmarks.subjects.table import READERS, packed

CONTENDERS = [SHARDKIT, PLAIN_SHARDKIT, FIRST_RELEASE, LITDATA, DATASETS]
SIZES = {
    "110 kB samples": (large, 4_000, AtLeast(5, "LitData")),
    "1 kB text": (text, 256_000, AtLeast(4, RELEASE)),
}


def run(bench: Bench) -> None:
    for size, (make, count, target) in SIZES.items():
        if bench.matches(work := f"Random `ds[i]`, {size}"):
            samples = make(bench, count)
            calls = {
                one.name: one.call("by_position", one.dataset(bench, samples))
                for one in wanted(bench, CONTENDERS)
            }
            report(bench, work, calls, target)
    if bench.matches(work := "Random `ds[i]`, a table's row"):
        calls = {
            one.name: Call(f"{READERS}:row_by_position", packed(bench, one)).inside(one.environment)
            for one in wanted(bench, [SHARDKIT, FIRST_RELEASE])
        }
        report(bench, work, calls, AtLeast(4, RELEASE))


def report(bench: Bench, work: str, calls: dict[str, Call], target) -> None:
    rates = pick(bench.measure(calls, runs=2), "cpu")
    bench.report(f"{work}, processor time", "samples/s", rates, target)
