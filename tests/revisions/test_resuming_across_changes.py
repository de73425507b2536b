"""A checkpoint outlives joins and removals, or says why it cannot."""

import json
from itertools import islice

import numpy as np
import pytest

import shardkit
from tests.support.numbered import flat, numbered

pytestmark = pytest.mark.filterwarnings("ignore:The join replaced")

COUNT = 120


@pytest.fixture
def data(tmp_path):
    def sample(n):
        tags = {"split": "ab"[n % 3 == 0], "score": n * 37 % COUNT / 2, "size": n % 4}
        return {**numbered(n), "tokens.npy": np.arange(n % 7), "__tags__": tags}

    for part in (range(70), range(70, COUNT)):
        options = {"append": True, "block_size": "20kB", "workers": 0}
        shardkit.pack(list(map(sample, part)), tmp_path / "data", **options)
    return tmp_path / "data"


def loaders(source, ranks, state=None, **options):
    made = []
    for rank in range(ranks):
        stream = shardkit.Stream(source, rank=rank, world_size=ranks, shuffle_bytes="60kB")
        made.append(shardkit.Loader(stream, 8, collate_fn=list, arrays="numpy", **options))
        if state:
            made[-1].load_state_dict(json.loads(json.dumps(state)))
    return made


def read(loaders, steps=None):
    """Return the samples of all ranks, and the checkpoint after them."""
    batches = [list(islice(loader, steps)) for loader in loaders]
    assert len(set(map(len, batches))) == 1
    assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)
    return flat(flat(batches)), loaders[0].state_dict()


def keys_of(samples):
    return sorted(sample["__key__"] for sample in samples)


def join_text(data, **more):
    samples = [
        {"__key__": key, "txt": "new", **more} for key in shardkit.Dataset(data).sample_keys()
    ]
    shardkit.pack(samples, data, join=True, workers=0)


def by_mask(dataset):
    return dataset.subset([int(key) % 5 > 1 for key in dataset.sample_keys()])


VIEWS = {
    "whole": lambda ds: ds,
    "fold": lambda ds: ds.folds(4)[1][0],
    "keys": lambda ds: ds.subset([str(n * 7 % COUNT) for n in range(90)]),
    "tag": lambda ds: ds.subset(ds.tag("split") == "a"),
    "threshold": lambda ds: ds.subset(ds.tag("score") >= 10),
    "mask": by_mask,
    "mix": lambda ds: shardkit.Mix({"x": ds.folds(2)[0][0], "y": ds.folds(2)[0][1]}),
}


@pytest.mark.filterwarnings("ignore:The subset lacks", "ignore:The buckets of")
@pytest.mark.parametrize(
    ("view", "options"),
    [*((name, {}) for name in VIEWS), ("whole", {"bucket_by": "size"}), ("whole", {"threads": 2})],
)
def test_a_job_resumes_with_exactly_its_unread_unremoved_samples(data, view, options):
    def source():
        return VIEWS[view](shardkit.Dataset(data))

    shardkit.remove(data, [50, 51])
    first = loaders(source(), 2, **options)
    every, steps = keys_of(read(loaders(source(), 1, **options))[0]), len(first[0])
    done, state = read(first, 2)
    join_text(data)
    gone = [str(n) for n in range(22, COUNT, 13 if view == "mask" else 6)]
    shardkit.remove(data, gone[:3])
    shardkit.remove(data, gone[3:])
    assert len(loaders(source(), 2, state, **options)[0]) == steps
    more, state = read(loaders(source(), 3, state, **options), 1)
    assert not set(gone) & set(keys_of(more))
    last = next(key for key in every if key not in [*gone, *keys_of(done + more)])
    shardkit.remove(data, last)
    resumed = loaders(source(), 1, state, **options)
    rest, _ = read(resumed)
    unread = set(every) - {*keys_of(done), *gone, last}
    assert keys_of(more + rest) == sorted(unread)
    assert {sample["txt"] for sample in more + rest} == {b"new"}
    assert keys_of(read(resumed)[0]) == sorted(set(every) - {*gone, last})


def test_the_rest_of_the_epoch_keeps_its_batches_also_in_workers(data):
    whole = list(loaders(data, 1, num_workers=2)[0])
    _, state = read(loaders(data, 1, num_workers=2), 4)
    shardkit.remove(data, gone := [str(n) for n in range(0, COUNT, 9)])
    expected = [[sample for sample in batch if sample["__key__"] not in gone] for batch in whole]
    [loader] = loaders(data, 1, state, num_workers=2)
    assert list(loader) == expected[4:]
    loader.set_epoch(1)
    assert len(loader) == -(-(COUNT - len(gone)) // 8)


def test_a_stream_draws_on(data):
    stream = shardkit.Stream(data)
    drawn, state = stream.get_batch(20)[0], stream.state_dict()
    rest = stream.get_batch(COUNT - 20)[0]
    shardkit.remove(data, [drawn[0]["__key__"], rest[0]["__key__"]])
    stream = shardkit.Stream(data)
    stream.load_state_dict(state)
    assert stream.get_batch(COUNT - 21) == (rest[1:], False)


def purge(data):
    shardkit.remove(data, [1], purge=True)


def remove_and_append(data):
    shardkit.remove(data, [1])
    shardkit.pack([{**numbered(COUNT), "tokens.npy": np.arange(3)}], data, append=True)


def append_and_remove(data):
    shardkit.pack([numbered(COUNT)], data, append=True)
    shardkit.remove(data, [1])


def rows(dataset):
    return dataset.sequences(4)


@pytest.mark.filterwarnings("ignore:The appended", "ignore:This view .* differs")
@pytest.mark.parametrize(
    ("view", "options", "change", "problem"),
    [
        (VIEWS["whole"], {}, purge, "were purged"),
        (VIEWS["whole"], {}, remove_and_append, "were appended"),
        (VIEWS["whole"], {}, append_and_remove, "were appended"),
        (VIEWS["fold"], {}, purge, "or a purge"),
        (
            lambda ds: ds[:100],
            {},
            lambda data: shardkit.remove(data, [5, 100]),
            "has other samples",
        ),
        (rows, {}, lambda data: shardkit.remove(data, [5]), "a removal"),
        (rows, {}, lambda data: join_text(data, **{"tokens.npy": np.arange(3)}), "a join"),
        (
            VIEWS["whole"],
            {"bucket_by": "size"},
            lambda data: join_text(data, __tags__={"size": 1}),
            "decides the buckets",
        ),
    ],
)
def test_what_only_a_checkpoint_between_epochs_survives(data, view, options, change, problem):
    first = loaders(view(shardkit.Dataset(data)), 1, **options)
    inside = read(first, 2)[1]
    between = read(loaders(view(shardkit.Dataset(data)), 1, inside, **options))[1]
    change(data)
    changed = view(shardkit.Dataset(data))
    with pytest.raises(shardkit.CheckpointError, match=f"{problem}.*inside an epoch"):
        loaders(changed, 1, inside, **options)
    samples, state = read(loaders(changed, 1, between, **options))
    assert (len(samples), state["epoch"]) == (len(changed), 2)


def test_rows_of_tokens_and_buckets_survive_a_join_of_other_things(data):
    join_text(data, __tags__={"size": 1})
    for number, (view, options) in enumerate([(rows, {}), (VIEWS["whole"], {"bucket_by": "size"})]):
        done, state = read(loaders(view(shardkit.Dataset(data)), 1, **options), 2)
        join_text(data, __tags__={"other": number})
        changed = view(shardkit.Dataset(data))
        rest, _ = read(loaders(changed, 1, state, **options))
        assert keys_of(done + rest) == sorted(changed.sample_keys())


def test_a_checkpoint_from_after_a_removal_is_not_for_the_dataset_before_it(data):
    before = shardkit.Dataset(data)
    shardkit.remove(data, [1])
    with pytest.raises(shardkit.CheckpointError, match="another dataset"):
        loaders(before, 1, read(loaders(data, 1), 1)[1])
