"""What cannot become rows, and what rows cannot do."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardkit
from tests.sequences.test_rows import write
from tests.support.documents import write_documents

FINE = {"tokens.npy": np.arange(3), "mask.npy": np.ones(3)}


@pytest.mark.parametrize(
    ("length", "options", "message"),
    [
        (0, {}, "length is 0"),
        (8.0, {}, "length is 8.0"),
        (10**12, {}, "the limit is 16,777,216"),
        (8, {"method": "first_fit"}, "expected 'concat' or 'best_fit'"),
        (8, {"pad_id": None}, "pad_id is None"),
        (8, {"pad_id": 2**63}, "int64 cannot hold"),
        (8, {"field": ["tokens.npy"]}, "names of fields"),
        (8, {"aligned": ["tokens.npy"]}, "'tokens.npy' twice"),
        (8, {"aligned": ["position_ids"]}, "'position_ids' twice"),
        (8, {"field": "tokens"}, "named 'tokens'. It has 'mask.npy', 'tokens.npy'"),
        (8, {"aligned": ["txt"]}, "no `.npy` field named 'txt'"),
        (8, {"field": "mask.npy"}, "holds float64, expected integers"),
    ],
)
def test_bad_arguments(tmp_path, length, options, message):
    with pytest.raises(shardkit.InputError, match=message):
        write(tmp_path, [FINE]).sequences(length, **options)


@pytest.mark.parametrize("method", ["concat", "best_fit"])
@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"txt": "no tokens"}, "has no 'tokens.npy'"),
        ({"tokens.npy": np.arange(3)}, "has no 'mask.npy'"),
        ({**FINE, "tokens.npy": np.ones((1, 3), int)}, "other than a 1-D array"),
        ({**FINE, "tokens.npy": np.array(["a", "b", "c"])}, "other than a 1-D array"),
        ({**FINE, "tokens.npy": b"\x93NUMPY cut short"}, "other than a 1-D array"),
        ({**FINE, "mask.npy": np.ones(4)}, "3 values in 'tokens.npy' and 4 in 'mask.npy'"),
    ],
)
def test_an_odd_sample_is_named_and_can_be_left_out(tmp_path, method, odd, message):
    ds = write(tmp_path, [FINE, odd, FINE])
    with pytest.raises(shardkit.InputError, match=f"Sample 'doc1' .*{message}"):
        ds.sequences(6, method=method, aligned=["mask.npy"])
    [row] = ds[::2].sequences(6, method=method, aligned=["mask.npy"])
    assert row["tokens.npy"].tolist() == [0, 1, 2] * 2


def test_misaligned_fields_whose_totals_agree(tmp_path):
    ds = write(tmp_path, ({**FINE, "mask.npy": np.ones(size)} for size in (2, 4)))
    with pytest.raises(shardkit.InputError, match="Sample 'doc0'"):
        ds.sequences(6, aligned=["mask.npy"])[0]


def test_a_token_beyond_int64(tmp_path):
    with pytest.raises(shardkit.InputError, match="int64 cannot hold"):
        write(tmp_path, [{"tokens.npy": np.array([2**63], np.uint64)}]).sequences(2)[0]


@pytest.mark.parametrize("odd", [{"ids": [[1, None]]}, {"mask": [[True, None]]}])
def test_a_null_in_a_list(tmp_path, odd):
    table = pa.table({"ids": [[1, 2]], "mask": [[True, False]], **odd})
    pq.write_table(table, tmp_path / "in.parquet")
    shardkit.pack(tmp_path / "in.parquet", tmp_path / "table", workers=1)
    rows = shardkit.Dataset(tmp_path / "table").sequences(2, field="ids", aligned=["mask"])
    with pytest.raises(shardkit.InputError, match=f"column '{next(iter(odd))}' holds a null"):
        rows[0]


def test_shards_of_the_first_release_get_lengths_from_a_pack(tmp_path):
    old = Path(__file__).parents[1] / "frozen" / "version-1-tokens"
    with pytest.raises(shardkit.InputError, match=r"`shardkit pack \S+version-1-tokens NEW`"):
        shardkit.Dataset(old).sequences(4)
    shardkit.pack(old, tmp_path / "new", shuffle=False, workers=1)
    rows = shardkit.Dataset(tmp_path / "new").sequences(4)
    assert [row["tokens.npy"].tolist() for row in rows] == [[1, 2, 3, 4], [5, 6, 0, 0]]


def test_rows_have_no_folds_tags_or_rows(tmp_path):
    rows = write_documents(tmp_path, [50, 60]).sequences(8)
    with pytest.raises(shardkit.InputError, match="Make the folds of the documents"):
        rows[:10].folds(2)
    with pytest.raises(shardkit.InputError, match="Ask the dataset that it was made from"):
        rows.tag("cls")
    with pytest.raises(shardkit.InputError, match="packs stored samples"):
        rows.sequences(4)


def as_fields(row):
    return {"__key__": row["__key__"], "npy": row["tokens.npy"]}


def test_pack_and_precompute_take_rows_only_with_a_function(tmp_path):
    # Two rows of two documents, where the dataset has four rows in all.
    rows = write_documents(tmp_path / "documents", [10, 20]).sequences(8)[1:3]
    with pytest.raises(shardkit.InputError, match="only with an `fn`"):
        shardkit.pack(rows, tmp_path / "refused")
    assert not (tmp_path / "refused" / "manifest.json").exists()
    shardkit.pack(rows, tmp_path / "packed", fn=as_fields, workers=1)
    expected = {row["__key__"]: row["tokens.npy"].tolist() for row in rows}
    for copy in (tmp_path / "packed", shardkit.precompute(rows, as_fields, tmp_path / "cache")):
        stored = shardkit.Stream(copy).decode()
        assert {sample["__key__"]: sample["npy"].tolist() for sample in stored} == expected
