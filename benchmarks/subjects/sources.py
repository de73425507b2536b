"""`shardkit pack` on JSONL and on a hyperspectral scene, at 200 MB and at 2 GB.

Records hold 1 kB of text. webdataset's `TarWriter` gets each line parsed, or else as unchecked
bytes, and neither shuffles nor compresses. The scene is ENVI, band after band, with 200 bands of
12-bit noise, cut with `--patch 32`. MB/s are of input, for the whole command; memory is its peak.
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.frame import AtLeast, AtMost, Bench, Call, pick, run_command
from benchmarks.samples import Samples, text

PUBLISHED = False
TENTH = "shardkit, a tenth of the data"
RECORDS = 1_900_000
LINES, COLUMNS, BANDS, PATCH = 3200, 1568, 200, 32


def run(bench: Bench) -> None:
    if bench.matches(work := "Packing JSONL, 1 kB records"):
        path, count = records(bench, RECORDS // 10)
        few, few_count = records(bench, RECORDS // 100)
        calls = {
            "shardkit": Call(pack_records, path, count),
            "webdataset": Call(write_with_webdataset, few, few_count, True),
            "webdataset, unchecked": Call(write_with_webdataset, few, few_count, False),
        }
        bench.compare(work, "samples/s", calls, AtLeast(12, "webdataset"))
    if bench.matches(work := "Packing 2 GB of JSONL"):
        grow(bench, work, records(bench, RECORDS), records(bench, RECORDS // 10))
    if bench.matches(work := "Packing 2 GB of ENVI"):
        grow(bench, work, scene(bench, LINES), scene(bench, LINES // 10), f"--patch={PATCH}")


def grow(bench: Bench, work: str, whole: tuple, tenth: tuple, *options: str) -> None:
    calls = {"shardkit": Call(pack, *whole, options), TENTH: Call(pack, *tenth, options)}
    found = bench.measure(calls, runs=3)
    bench.report(work, "MB/s", pick(found, "rate"), AtLeast(0.9, TENTH))
    bench.report(f"{work}: memory", "MB", pick(found, "memory"), AtMost(1000))


def records(bench: Bench, count: int) -> tuple[Path, int]:
    samples = text(bench, count)
    return bench.cached(f"{samples.name}.jsonl", partial(write_records, samples)), samples.count


def write_records(samples: Samples, path: Path) -> None:
    with path.open("w") as file:
        for number, (payload, label) in enumerate(samples.load()):
            print(json.dumps({"id": number, "label": label, "text": payload.decode()}), file=file)


def scene(bench: Bench, lines: int) -> tuple[Path, int]:
    lines = max(PATCH, bench.scaled(lines))
    folder = bench.cached(f"scene-{lines}", partial(write_scene, lines))
    return folder / "scene.bsq", lines // PATCH * (COLUMNS // PATCH)


def write_scene(lines: int, folder: Path) -> None:
    folder.mkdir()
    (folder / "scene.hdr").write_text(
        f"ENVI\nsamples = {COLUMNS}\nlines = {lines}\nbands = {BANDS}\n"
        "data type = 12\ninterleave = bsq\nbyte order = 0\n"
    )
    random = np.random.default_rng(0)
    with (folder / "scene.bsq").open("wb") as file:
        for _ in range(BANDS):
            file.write(random.integers(0, 4096, (lines, COLUMNS), np.uint16).astype("<u2"))


def pack_records(source: str, count: int) -> float:
    from shardkit import pack

    began = time.perf_counter()
    check(pack(source, tempfile.mkdtemp()).samples, count)
    return count / (time.perf_counter() - began)


def write_with_webdataset(source: str, count: int, parse: bool) -> float:
    from webdataset import TarWriter

    began = time.perf_counter()
    with open(source, "rb") as lines, TarWriter(f"{tempfile.mkdtemp()}/a.tar") as writer:
        for number, line in enumerate(lines):
            writer.write({"__key__": str(number), "json": json.loads(line) if parse else line})
    return count / (time.perf_counter() - began)


def pack(source: str, count: int, options: list[str]) -> dict[str, float]:
    dest = Path(tempfile.mkdtemp()) / "packed"
    usage = run_command([sys.executable, "-m", "shardkit", "pack", source, dest, *options])
    check(json.loads((dest / "manifest.json").read_text())["samples"], count)
    rate = Path(source).stat().st_size / 1e6 / usage.seconds
    return {"rate": rate, "memory": usage.peak_bytes / 1e6}


def check(packed: int, count: int) -> None:
    if packed != count:
        raise ValueError(f"packed {packed:,} of {count:,} samples")
