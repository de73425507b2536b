"""Batches of one value of a tag, or of like lengths within a budget."""

import json
import warnings
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from tests.support.numbered import flat, numbered, numbers_of, write_small_shards

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
COUNT = 300
ASPECTS = np.random.default_rng(0).choice(
    ["1:1", "4:3", "3:4", "16:9", "rare"], COUNT, p=[0.5, 0.3, 0.15, 0.04, 0.01]
)
SECONDS = np.random.default_rng(1).lognormal(1, 0.6, COUNT).round(2)


def tagged(size=40):
    for n in range(COUNT):
        tags = {"aspect": str(ASPECTS[n]), "seconds": float(SECONDS[n]), "odd": n % 2 or None}
        yield {**numbered(n, size), "__tags__": tags}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = write_small_shards(
        tmp_path_factory.mktemp("tagged"), tagged(), "200kB", block_size=16_384
    )
    return shardkit.Dataset(folder)


def loaders(dataset, ranks, state=None, stream=None, collate_fn=numbers_of, **options):
    made = []
    for rank in range(ranks):
        source = shardkit.Stream(dataset, rank=rank, world_size=ranks, **(stream or {}))
        made.append(shardkit.Loader(source, collate_fn=collate_fn, **options))
        if state:
            made[-1].load_state_dict(state)
    return made


def train(ranks, steps=None):
    """Return the steps, each with a batch a rank, and the checkpoint."""
    by_rank = [list(islice(loader, steps)) for loader in ranks]
    [state] = {json.dumps(loader.state_dict()) for loader in ranks}
    return list(zip(*by_rank, strict=True)), json.loads(state)


@settings(max_examples=20)
@given(st.data(), st.booleans(), st.sampled_from([1, 100_000, "64MB"]), st.booleans())
@pytest.mark.filterwarnings("ignore:The buckets")
def test_any_chain_of_layouts_gives_each_sample_once(dataset, data, by_budget, window, shuffle):
    numbers = list(range(0, COUNT, data.draw(st.sampled_from([1, 1, 7, 60]))))
    view, state, seen, repeats = dataset.subset(numbers), None, [], 0
    for steps in [*data.draw(st.lists(st.integers(1, 6), max_size=3)), None]:
        ranks, size = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 9))
        options = {"bucket_by": "aspect", "batch_size": size}
        if by_budget:
            options = {"bucket_by": "seconds", "budget": 20 * size}
        lanes = data.draw(st.sampled_from([None, 2 * ranks]))
        stream = {"shuffle_bytes": window, "shuffle_shards": 2, "shuffle": shuffle, "lanes": lanes}
        made = loaders(view, ranks, state, stream, **options)
        batches, after = train(made, steps)
        assert state or steps or len(batches) == len(made[0])
        for batch in flat(batches):
            if by_budget:
                assert len(batch) * SECONDS[batch].max() <= 20 * size
            else:
                assert len(set(ASPECTS[batch])) == 1
                assert len(batch) <= size
        seen, state = seen + flat(flat(batches)), after
        repeats += sum(loader.stats()["repeated"] for loader in made)
        if state["epoch"] or set(seen) == set(numbers):
            break
    assert (set(seen), len(seen)) == (set(numbers), len(numbers) + repeats)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"threads": 2}, {"drop_last": True}])
def test_ranks_share_a_bucket_and_resume_to_the_same_batches(dataset, options):
    options = {"bucket_by": "aspect", "batch_size": 8, **options}
    unbroken = loaders(dataset, 3, **options)
    whole, _ = train(unbroken)
    values = [len(set(ASPECTS[flat(step)])) for step in whole]
    assert values[:10] == [1] * 10
    assert train(unbroken)[0] != whole
    first, state = train(loaders(dataset, 3, **options), 4)
    assert first + train(loaders(dataset, 3, state, **options))[0] == whole
    if "drop_last" in options:
        assert {len(batch) for batch in flat(whole)} == {8}
    else:
        assert sorted(flat(flat(whole))) == list(range(COUNT))


def test_a_budget_pads_little_and_resumes_on_other_ranks(tmp_path):
    seconds = np.random.default_rng(2).lognormal(1.5, 0.8, 100_000).round(3)
    (tmp_path / "t.csv").write_text("seconds\n" + "\n".join(map(str, seconds)))
    shardkit.pack(tmp_path / "t.csv", tmp_path / "rows", tag_field="seconds")
    options = {"bucket_by": "seconds", "budget": 600, "collate_fn": None}
    dataset = shardkit.Dataset(tmp_path / "rows")
    first, state = train(loaders(dataset, 8, **options), 40)
    rest, _ = train(loaders(dataset, 6, state, **options))
    batches = [list(map(int, batch["__key__"])) for batch in flat(first + rest)]
    costs = [len(batch) * seconds[batch].max() for batch in batches]
    assert sorted(flat(batches)) == list(range(100_000))
    assert max(costs) <= 600
    assert 1 - seconds.sum() / sum(costs) < 0.08


def test_filters_keep_ranks_level_and_draws_are_those_of_a_plain_loader(dataset):
    def draws(**options):
        found = []
        for rank in (0, 1):
            stream = shardkit.Stream(dataset, rank=rank, world_size=2)
            stream = stream.select(lambda s: int(s["cls"]) % 5 == 0)
            stream = stream.random_map(lambda s, rng: (s["__key__"], rng.random()))
            found.append(list(shardkit.Loader(stream, 4, collate_fn=list, **options)))
        assert len(found[0]) == len(found[1])
        return set(flat(flat(found)))

    assert draws(bucket_by="odd") == draws()


@pytest.mark.parametrize(("size", "block_size"), [(2000, "32kB"), (40_000, "400kB")])
def test_a_remote_dataset_is_fetched_about_once(tmp_path, bucket, proxy, size, block_size):
    folder = write_small_shards(tmp_path, tagged(size), "64MB", block_size=block_size)
    shardkit.upload(folder, bucket)
    proxy.reset()
    with warnings.catch_warnings(action="error", category=shardkit.errors.ShardkitWarning):
        made = loaders(
            bucket, 1, None, {"shuffle_bytes": 150 * size}, bucket_by="aspect", batch_size=4
        )
        assert sorted(flat(made[0])) == list(range(COUNT))
    proxy.wait_until_idle()
    assert sum(request.reply_bytes for request in proxy.requests) < 1.3 * COUNT * size


def test_blocks_that_cannot_be_shared_get_a_warning(dataset):
    [loader] = loaders(dataset, 1, None, {"shuffle_bytes": 1}, bucket_by="seconds", budget=100)
    with pytest.warns(UserWarning, match="cache_dir"):
        list(loader)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bucket_by": "seconds", "budget": 5}, r"Sample '\d+' has seconds = .*budget of 5"),
        ({"bucket_by": "aspect", "budget": 5}, "expected a number"),
        ({"bucket_by": "odd", "budget": 5}, "None"),
        ({"bucket_by": "seconds", "budget": 500, "batch_size": 4}, "not both"),
        ({"bucket_by": "seconds", "budget": -1}, "positive"),
        ({"budget": 500}, "bucket_by"),
        ({"bucket_by": "colour"}, "no tag 'colour'"),
        ({"bucket_by": "aspect", "batch_size": 200, "drop_last": True}, "no step"),
    ],
)
def test_bad_options_fail_before_the_first_batch(dataset, options, message):
    with pytest.raises(shardkit.InputError, match=message):
        loaders(dataset, 1, **options)


def test_a_mix_is_refused_and_buckets_change_only_between_epochs(dataset):
    with pytest.raises(shardkit.InputError, match="Mix"):
        loaders(shardkit.Mix({"a": dataset}), 1, bucket_by="aspect")
    kinds = [{}, {"bucket_by": "aspect"}, {"bucket_by": "odd"}]
    for saved in kinds:
        _, inside = train(loaders(dataset, 1, batch_size=50, **saved), 2)
        _, between = train(loaders(dataset, 1, batch_size=50, **saved))
        for other in (kind for kind in kinds if kind is not saved):
            with pytest.raises(shardkit.CheckpointError, match="begun with"):
                train(loaders(dataset, 1, inside, batch_size=50, **other))
            assert train(loaders(dataset, 1, between, batch_size=50, **other))[1]["epoch"] == 2
