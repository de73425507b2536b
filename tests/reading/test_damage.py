"""Damage reaches the training loop as an error, or as a counted loss. Never as data."""

import pickle
import shutil
import traceback

import pytest
import webdataset as wds
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from tests.support.numbered import flat, flip_bit, numbers_of, write_numbered
from tests.support.ranks import Layout, loaders, train

VICTIM = "shard-000001.tar"


def flip(path):
    flip_bit(path, 600)


def cut_between_samples(path):
    path.write_bytes(path.read_bytes()[: 8 * 2048])


def delete(path):
    path.unlink()


def swap(path):
    shutil.copy(path.with_name("shard-000000.tar"), path)


each_damage = pytest.mark.parametrize(
    ("damage", "lost"), [(flip, 4), (cut_between_samples, 20), (delete, 20), (swap, 20)]
)


@pytest.fixture
def folder(tmp_path):
    return write_numbered(tmp_path, [20, 20, 20], compression="none")


@each_damage
@pytest.mark.parametrize("workers", [0, 2])
def test_damage_raises_in_the_training_loop(folder, damage, lost, workers):
    damage(folder / VICTIM)
    stream = shardkit.Stream(folder, shuffle_bytes=20_000)
    for loader in (shardkit.Loader, wds.WebLoader):
        with pytest.raises(shardkit.CorruptDataError, match=VICTIM) as caught:
            list(loader(stream, batch_size=4, num_workers=workers))
        assert VICTIM in str(pickle.loads(pickle.dumps(caught.value)))
        # Left to the garbage collector, torch's iterator waits five seconds for each worker.
        traceback.clear_frames(caught.tb)
    with pytest.raises(shardkit.CorruptDataError, match=VICTIM):
        shardkit.Dataset(folder)[20]


@each_damage
@pytest.mark.parametrize("shuffle_bytes", [20_000, "64MB"])
def test_a_handler_counts_the_loss_and_the_ranks_stay_level(folder, damage, lost, shuffle_bytes):
    damage(folder / VICTIM)
    errors = []
    options = {"handler": lambda e: not errors.append(e), "shuffle_bytes": shuffle_bytes}
    survivors = set(range(60)) - set(range(20, 20 + lost))

    ranks = loaders(folder, Layout(ranks=2, batch_size=2), **options)
    batches, _ = train(ranks)
    skipped, repeated = (sum(r.stats()[name] for r in ranks) for name in ("skipped", "repeated"))
    assert (len(batches), set(flat(batches)), skipped) == (30, survivors, lost)
    assert len(flat(batches)) == len(survivors) + repeated
    assert {VICTIM in str(error) for error in errors} == {True}

    streams = [shardkit.Stream(folder, rank=n, world_size=2, **options) for n in (0, 1)]
    first, second = map(numbers_of, streams)
    assert (len(first), len(second), set(first + second)) == (30, 30, survivors)
    assert sorted(numbers_of(shardkit.Stream(folder, **options))) == sorted(survivors)


def test_webdatasets_handlers_work(folder):
    flip(folder / VICTIM)
    [loader] = loaders(folder, Layout(), handler=wds.warn_and_continue)
    with pytest.warns(UserWarning, match=VICTIM):
        assert len(flat(loader)) == 56
    with pytest.raises(shardkit.CorruptDataError):
        list(shardkit.Stream(folder, handler=wds.ignore_and_stop))


@pytest.fixture(scope="module", params=["zstd", "none"])
def original(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    with shardkit.Writer(folder, block_size=4096, compression=request.param) as writer:
        for n in range(6):
            writer.write({"__key__": f"k.{n}", "txt": f"text {n}", "__tags__": {"half": n // 3}})
    return folder


def all_that_can_be_read(folder):
    dataset = shardkit.Dataset(folder)
    readers = [
        lambda: list(dataset),
        lambda: list(shardkit.Stream(dataset)),
        lambda: dataset["k.4"],
        lambda: dataset.tag("half").tolist(),
        lambda: dataset.manifest,
    ]
    return [outcome(reader) for reader in readers]


def outcome(read):
    try:
        return read()
    except shardkit.ShardkitError:
        return None


@settings(max_examples=120)
@given(st.data(), st.randoms(use_true_random=False))
def test_any_damage_gives_an_error_or_the_right_data(original, data, rng):
    expected = all_that_can_be_read(original)
    assert None not in expected
    path = data.draw(st.sampled_from(sorted(original.glob("[sm]*"))))
    intact = path.read_bytes()
    # The index lies at the end, and deserves as many blows as all the blocks.
    at = rng.randrange(data.draw(st.sampled_from([0, max(0, len(intact) - 2000)])), len(intact))
    removed = data.draw(st.sampled_from([0, 1, 1, 8, 512, len(intact)]))
    flipped = bytes([intact[at] ^ 1 << rng.randrange(8)])
    inserted = data.draw(st.sampled_from([b"", flipped, bytes(8), rng.randbytes(8), b"9" * 30]))
    try:
        path.write_bytes(intact[:at] + inserted + intact[at + removed :])
        found = outcome(lambda: all_that_can_be_read(original)) or [None] * len(expected)
        assert all(got in (None, right) for got, right in zip(found, expected, strict=True))
        assert path.name == "manifest.json" or (
            shardkit.verify(original).ok == (path.read_bytes() == intact)
        )
    finally:
        path.write_bytes(intact)
