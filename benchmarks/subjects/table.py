"""A table of 68 columns in shuffled batches of 4,096.

1.6 million rows of 40 float32 and 28 int columns, in one process. A batch is two matrices, which
shardkit packs with `--stack`, or a tensor for each column, or for three of them, which shardkit
chooses with `fields=`. Every value is added up. Parquet with zstd is read by pyarrow in shuffled
row groups of 131,072 rows, and pandas reads a whole CSV with the types given. Only shardkit also
gives each row's key.
"""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contenders import FIRST_RELEASE, SHARDKIT, Contender
from benchmarks.frame import AtLeast, Bench, Call

READERS = "benchmarks.contenders.tables"
GROUP_ROWS = 2**17
ALL_COLUMNS = "shardkit, all columns"


def run(bench: Bench) -> None:
    rows, files = table_files(bench)

    def call(form: str, reader: str, *args: object) -> Call:
        return Call(f"{READERS}:epochs", files / "sums.npy", rows, form, reader, *args)

    def peers(form: str) -> dict[str, Call]:
        return {"Parquet": call(form, "from_parquet", files / "table.parquet").inside("tables")}

    separate = call("separate", "from_shards", packed(bench, SHARDKIT))
    if bench.matches(work := "68 tensors"):
        old = call("separate", "from_shards", packed(bench, FIRST_RELEASE)).inside("release")
        csv = call("separate", "from_csv", files / "table.csv").inside("tables").importing("pandas")
        calls = {"shardkit": separate, FIRST_RELEASE.name: old, **peers("separate"), "pandas": csv}
        bench.compare_epochs(work, "rows/s", calls, AtLeast(1.2, "Parquet"), runs=2)
    if bench.matches(work := "Two matrices"):
        ours = call("stacked", "from_shards", packed(bench, SHARDKIT, ["f=f*", "i=i*"]))
        calls = {"shardkit": ours, **peers("stacked")}
        bench.compare_epochs(work, "rows/s", calls, AtLeast(1.2, "Parquet"), runs=2)
    if bench.matches(work := "Three columns"):
        ours = call("three", "from_shards", packed(bench, SHARDKIT), True)
        calls = {"shardkit": ours, ALL_COLUMNS: separate, **peers("three")}
        bench.compare_epochs(work, "rows/s", calls, AtLeast(5, ALL_COLUMNS), runs=2)


def table_files(bench: Bench) -> tuple[int, Path]:
    """Return the number of rows, and the folder that holds them as CSV and as Parquet."""
    rows = bench.scaled(1_600_000)
    return rows, bench.cached(f"table-{rows}", partial(write_table, rows))


def packed(bench: Bench, version: Contender, stack: list[str] | None = None) -> Path:
    rows, files = table_files(bench)

    def pack(folder: Path) -> None:
        call = Call(f"{READERS}:pack", files / "table.parquet", folder, stack)
        bench.call(call.inside(version.environment))

    return bench.cached(f"table-{rows}-{version.writer()}" + "-stacked" * bool(stack), pack)


def write_table(rows: int, folder: Path) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    rng = np.random.default_rng(0)
    columns = {f"f{n}": rng.standard_normal(rows, np.float32) for n in range(40)}
    columns |= {f"i{n}": rng.integers(0, 10 ** (1 + n % 6), rows, np.int32) for n in range(28)}
    folder.mkdir()
    table = pyarrow.table(columns)
    pyarrow.csv.write_csv(table, folder / "table.csv")
    pyarrow.parquet.write_table(table, folder / "table.parquet", GROUP_ROWS, compression="zstd")
    np.save(folder / "sums.npy", [column.sum(dtype=np.float64) for column in columns.values()])
