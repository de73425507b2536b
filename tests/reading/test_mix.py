"""Mixes, held to a plain model: exact quotas, and each source in whole passes of its own."""

import json
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest
import torch.distributed.checkpoint as dcp
import webdataset as wds
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from tests.support.numbered import flat, flip_bit, number_of, numbered, write_numbered
from tests.support.ranks import Layout
from tests.support.tables import Tables

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
SHARDS = (50, 2, 31, 7, 13)


@pytest.fixture(scope="module")
def dataset(dataset_of):
    return shardkit.Dataset(dataset_of(*SHARDS))


def labelled(samples):
    return [(sample["__source__"], number_of(sample)) for sample in samples]


def with_draw(sample, rng):
    return sample["__source__"], number_of(sample), int(rng.integers(2**62))


def loaders(mix, layout, state=None, lanes=None, threads=0, **options):
    made = []
    for rank in range(layout.ranks):
        stream = shardkit.Stream(mix, rank=rank, world_size=layout.ranks, lanes=lanes, **options)
        made.append(
            shardkit.Loader(
                stream.random_map(with_draw),
                layout.batch_size,
                num_workers=layout.workers,
                drop_last=layout.drop_last,
                collate_fn=list,
                threads=threads,
            )
        )
        if state:
            made[-1].load_state_dict(state)
    return made


def train(ranks, steps=None):
    by_rank = [list(islice(loader, steps)) for loader in ranks]
    [state] = {json.dumps(loader.state_dict()) for loader in ranks}
    return [batch for step in zip(*by_rank, strict=True) for batch in step], json.loads(state)


@st.composite
def sources(draw, dataset, most=5):
    count = draw(st.integers(1, most))
    sizes = st.sampled_from([1, 2, 3, 7, 20, 103])
    chosen = {f"s{n}": (draw(sizes), draw(st.integers(0, 102))) for n in range(count)}
    return {
        name: sorted((first + 5 * n) % 103 for n in range(size))
        for name, (size, first) in chosen.items()
    }


def weights_for(names):
    weight = st.sampled_from([0, 0.01, 0.3, 1, 1, 2, 7])
    return st.fixed_dictionaries(dict.fromkeys(names, weight)).filter(lambda w: any(w.values()))


def mix_of(dataset, members, weights, samples):
    views = {name: dataset.subset(members[name]) for name in weights}
    return shardkit.Mix(views, weights=weights, samples=samples)


def assert_shares(samples, weights, total):
    counts, whole = (
        Counter(source for source, *_ in samples),
        sum(map(Fraction, map(str, weights.values()))),
    )
    assert counts.total() == total
    for name, weight in weights.items():
        assert abs(counts[name] - total * Fraction(str(weight)) / whole) < 1


# With batches of one, ranks would need padding, which is tested apart.
LAYOUTS = st.builds(Layout, st.integers(1, 4), st.just(0), st.integers(2, 7))
OPTIONS = st.fixed_dictionaries(
    {
        "shuffle": st.sampled_from([True, True, True, False]),
        "seed": st.integers(0, 3),
        "shuffle_bytes": st.sampled_from([1, 40_000, "64MB"]),
        "shuffle_shards": st.sampled_from([1, 2, 64]),
    }
)


@settings(max_examples=15)
@given(st.data(), LAYOUTS, OPTIONS, st.integers(12, 120))
def test_unbroken_epochs_have_exact_quotas_and_even_counts(dataset, data, layout, options, samples):
    members = data.draw(sources(dataset))
    weights = data.draw(weights_for(members))
    mix, lanes = mix_of(dataset, members, weights, samples), data.draw(st.sampled_from([None, 12]))
    ranks, seen, epochs = loaders(mix, layout, lanes=lanes, **options), Counter(), []
    for _ in range(3):
        batches, _ = train(ranks)
        assert [len(loader) for loader in ranks] == [len(batches) // layout.ranks] * layout.ranks
        assert_shares(flat(batches), weights, len(mix))
        seen.update(sample[:2] for sample in flat(batches))
        for name, numbers in members.items():
            assert np.ptp([seen[name, number] for number in numbers]) <= 1
        epochs.append(batches)
    later = loaders(mix, layout, lanes=lanes, **options)
    for loader in later:
        loader.set_epoch(2)
    assert train(later)[0] == epochs[2]


def check_a_chain(dataset, data, members, options, legs):
    """A draw stands for a sample in one pass, so it must come once, and as in any other run."""
    state, weights, draws, read = None, None, defaultdict(list), 0
    for _ in range(legs):
        layout = data.draw(LAYOUTS)
        changed = weights is None or data.draw(st.booleans())
        if changed:
            weights = data.draw(weights_for(members))
        ranks = loaders(mix_of(dataset, members, weights, 150), layout, state, pad=False, **options)
        steps = data.draw(st.sampled_from([1, 2, 3, 5, None]))
        by_rank = [list(islice(loader, steps)) for loader in ranks]
        samples, state = flat(flat(by_rank)), json.loads(json.dumps(ranks[-1].state_dict()))
        if steps is None and changed:
            assert_shares(samples, weights, 150 - read)
        read = (read + len(samples)) % 150
        for name, number, draw in samples:
            draws[name].append((number, draw))
    for name in list(members)[:4]:  # Alone, each finishes the passes that it has begun.
        size, alone = len(members[name]), {other: int(other == name) for other in members}
        total = (len(draws[name]) // size + 12) * size
        mix = mix_of(dataset, members, alone, read + total - len(draws[name]))
        rest = flat(train(loaders(mix, Layout(1, 0, 64), state, **options))[0])
        unbroken = loaders(mix_of(dataset, members, {name: 1}, total), Layout(1, 0, 64), **options)
        found = draws[name] + [sample[1:] for sample in rest]
        assert sorted(found) == sorted(sample[1:] for sample in flat(train(unbroken)[0]))


@settings(max_examples=12)
@given(st.data(), OPTIONS, st.integers(2, 6))
def test_any_chain_of_changes_gives_each_sample_once_a_pass(dataset, data, options, legs):
    check_a_chain(dataset, data, data.draw(sources(dataset)), options, legs)


@settings(max_examples=2)
@given(st.data(), OPTIONS)
def test_a_chain_over_two_hundred_sources(dataset, data, options):
    members = {f"s{n}": list(range(n % 90, n % 90 + 1 + n % 13)) for n in range(200)}
    check_a_chain(dataset, data, members, options, legs=3)


@pytest.fixture(scope="module")
def pair(dataset):
    return {"a": dataset[:70], "b": dataset[70:]}


@pytest.mark.parametrize(
    ("workers", "threads", "drop_last"), [(0, 0, True), (0, 2, False), (2, 0, False)]
)
def test_the_same_settings_resume_to_the_same_batches(pair, workers, threads, drop_last):
    mix = shardkit.Mix(pair, weights={"a": 1, "b": 3}, samples=45)
    layout, options = Layout(2, workers, 4, drop_last), {"shuffle_bytes": 30_000}
    unbroken = loaders(mix, layout, **options)
    whole, pieces, state = flat(train(unbroken)[0] for _ in range(3)), [], None
    while len(pieces) < len(whole):
        batches, state = train(loaders(mix, layout, state, threads=threads, **options), 4)
        pieces += batches
    assert pieces == whole
    assert len(state["stretches"]) == 1


def test_the_default_mix_is_each_sample_once_also_across_layouts(pair):
    mix = shardkit.Mix(pair)
    first, state = train(loaders(mix, Layout(4, 0, 3)), 3)
    second, state = train(loaders(mix, Layout(3, 0, 5), state), 2)
    rest, state = train(loaders(mix, Layout(2, 0, 2), state))
    assert sorted(number for _, number, _ in flat(first + second + rest)) == list(range(103))
    assert (len(mix), state["epoch"]) == (103, 1)


def test_shares_are_even_in_any_run_of_steps_and_a_rare_source_is_spread(pair, dataset):
    weights = {"a": 0.695, "b": 0.3, "rare": 0.005}
    mix = shardkit.Mix({**pair, "rare": dataset}, weights=weights, samples=3200)
    batches, _ = train(loaders(mix, Layout(8, 0, 4)))
    for name, weight in weights.items():
        steps = np.reshape([sum(s[0] == name for s in batch) for batch in batches], (-1, 8)).sum(1)
        assert np.ptp(np.cumsum(steps - 32 * weight)) <= (4 if name == "rare" else 8)


def test_sources_come_and_go_and_other_data_is_refused(pair, dataset):
    def run(sources, state):
        mix = shardkit.Mix(sources, weights=dict.fromkeys(sources, 1), samples=1000)
        batches, state = train(loaders(mix, Layout(2, 0, 5), state), 2)
        return [s[1:] for s in flat(batches) if s[0] == "a"], state

    first, state = run(pair, None)
    second, state = run({"a": pair["a"], "c": dataset}, state)
    assert len({number for number, _ in first + second}) == len(first + second) >= 18
    with pytest.raises(shardkit.CheckpointError, match="'a' had other data"):
        run({"a": dataset}, state)
    _, state = run({"c": dataset}, state)
    assert len(run({"a": dataset}, state)[0]) == 20  # It was forgotten.


def test_a_checkpoint_of_the_other_kind_or_malformed_is_refused(pair, dataset):
    mix = shardkit.Mix(pair)
    _, state = train(loaders(mix, Layout()), 3)
    with pytest.raises(shardkit.CheckpointError, match="of a Mix"):
        shardkit.Stream(dataset).load_state_dict(state)
    with pytest.raises(shardkit.CheckpointError, match="one dataset"):
        shardkit.Stream(mix).load_state_dict(shardkit.Stream(dataset).state_dict())
    [[epoch, stretch, shares]] = state["stretches"]
    wrong = [
        [1, stretch, shares],
        [epoch, [*stretch[:4], 99], shares],
        [epoch, stretch, []],
        [epoch],
    ]
    wrong += [[epoch, stretch, [103, [0, 5], [1, 1]]], [epoch, stretch, [103, [0, 1], [0, 0]]]]
    for malformed in [{**state, "seed": 1}, *({**state, "stretches": [each]} for each in wrong)]:
        with pytest.raises(shardkit.CheckpointError):
            loaders(mix, Layout(), malformed)


@pytest.mark.filterwarnings("ignore")
def test_torchs_checkpoint_loads_into_other_sources(pair, dataset, tmp_path):
    [first] = loaders(shardkit.Mix(pair), Layout())
    before, _ = train([first], 5)
    dcp.save({"loader": first}, checkpoint_id=tmp_path)
    more = shardkit.Mix({**pair, "c": dataset}, weights={"a": 1, "b": 0, "c": 0}, samples=20 + 50)
    [resumed] = loaders(more, Layout(batch_size=3))
    dcp.load({"loader": resumed}, checkpoint_id=tmp_path)
    numbers = [number for _, number, _ in flat(before) + flat(resumed)]
    assert len(set(numbers)) == len(numbers) == 70


def test_a_stream_a_stock_loader_and_draws_give_the_same_epochs(pair):
    def stream(state=None, **weights):
        made = shardkit.Stream(shardkit.Mix(pair, weights=weights, samples=30))
        if state:
            made.load_state_dict(state)
        return made

    looped, drawn = stream(a=1, b=2), stream(a=1, b=2)
    assert labelled(flat([looped] * 3)) == labelled(drawn.get_batch(90)[0])
    drawn.get_batch(7)
    state = drawn.state_dict()
    looped, drawn = stream(state, a=5, b=1), stream(state, a=5, b=1)
    expected = labelled(drawn.get_batch(23 + 60)[0])
    assert labelled(flat([looped] * 3)) == expected
    stock = wds.WebLoader(stream(state, a=5, b=1), batch_size=None, num_workers=1)
    assert labelled(flat([stock] * 3)) == expected
    on_stream = stream(a=5, b=1)
    loader = shardkit.Loader(on_stream, 1, collate_fn=labelled)
    drawn = stream(state, a=5, b=1)
    drawn.get_batch(23)
    on_stream.load_state_dict(drawn.state_dict())
    assert flat(loader) == expected[23:53]


@pytest.mark.parametrize("shuffle", [True, False])
def test_an_endless_pass_goes_on_through_its_sources(dataset, shuffle):
    sources = {"a": dataset[:40], "b": dataset[40:]}
    mix = shardkit.Mix(sources, weights={"a": 1, "b": 1}, samples=7)
    stream = shardkit.Stream(mix, shuffle=shuffle).repeat()
    first, second = (labelled(islice(stream, 7 * 30))[7:] for _ in range(2))
    for samples in (first, second):
        for name, source in sources.items():
            counts = Counter(number for each, number in samples if each == name)
            assert len(counts) == len(source)
            assert max(counts.values()) - min(counts.values()) <= 2  # Both ends lie inside a pass.
    assert not shuffle or set(first[7:14]) != set(second[:7])


def test_what_is_no_mix_or_what_a_mix_lacks_is_named(pair):
    with pytest.raises(shardkit.InputError, match="with a Mix"):
        shardkit.Stream(pair)
    with pytest.raises(shardkit.InputError, match="fewer `samples`"):
        shardkit.Mix(pair)[:5]


def test_padding_filters_and_damage_keep_ranks_level(pair, tmp_path):
    batches, _ = train(loaders(shardkit.Mix(pair, samples=7), Layout(5, 0, 1)))
    assert (len(batches), len(set(flat(batches)))) == (10, 7)
    folder = write_numbered(tmp_path, [20], compression="none")
    flip_bit(folder / "shard-000000.tar", 600)
    mix, ranks = shardkit.Mix({"a": pair["a"], "damaged": folder}), []
    for rank in (0, 1):
        stream = shardkit.Stream(mix, rank=rank, world_size=2, handler=lambda _: True)
        ranks.append(
            shardkit.Loader(stream.select(lambda s: number_of(s) % 3), 2, collate_fn=labelled)
        )
    kept = [("a", n) for n in range(70)] + [("damaged", n) for n in range(4, 20)]
    assert set(flat(train(ranks)[0])) == {each for each in kept if each[1] % 3}


def test_tables_of_other_types_and_nulls_share_batches(tmp_path):
    columns = {
        "x": {"n": [1, 2, 3], "t": list("abc")},
        "y": {"n": [2**40, None, 5], "t": list("def")},
    }
    for name in columns:
        (tmp_path / name).mkdir()
    mix = shardkit.Mix({name: Tables(tmp_path / name).pack(each) for name, each in columns.items()})
    [batch] = shardkit.Loader(shardkit.Stream(mix), 6)
    rows = zip(
        batch["t"],
        batch["__source__"],
        batch["n"].tolist(),
        batch["__null__"]["n"].tolist(),
        strict=True,
    )
    expected = [
        (t, name, n or 0, n is None)
        for name, c in columns.items()
        for t, n in zip(c["t"], c["n"], strict=True)
    ]
    assert sorted(rows) == expected
    assert sorted((row["t"], row["n"]) for row in shardkit.Stream(mix))[3:5] == [
        ("d", 2**40),
        ("e", None),
    ]


def written(folder, make):
    with shardkit.Writer(folder) as writer:
        for number in range(40):
            writer.write({"__key__": str(number), **make(number)})
    return folder


@pytest.mark.parametrize(
    ("other", "stages", "message"),
    [
        ({"txt": "x"}, lambda s: s, "'one' and 'two' cannot share a batch"),
        (
            {"npy": np.zeros(5)},
            lambda s: s.decode().to_tuple("npy"),
            r"'one' and 'two'.*\(3,\).*\(5,\)",
        ),
    ],
)
def test_sources_that_cannot_be_collated_are_named(tmp_path, other, stages, message):
    one = written(tmp_path / "one", lambda _: {"npy": np.zeros(3)})
    stream = stages(
        shardkit.Stream(
            shardkit.Mix({"one": one, "two": written(tmp_path / "two", lambda _: other)})
        )
    )
    with pytest.raises(shardkit.InputError, match=message):
        next(iter(shardkit.Loader(stream, 8)))
    assert len(flat(shardkit.Loader(stream, 8, collate_fn=list))) == 80


def test_sources_that_are_ragged_themselves_become_lists(tmp_path):
    sources = {name: written(tmp_path / name, lambda n: {"npy": np.zeros(n)}) for name in "ab"}
    batches = shardkit.Loader(shardkit.Stream(shardkit.Mix(sources)).decode(), 8)
    assert sorted(len(array) for batch in batches for array in batch["npy"]) == sorted(
        [*range(40)] * 2
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"a": 1}}, "'b'"),
        ({"weights": {"a": 1, "b": 1, "c": 1}}, "'c'"),
        ({"weights": {"a": 1, "b": -1}}, "'b'"),
        ({"weights": {"a": float("nan"), "b": 1}}, "'a'"),
        ({"weights": {"a": "1", "b": 1}}, "'a'"),
        ({"weights": {"a": 0, "b": 0}}, "all 0"),
        ({"weights": [1, 1]}, "dict"),
        ({"samples": 0}, "samples"),
        ({"samples": 2**63}, "samples"),
    ],
)
def test_bad_options_are_named(pair, options, message):
    with pytest.raises(shardkit.InputError, match=message):
        shardkit.Mix(pair, **options)


def test_bad_sources_are_named(dataset, tmp_path):
    for source in (dataset[:0], tmp_path / "nothing", shardkit.Stream(dataset)):
        with pytest.raises(shardkit.InputError, match="source 'bad'"):
            shardkit.Mix({"good": dataset, "bad": source})
    tables = {}
    for name, cities in [("x", ["Oslo", "Rome"]), ("y", ["Bern", "Rome"])]:
        (tmp_path / name).mkdir()
        tables[name] = Tables(tmp_path / name).pack(
            {"city": cities, "n": [1, 2]}, categorical="city"
        )
    with pytest.raises(shardkit.InputError, match=r"'x' and 'y'.*--like"):
        shardkit.Mix(tables)


def test_remote_sources_cost_the_bytes_that_are_used_and_share_a_cache(tmp_path, bucket, proxy):
    for name, size in [("a", 5000), ("b", 5001)]:
        shardkit.upload(write_numbered(tmp_path / name, [800], size=size), f"{bucket}/{name}")
    options = {"cache_dir": tmp_path / "cache", "cache_size": "1MB"}
    sources = {name: shardkit.Dataset(f"{bucket}/{name}", **options) for name in "ab"}
    proxy.reset()
    mix = shardkit.Mix(sources, weights={"a": 3, "b": 1}, samples=400)
    assert len(flat(train(loaders(mix, Layout(2, 0, 10)))[0])) == 400
    proxy.wait_until_idle()
    assert sum(request.reply_bytes for request in proxy.requests) <= 1.1 * 400 * 5001
    assert len(list((tmp_path / "cache").rglob("*.blocks"))) == 2


def test_pack_takes_a_mix_only_with_a_function(pair, tmp_path):
    mix = shardkit.Mix(pair, weights={"a": 1, "b": 4}, samples=20)
    with pytest.raises(shardkit.InputError, match="fn"):
        shardkit.pack(mix, tmp_path / "refused")
    shardkit.pack(
        mix, tmp_path / "made", fn=lambda sample: {"txt": sample["__source__"]}, workers=0
    )
    assert Counter(s["txt"] for s in shardkit.Dataset(tmp_path / "made")) == {b"a": 4, b"b": 16}
    with pytest.raises(shardkit.InputError, match="Mix"):
        shardkit.precompute(mix, numbered, tmp_path / "precomputed")
