"""Which tokens are in which row."""

import io
import json
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from tests.support.documents import (
    expected_documents,
    log_normal_lengths,
    pieces_of,
    tokens_of,
    whole_documents,
    write_documents,
)

METHODS = ["concat", "best_fit"]


def write(folder, documents, **options):
    with shardkit.Writer(folder, **options) as writer:
        for number, fields in enumerate(documents):
            writer.write({"__key__": f"doc{number}", **fields})
    return shardkit.Dataset(folder)


def all_pieces(rows, **names):
    return [piece for row in rows for piece in pieces_of(row, **names)]


def as_lists(row):
    return {name: np.asarray(value).tolist() for name, value in row.items()}


def test_a_row(tmp_path):
    documents = [[1, 2, 3, 4, 5], [], [6, 7]]
    fields = (
        {"tokens.npy": np.array(d), "w.npy": np.float32(d) / 2, "txt": "x"} for d in documents
    )
    rows = write(tmp_path, fields).sequences(4, pad_id=-100, aligned=["w.npy"])
    assert len(rows) == 2
    assert rows[1]["w.npy"].dtype == np.float32
    assert as_lists(rows[1]) == as_lists(rows[-1]) == as_lists(rows["1"])
    assert as_lists(rows[1]) == {
        "__key__": "1",
        "tokens.npy": [5, 6, 7, -100],
        "position_ids": [0, 0, 1, 0],
        "segment_ids": [1, 2, 2, 0],
        "w.npy": [2.5, 3, 3.5, 0],
    }


def plain_best_fit(lengths, length):
    """Return the sorted fills of the rows, which no choice between equally full ones changes."""
    fills = [length] * sum(each // length for each in lengths)
    for size in sorted(filter(None, (each % length for each in lengths)), reverse=True):
        fullest = max((fill for fill in fills if fill + size <= length), default=0)
        if fullest:
            fills.remove(fullest)
        fills.append(fullest + size)
    return sorted(fills)


@settings(max_examples=40)
@given(st.lists(st.integers(0, 70), min_size=1, max_size=60), st.integers(1, 40), st.data())
def test_rows_agree_with_a_plain_model(tmp_path_factory, lengths, length, data):
    ds = write_documents(tmp_path_factory.mktemp("model"), lengths, block_size="8kB")
    chosen = data.draw(st.none() | st.lists(st.integers(0, len(lengths) - 1), max_size=40))
    numbers = range(len(lengths)) if chosen is None else sorted(chosen)
    view = ds if chosen is None else ds.subset(chosen)

    rows = list(view.sequences(length, aligned=["mask.npy"]))
    joined = [token for n in numbers for token in tokens_of(n, lengths[n]).tolist()]
    assert [t for row in rows for t in row["tokens.npy"]] == joined + [0] * (-len(joined) % length)
    assert whole_documents(all_pieces(rows)) == expected_documents(lengths, numbers)

    rows = list(view.sequences(length, method="best_fit", aligned=["mask.npy"]))
    pieces = all_pieces(rows)
    assert whole_documents(pieces) == expected_documents(lengths, numbers)
    assert all(size == min(length, lengths[n] - first) for n, first, size in pieces)
    fills = sorted(np.count_nonzero(row["segment_ids"]) for row in rows)
    assert fills == plain_best_fit([lengths[n] for n in numbers], length)


@pytest.mark.parametrize("length", [2048, 8192])
def test_best_fit_pads_under_one_percent(corpus, length):
    rows = corpus.dataset.sequences(length, method="best_fit")
    assert 0 <= 1 - sum(corpus.lengths) / (len(rows) * length) < 0.01


def test_a_cell_ends_with_its_shard_or_the_block_that_fills_it(tmp_path):
    # A block holds 15 documents of 2**16 + 1 tokens, so five blocks bring a cell to 2**22.
    documents = [{"tokens.npy": np.ones(2**16 + 1, np.uint8)}] * 160
    write(tmp_path, documents)
    ds = write(tmp_path, documents[:1], append=True)
    expected = sum(-(-count * (2**16 + 1) // 4096) for count in (75, 75, 10, 1))
    assert len(ds.sequences(4096)) == len(ds[:].sequences(4096)) == expected
    assert len(ds.sequences(2**18)) == -(-160 * (2**16 + 1) // 2**18) + 1


@pytest.mark.parametrize("method", METHODS)
def test_rows_are_the_same_however_they_are_asked_for(corpus, method):
    rows = corpus.dataset.sequences(2048, method=method, aligned=["mask.npy"])
    indices = [len(rows) - 1, 7, 2100, 7, 8, 9, 0]
    expected = [as_lists(rows[index]) for index in indices]
    assert [row["__key__"] for row in expected] == list(map(str, indices))
    assert list(map(as_lists, rows.__getitems__(indices))) == expected
    assert list(map(as_lists, pickle.loads(pickle.dumps(rows.subset(indices))))) == expected
    assert list(map(as_lists, rows.subset(["7", "0"]))) == [expected[1], expected[-1]]
    streamed = map(as_lists, shardkit.Stream(rows.subset(indices)).decode())
    assert sorted(map(json.dumps, streamed)) == sorted(map(json.dumps, expected))
    assert rows[5:8].sample_keys() == ["5", "6", "7"]


@pytest.mark.parametrize("method", METHODS)
def test_each_side_of_a_fold_has_its_own_documents(corpus, method):
    _, validation = corpus.dataset.folds(30)[0]
    numbers = [int(key[3:]) for key in validation.sample_keys()]
    rows = validation.sequences(512, method=method, aligned="mask.npy")
    assert whole_documents(all_pieces(rows)) == expected_documents(corpus.lengths, numbers)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("item", [pa.int32(), pa.int64()])
def test_a_tables_list_columns(tmp_path, method, item):
    lengths = [0, 15, 16, *log_normal_lengths(300, median=30)]
    tokens = [tokens_of(n, size).tolist() for n, size in enumerate(lengths)]
    table = {
        "text": ["words"] * len(lengths),
        "ids": pa.array([each or None for each in tokens], pa.large_list(item)),
        "mask": [[float(token % 7 + 1) for token in each] for each in tokens],
    }
    pq.write_table(pa.table(table), tmp_path / "in.parquet")
    shardkit.pack(tmp_path / "in.parquet", tmp_path / "table", block_size="32kB", workers=1)
    ds = shardkit.Dataset(tmp_path / "table")
    for view in (ds, ds[::3]):
        rows = view.sequences(64, field="ids", method=method, aligned=["mask"])
        pieces = all_pieces(shardkit.Stream(rows), field="ids", aligned="mask")
        numbers = map(int, view.sample_keys())
        assert whole_documents(pieces) == expected_documents(lengths, numbers)


def test_a_list_of_more_than_65535_tokens(tmp_path):
    pq.write_table(pa.table({"ids": [list(range(70_000)), [1]]}), tmp_path / "in.parquet")
    shardkit.pack(tmp_path / "in.parquet", tmp_path / "table", shuffle=False, workers=1)
    [row] = shardkit.Dataset(tmp_path / "table").sequences(70_001, field="ids")
    assert row["ids"].tolist() == [*range(70_000), 1]


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_arrays_of_any_integer_type_and_from_any_writer(tmp_path, compression):
    head = b'{"shape":(2,),"fortran_order":False,"descr":"<i2"}\n'
    by_hand = b"\x93NUMPY\x01\x00" + len(head).to_bytes(2, "little") + head + b"\x0b\0\x0c\0"
    arrays = [
        np.array([1, 255], np.uint8),
        np.array([3, 70_000], ">i4"),
        np.array([]),
        [5, -6],
        np.array([7, 2**62 + 1], np.uint64),
        npy(np.array([9, 10], np.uint16), (2, 0)),
        by_hand,
    ]
    ds = write(tmp_path, ({"npy": array} for array in arrays), compression=compression)
    [row] = ds.sequences(12, field="npy")
    assert row["npy"].tolist() == [1, 255, 3, 70_000, 5, -6, 7, 2**62 + 1, 9, 10, 11, 12]


def test_fields_and_keys_that_look_alike(tmp_path):
    with shardkit.Writer(tmp_path) as writer:
        for n in range(120):
            fields = {"old.tokens.npy": np.array([-1]), "tokens.npy": np.array([n, n])}
            key = "v1.0/" * (n % 40) + f"{n}.tokens"
            writer.write({"__key__": key, **dict(list(fields.items())[: 2 - n % 2])})
    rows = shardkit.Dataset(tmp_path)[::2].sequences(2)
    assert [row["tokens.npy"].tolist() for row in rows] == [[n, n] for n in range(0, 120, 2)]


@pytest.mark.parametrize("method", METHODS)
def test_documents_of_many_blocks_worth_and_shards_with_no_token(tmp_path, method):
    noise = np.random.default_rng(0).integers(0, 2**16, 700_000, np.uint16)
    write(tmp_path, [{"tokens.npy": noise[:0]}])
    assert len(shardkit.Dataset(tmp_path).sequences(8, method=method)) == 0
    write(tmp_path, [{"tokens.npy": noise}], append=True)
    ds = write(tmp_path, [{"tokens.npy": noise[:0]}], append=True)
    rows = shardkit.Stream(ds.sequences(1000, method=method), shuffle=False)
    assert (np.concatenate([row["tokens.npy"] for row in rows]) == noise).all()


def test_a_subclass_does_not_transform_rows(tmp_path):
    class Texts(shardkit.Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index)["txt"]

    write_documents(tmp_path, [3])
    assert Counter(pieces_of(Texts(tmp_path).sequences(4)[0])) == {(0, 0, 3): 1}
