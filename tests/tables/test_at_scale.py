"""Tables in a bucket, on a cluster, larger than the shuffle's buffer, and changing underfoot."""

import numpy as np
import pytest

import shardkit
from shardkit.packing.pack import run_pack
from shardkit.progress import Progress
from shardkit.sources.options import PackOptions
from shardkit.sources.table.shuffle_rows import SIZE, RowArrays, blocks
from shardkit.units import KiB, MiB
from tests.support.packing import by_key


def inputs(tables):
    text = "n;city\n" + "".join(f"{n},5;Köln {n % 7}\n" for n in range(3000))
    tables.write(text.encode("utf-16"), "in/a.csv")
    tables.write(text, "in/b.csv")
    tables.write({"city": ["Oslo", None], "n": [1, None]}, "in/c.parquet")
    return tables.folder / "in"


def test_a_cluster_packs_the_same_rows_under_the_same_keys(tables, scheduler):
    folder, found = inputs(tables), []
    for address in (None, scheduler):
        tables.pack(folder, categorical="city", shuffle=True, shard_size="16kB", scheduler=address)
        found.append(by_key(tables.dest))
    assert found[0] == found[1]
    assert found[0]["6000"] == {"n": 1.0, "city": 7}


def test_tables_can_lie_in_a_bucket(tables, bucket):
    folder = inputs(tables)
    shardkit.upload(folder, f"{bucket}/in")
    shardkit.pack(f"{bucket}/in", f"{bucket}/out", no_shuffle=True)
    assert list(shardkit.Stream(f"{bucket}/out", shuffle=False)) == list(tables.pack(folder))


@pytest.mark.parametrize("seed", [None, "0"])
def test_rows_beyond_the_buffer_leave_once_each_in_full_blocks(seed):
    numbers = np.arange(20_000).reshape(100, -1)
    pieces = (RowArrays({"n": each, SIZE: np.full(len(each), 32 * KiB)}) for each in numbers)
    found = [rows.arrays["n"] for rows in blocks(pieces, MiB, seed)]
    assert {len(each) for each in found} == {32}
    order = np.concatenate(found).tolist()
    assert sorted(order) == list(range(20_000))
    assert (order == sorted(order)) == (seed is None)


@pytest.mark.parametrize(
    ("before", "after"),
    [("n\n1\n2\n", "n\n1\n3\n"), ({"n": [1, 2]}, {"n": [1, 258]}), ({"n": [1]}, {"n": [1, 1]})],
)
def test_a_file_that_changes_between_the_passes_is_refused(tables, before, after):
    path = tables.write(before)

    class Meddler(Progress):
        def start(self, task, total, unit="bytes"):
            if task == "Packing":
                tables.write(after, path.name)

    with pytest.raises(shardkit.InputError, match="changed while it was being packed"):
        run_pack(path, tables.folder / "out", PackOptions(), Meddler())
