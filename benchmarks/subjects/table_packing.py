"""Packing a table of 40 float32 and 28 integer columns: time, memory and size.

The floats are normally distributed, either with all their digits or rounded to three decimals,
which is where Parquet's dictionaries do best. The integers are uniform below 10, 100 and so on up
to 100,000. Parquet is written by pyarrow with zstd and its other defaults. Time and memory are
those of the whole command, which reads the CSV twice and shuffles it.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.frame import AtMost, Bench, Call, run_command

PUBLISHED = False
ROWS_A_MB = 1_850
FLOAT32 = ["--dtype", "f*=float32"]
STACKED = ["--stack", "x=f*", "--stack", "c=c*"]


def run(bench: Bench) -> None:
    _sizes(bench)
    if bench.matches("Pack CSV"):
        _scaling(bench)


def _scaling(bench: Bench) -> None:
    seconds_a_gb = {}
    for megabytes in map(bench.scaled, (200, 2000)):
        path = _table(bench, megabytes, None, "csv")
        found = bench.measure({"shardkit": Call(pack, path, FLOAT32)}, runs=1).get("shardkit", [])
        seconds_a_gb[megabytes] = [run["seconds"] * 1e9 / path.stat().st_size for run in found]
        work = f"Pack CSV, {megabytes:,} MB"
        bench.report(work, "MB/s", {"shardkit": [1000 / each for each in seconds_a_gb[megabytes]]})
        peaks = [run["peak_bytes"] / 1e6 for run in found]
        bench.report(f"{work}, peak memory", "MB", {"shardkit": peaks}, AtMost(1000))
    ratios = [large / small for small, large in zip(*seconds_a_gb.values(), strict=False)]
    work = "Pack CSV, time a byte of the larger file over that of the smaller"
    bench.report(work, "", {"shardkit": ratios}, AtMost(1.25))


def _sizes(bench: Bench) -> None:
    for decimals, digits in ((None, "all digits"), (3, "three decimals")):
        work = f"Size of a table, floats with {digits}"
        if not bench.matches(work):
            continue
        table = partial(_table, bench, bench.scaled(200), decimals)
        parquet = table("parquet")
        calls = {
            "shardkit": Call(pack, table("csv"), FLOAT32),
            "shardkit, from Parquet": Call(pack, parquet, []),
            "shardkit, stacked": Call(pack, parquet, STACKED),
        }
        measured = bench.measure(calls, runs=1)
        sizes = {name: [runs[0]["bytes"] / 1e6] for name, runs in measured.items()}
        sizes["Parquet"] = [parquet.stat().st_size / 1e6]
        bench.report(work, "MB", sizes, AtMost(1.1, "Parquet"))


def pack(path: str, flags: list[str]) -> dict[str, float]:
    dest = Path(tempfile.mkdtemp()) / "packed"
    usage = run_command([sys.executable, "-m", "shardkit", "pack", path, dest, *flags])
    size = sum(file.stat().st_size for file in dest.iterdir())
    shutil.rmtree(dest)
    return {**usage._asdict(), "bytes": size}


def _table(bench: Bench, megabytes: int, decimals: int | None, suffix: str) -> Path:
    """Return the table that has about this size as CSV with all digits."""
    rows = megabytes * ROWS_A_MB
    return bench.cached(f"table-{rows}-{decimals}.{suffix}", partial(_write, rows, decimals))


def _write(rows: int, decimals: int | None, path: Path) -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    pieces = map(pa.table, _pieces(rows, decimals))
    if path.suffix == ".parquet":
        parquet.write_table(pa.concat_tables(pieces), path, compression="zstd")
        return
    with path.open("wb") as file:
        for number, piece in enumerate(pieces):
            csv.write_csv(piece, file, csv.WriteOptions(include_header=not number))


def _pieces(rows: int, decimals: int | None) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    for start in range(0, rows, 100_000):
        count = min(100_000, rows - start)
        floats = random.standard_normal((40, count))
        floats = (floats if decimals is None else floats.round(decimals)).astype(np.float32)
        integers = {f"c{n}": random.integers(0, 10 ** (1 + n % 5), count) for n in range(28)}
        yield {f"f{n}": values for n, values in enumerate(floats)} | integers
