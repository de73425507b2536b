"""Rows in streams and loaders: each token once an epoch, whatever the layouts."""

import json
import shutil
from itertools import islice

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from tests.support.documents import (
    Corpus,
    expected_documents,
    log_normal_lengths,
    pieces_of,
    rows_of,
    whole_documents,
    write_documents,
)

METHODS = ["concat", "best_fit"]


def loader_of(rows, rank=0, ranks=1, size=8, threads=0, **options):
    stream = shardkit.Stream(rows, rank=rank, world_size=ranks, **options)
    return shardkit.Loader(stream, size, threads=threads, arrays="numpy")


def read_epoch(rows, legs, **options):
    """Return the rows of an epoch read in legs of (ranks, batch size, steps or None for all)."""
    state, found = None, []
    for ranks, size, steps in legs:
        counts = set()
        for rank in range(ranks):
            loader = loader_of(rows, rank, ranks, size, threads=rank % 2, **options)
            if state:
                loader.load_state_dict(state)
            batches = list(islice(loader, steps))
            assert steps or state or len(batches) == len(loader)
            counts.add(len(batches))
            found += (row for batch in batches for row in rows_of(batch))
        assert len(counts) == 1
        state = json.loads(json.dumps(loader.state_dict()))
    return found


@pytest.fixture(scope="module")
def many_shards(tmp_path_factory):
    lengths = log_normal_lengths(250, median=30)
    folder = tmp_path_factory.mktemp("shards")
    with pytest.warns(UserWarning, match="shard-size"):
        ds = write_documents(folder, lengths, shard_size="16kB", block_size="16kB")
    return Corpus(folder, ds, lengths)


@settings(max_examples=20)
@given(
    st.sampled_from(METHODS),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 5), st.integers(1, 3)), max_size=3),
    st.sampled_from([1, 20_000, 10**8]),
    st.booleans(),
    st.integers(1, 2),
)
def test_each_token_comes_once_across_resumes(many_shards, method, legs, window, shuffle, step):
    _, ds, lengths = many_shards
    rows = (ds if step == 1 else ds[::step]).sequences(48, method=method, aligned=["mask.npy"])
    options = {"shuffle": shuffle, "shuffle_bytes": window, "shuffle_shards": 4}
    found = read_epoch(rows, [*legs, (1, 7, None)], **options)
    assert len(found) == len(rows)
    pieces = [piece for row in found for piece in pieces_of(row)]
    assert whole_documents(pieces) == expected_documents(lengths, range(0, len(lengths), step))


def test_a_mix_of_rows_gives_each_token_once_across_resumes(many_shards):
    _, ds, lengths = many_shards
    sources = {
        method: ds[first::2].sequences(48, method=method, aligned=["mask.npy"])
        for first, method in enumerate(METHODS)
    }
    found = read_epoch(shardkit.Mix(sources), [(4, 2, 3), (3, 5, 2), (1, 7, None)])
    for first, method in enumerate(METHODS):
        pieces = [piece for row in found if row["__source__"] == method for piece in pieces_of(row)]
        assert whole_documents(pieces) == expected_documents(lengths, range(first, 250, 2))


@pytest.mark.parametrize("method", METHODS)
def test_lanes_that_cut_cells_lose_nothing(corpus, method):
    rows = corpus.dataset.sequences(2048, method=method, aligned=["mask.npy"])
    found = read_epoch(rows, [(4, 64, 5), (3, 128, None)], shuffle_bytes="24MB")
    pieces = [piece for row in found for piece in pieces_of(row)]
    assert whole_documents(pieces) == expected_documents(corpus.lengths)


@pytest.mark.parametrize(
    ("method", "ranks", "most"), [("concat", 1, 1.0), ("best_fit", 1, 1.0), ("concat", 4, 1.1)]
)
def test_a_block_is_fetched_about_once(corpus, method, ranks, most):
    rows, fetched = corpus.dataset.sequences(2048, method=method), 0
    for rank in range(ranks):
        loader = loader_of(rows, rank, ranks, size=64, shuffle_bytes="1MB")
        assert sum(1 for _ in loader) == len(loader)
        fetched += loader.stats()["fetched_bytes"]
    assert 0.9 < fetched / sum(s["bytes"] for s in corpus.dataset.manifest["shards"]) <= most


def test_epochs_have_the_same_rows_in_other_orders(many_shards):
    stream = shardkit.Stream(many_shards.dataset.sequences(48, method="best_fit"))
    first, second = ([(row["__key__"], pieces_of(row)) for row in stream] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_hand_over_tensors(many_shards, tmp_path, start):
    ds = shardkit.Dataset(many_shards.folder, cache_dir=tmp_path)
    stream = shardkit.Stream(ds.sequences(48, aligned=["mask.npy"]))
    workers = 2 if start == "fork" else 1
    batches = list(shardkit.Loader(stream, 16, num_workers=workers, multiprocessing_context=start))
    assert (batches[0]["segment_ids"].shape, batches[0]["mask.npy"].dtype) == (
        (16, 48),
        torch.uint8,
    )
    pieces = [piece for batch in batches for row in rows_of(batch) for piece in pieces_of(row)]
    assert whole_documents(pieces) == expected_documents(many_shards.lengths)


def test_stages_see_the_rows_of_a_batch_made_without_them(many_shards):
    def vandalise(row, rng):
        kept = {
            name: value[:] if name == "__key__" else value.copy() for name, value in row.items()
        }
        row["tokens.npy"][:] = rng.integers(9)
        return kept

    rows = many_shards.dataset.sequences(48)
    staged = shardkit.Stream(rows).decode().random_map(vandalise).select(bool)
    batches = zip(shardkit.Loader(staged, 8, arrays="numpy"), loader_of(rows), strict=True)
    assert all(
        list(map(pieces_of, rows_of(a))) == list(map(pieces_of, rows_of(b))) for a, b in batches
    )


def test_a_checkpoint_fits_only_the_same_rows(many_shards):
    ds = many_shards.dataset
    views = [
        ds,
        ds.sequences(48),
        ds.sequences(49),
        ds.sequences(48, method="best_fit"),
        ds.sequences(48, aligned=["mask.npy"]),
        ds[:9].sequences(48),
        ds.sequences(48)[:9],
    ]
    for saved in views:
        state = loader_of(saved).state_dict()
        for other in (view for view in views if view is not saved):
            with pytest.raises(shardkit.CheckpointError, match="another dataset or view"):
                loader_of(other).load_state_dict(state)


def test_a_checkpoint_between_epochs_survives_an_append(tmp_path):
    loader = loader_of(write_documents(tmp_path, [50, 60]).sequences(8))
    list(loader)
    longer = loader_of(write_documents(tmp_path, [70], first=2, append=True).sequences(8))
    longer.load_state_dict(loader.state_dict())
    pieces = [piece for batch in longer for row in rows_of(batch) for piece in pieces_of(row)]
    assert whole_documents(pieces) == expected_documents([50, 60, 70])


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("method", METHODS)
def test_planning_reads_no_block_and_damage_costs_whole_rows(many_shards, tmp_path, method):
    folder = shutil.copytree(many_shards.folder, tmp_path / "copy")
    sound = {
        row["__key__"]: pieces_of(row) for row in many_shards.dataset.sequences(48, method=method)
    }
    for shard in folder.glob("shard-*"):
        flip(shard, 100)
    rows = shardkit.Dataset(folder).sequences(48, method=method)
    assert len(rows) == len(sound)
    with pytest.raises(shardkit.CorruptDataError, match="block 0"):
        list(shardkit.Stream(rows))
    kept = list(shardkit.Stream(rows, handler=lambda _: True))
    assert len(sound) / 2 < len(kept) < len(sound)
    assert all(pieces_of(row) == sound[row["__key__"]] for row in kept)


def test_a_shard_that_goes_missing_costs_its_own_rows(many_shards, tmp_path):
    folder = shutil.copytree(many_shards.folder, tmp_path / "copy")
    rows = shardkit.Dataset(folder).sequences(48)
    (folder / "shard-000000.tar.zst").unlink()
    kept = sorted(int(row["__key__"]) for row in shardkit.Stream(rows, handler=lambda _: True))
    assert kept[0] > 0
    assert kept == list(range(kept[0], len(rows)))
