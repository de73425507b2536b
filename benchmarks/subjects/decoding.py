"""JPEG photographs to random crops of 224.

Pieces of 500 x 375 from scikit-learn's two photographs, read from a local disk into batches of 64.
shardkit runs `decode_image`. The others run Pillow's open, crop, resize and flip, or torchvision's
`decode_jpeg` and v2 transforms. The limit is Pillow's open, crop and resize on bytes in memory.

Epochs are timed in one process. For both cores, shardkit has `threads=2` and the others have two
workers, and the clock starts at the first batch. Supply efficiency is the share of that time spent
in steps, which sleep long enough to ask for 70% of one of shardkit's rates.
"""

from dataclasses import replace
from statistics import median

from benchmarks.contenders import (
    DATASETS,
    FIRST_RELEASE,
    LITDATA,
    SHARDKIT,
    WEBDATASET,
    Contender,
    wanted,
)
from benchmarks.frame import BEST_PEER, AtLeast, Bench, Call, pick
from benchmarks.samples import Samples, photographs

IMAGES = "benchmarks.contenders.images"
BATCH_SIZE = 64
BARE_PILLOW = "limit, Pillow alone"
WITH_TORCHVISION = replace(LITDATA, name="LitData, torchvision", environment="torchvision")
WITH_WORKERS = [SHARDKIT, LITDATA, WITH_TORCHVISION, WEBDATASET]


def run(bench: Bench) -> None:
    rates = {}
    if bench.matches(work := "JPEG to crops of 224"):
        everyone = [SHARDKIT, FIRST_RELEASE, *WITH_WORKERS[1:], DATASETS]
        few = photographs(bench, 768)
        calls = {one.name: call(bench, one, "one_core", few) for one in wanted(bench, everyone)}
        calls[BARE_PILLOW] = Call(f"{IMAGES}:bare_pillow", few)
        targets = AtLeast(1.5, BEST_PEER), AtLeast(1.4, BARE_PILLOW)
        rates["one core"] = pick(bench.compare_epochs(work, "images/s", calls, *targets), "cpu")
    if not bench.matches(work := "JPEG to crops of 224 on both cores"):
        return
    many = photographs(bench, 2_560)

    def measure(contenders: list[Contender], step_seconds: float, runs: int) -> dict:
        chosen = wanted(bench, contenders)
        calls = {one.name: call(bench, one, "both_cores", many, step_seconds) for one in chosen}
        return bench.measure(calls, runs)

    rates["both cores"] = pick(measure(WITH_WORKERS, 0, runs=2), "rate")
    bench.report(f"{work}, wall time", "images/s", rates["both cores"], AtLeast(1.5, BEST_PEER))
    for cores, found in rates.items():
        if "shardkit" in found:
            step_seconds = BATCH_SIZE / (0.7 * median(found["shardkit"]))
            contenders = WITH_WORKERS if cores == "one core" else [SHARDKIT]
            shares = pick(measure(contenders, step_seconds, runs=1), "efficiency")
            bench.report(
                f"Supply efficiency at 70% of the rate of {cores}", "", shares, AtLeast(0.97)
            )


def call(bench: Bench, contender: Contender, task: str, samples: Samples, *args: float) -> Call:
    transform = {SHARDKIT.name: "decode_image", WITH_TORCHVISION.name: "torchvision"}.get(
        contender.name, "pillow"
    )
    made = contender.call(
        f"{IMAGES}:{task}", samples, contender.dataset(bench, samples), transform, *args
    )
    return made.importing("torchvision.transforms.v2") if transform == "torchvision" else made
