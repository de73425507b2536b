"""Stopping and going on."""

import hashlib
import json
import pickle
import shutil
from itertools import islice

import pytest
import webdataset as wds
from torchdata.stateful_dataloader import StatefulDataLoader

import shardkit
from tests.support.numbered import flat, number_of, numbers_of, write_numbered
from tests.support.ranks import Layout, loaders, train
from tests.support.tables import Tables

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")
SHARDS = (50, 2, 31, 7, 13)
OPTIONS = {"shuffle_bytes": 30_000, "shuffle_shards": 2}


@pytest.fixture
def folder(dataset_of):
    return dataset_of(*SHARDS)


def is_even(sample):
    return number_of(sample) % 2 == 0


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_before_and_after_two_stops_make_the_unbroken_run(folder, steps):
    layout = Layout(ranks=2, workers=3)
    whole, _ = train(loaders(folder, layout, **OPTIONS))
    first, state = train(loaders(folder, layout, **OPTIONS), steps)
    second, state = train(loaders(folder, layout, state, **OPTIONS), steps)
    rest, _ = train(loaders(folder, layout, state, **OPTIONS))
    assert first + second + rest == whole


def test_a_checkpoint_on_or_after_the_last_batch_starts_the_next_epoch(folder):
    [loader] = loaders(folder, Layout())
    for _ in loader:
        on_last = loader.state_dict()
    after_loop = loader.state_dict()
    expected = [list(loader), list(loader)]
    for state in (on_last, after_loop):
        [resumed] = loaders(folder, Layout(), state)
        assert [list(resumed), list(resumed)] == expected


def test_other_ranks_and_workers_get_exactly_the_unread_samples(folder):
    first, state = train(loaders(folder, Layout(4, 2), **OPTIONS), steps=2)
    second, state = train(loaders(folder, Layout(2, 3), state, **OPTIONS), steps=3)
    rest, _ = train(loaders(folder, Layout(3, 0), state, **OPTIONS))
    assert sorted(flat(first + second + rest)) == list(range(103))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_filtered_stream_resumes_with_the_next_kept_sample(folder, ranks):
    layout, options = Layout(ranks, 0, 2), {"stages": lambda s: s.select(is_even), **OPTIONS}
    whole, _ = train(loaders(folder, layout, **options))
    assert set(flat(whole)) == set(range(0, 103, 2))
    for steps in range(1, len(whole) // ranks - 1):
        before, state = train(loaders(folder, layout, **options), steps)
        assert before + train(loaders(folder, layout, state, **options))[0] == whole


@pytest.mark.parametrize("through", ["loader", "stream"])
def test_set_epoch_at_the_top_of_a_resumed_epoch_replays_nothing(folder, through):
    before, state = train(loaders(folder, Layout()), steps=5)
    stream = shardkit.Stream(folder)
    loader = shardkit.Loader(stream, batch_size=4, collate_fn=numbers_of)
    loader.load_state_dict(state)
    next(iter(loader))
    (loader if through == "loader" else stream).set_epoch(0)
    assert sorted(flat(before) + flat(loader)) == list(range(103))


def test_copies_of_a_loader_share_one_position(folder):
    [loader] = loaders(folder, Layout())
    before = list(islice(loader.map(sorted), 3))
    after, _ = train(loaders(folder, Layout(), loader.state_dict()))
    assert sorted(flat(before + after)) == list(range(103))


def test_a_checkpoint_of_something_else_is_refused_and_a_copy_is_not(folder, dataset_of, tmp_path):
    before, state = train(loaders(folder, Layout()), steps=3)
    for other in (dataset_of(103), shardkit.Dataset(folder).subset(range(100))):
        with pytest.raises(shardkit.CheckpointError, match="another dataset"):
            loaders(other, Layout(), state)
    for name, value in {"seed": 1, "shuffle": False, "shuffle_bytes": 9}.items():
        with pytest.raises(shardkit.CheckpointError, match=f"{name}={value}"):
            loaders(folder, Layout(), state, **{name: value})
    after, _ = train(loaders(shutil.copytree(folder, tmp_path / "copy"), Layout(), state))
    assert sorted(flat(before + after)) == list(range(103))


def test_a_malformed_checkpoint_is_refused(folder):
    _, state = train(loaders(folder, Layout()), steps=3)
    [values] = state["stretches"]
    names = "world_size", "lanes", "batch_size", "drop_last", "done"
    stretch = dict(zip(names, values, strict=True))  # As the first release saved it.
    changes = [{"done": 999}, {"done": -1}, {"lanes": 0}, {"world_size": 2}, {"batch_size": "4"}]
    changed = [{**stretch, **change} for change in changes]
    forms = [*changed, *(list(each.values()) for each in changed), values[:-1]]
    wrong = [{**state, "stretches": [form]} for form in forms]
    for malformed in [{}, [], {**state, "epoch": None}, {**state, "version": 2}, *wrong]:
        with pytest.raises(shardkit.CheckpointError):
            loaders(folder, Layout(), malformed)


def test_appending_is_accepted_between_epochs_only(tmp_path):
    write_numbered(tmp_path, [20])
    _, inside = train(loaders(tmp_path, Layout()), steps=2)
    _, between = train(loaders(tmp_path, Layout()))
    write_numbered(tmp_path, [5], append=True)
    with pytest.raises(shardkit.CheckpointError, match="appended"):
        loaders(tmp_path, Layout(), inside)
    batches, state = train(loaders(tmp_path, Layout(), between))
    assert (sorted(flat(batches)), state["epoch"]) == (list(range(25)), 2)


def test_the_order_is_pinned(folder):
    """Saved checkpoints rely on this order. If the test fails, mend the code and not the digest."""
    orders = []
    for options in ({}, OPTIONS, {"shuffle_shards": 1}, {"shuffle_bytes": 80_000, "seed": 7}):
        for dataset in (folder, shardkit.Dataset(folder).subset(range(0, 103, 3))):
            first, state = train(loaders(dataset, Layout(2, 0, 3, True), **options), steps=3)
            resumed = loaders(dataset, Layout(3), state, lanes=6, **options)
            orders += [first, train(resumed)[0], train(resumed)[0]]
        orders.append(numbers_of(shardkit.Stream(folder, **options)))
    assert orders[0][:2] == [[35, 21, 49], [87, 83, 95]]
    assert hashlib.sha256(json.dumps(orders).encode()).hexdigest()[:16] == "b131cec6f1847bc2"


def test_get_batch_is_always_full_and_says_when_an_epoch_opens(dataset_of):
    stream = shardkit.Stream(dataset_of(10)).map(number_of)
    draws = [stream.get_batch(size) for size in (4, 6, 1, 8, 25)]
    assert [len(samples) for samples, _ in draws] == [4, 6, 1, 8, 25]
    assert [crossed for _, crossed in draws] == [False, False, True, False, True]
    drawn = flat(samples for samples, _ in draws)
    looped = shardkit.Stream(dataset_of(10))
    assert drawn == flat(numbers_of(looped) for _ in range(5))[:44]


@pytest.mark.parametrize("stages", [lambda s: s, lambda s: s.select(is_even)])
def test_get_batch_resumes_after_every_draw(dataset_of, stages):
    def make():
        return stages(shardkit.Stream(dataset_of(10, 10, 4), rank=1, world_size=2, **OPTIONS))

    unbroken, resumed = make(), make()
    for _ in range(12):
        assert resumed.get_batch(4) == unbroken.get_batch(4)
        state, resumed = json.loads(json.dumps(resumed.state_dict())), make()
        resumed.load_state_dict(state)


def test_get_batch_resumes_on_other_ranks(folder):
    def draw(ranks, size, state=None):
        streams = [shardkit.Stream(folder, rank=n, world_size=ranks) for n in range(ranks)]
        for stream in streams * bool(state):
            stream.load_state_dict(state)
        return flat(numbers_of(s.get_batch(size)[0]) for s in streams), streams[0].state_dict()

    before, state = draw(ranks=2, size=20)
    after, _ = draw(ranks=3, size=21, state=state)
    assert sorted(before + after) == list(range(103))


def test_a_failed_draw_loses_nothing_and_a_pickle_keeps_its_place(folder):
    stream, reference = shardkit.Stream(folder), shardkit.Stream(folder)
    assert stream.get_batch(5) == reference.get_batch(5)
    with pytest.raises(ZeroDivisionError):
        stream.map(lambda _: 1 / 0).get_batch(200)
    expected = reference.get_batch(5)
    assert pickle.loads(pickle.dumps(stream)).get_batch(5) == stream.get_batch(5) == expected


def test_get_batch_gives_up_on_a_filter_that_keeps_nothing(dataset_of):
    with pytest.raises(shardkit.InputError, match="kept no sample"):
        shardkit.Stream(dataset_of(10)).select(lambda _: False).get_batch(1)


def test_a_stream_refuses_to_guess_how_far_a_loader_is(folder):
    stream = shardkit.Stream(folder)
    for loader in (wds.WebLoader(stream, num_workers=1), shardkit.Loader(stream)):
        stream.set_epoch(0)
        next(iter(loader))
        with pytest.raises(shardkit.CheckpointError, match="Loader"):
            stream.state_dict()


def test_a_shuffle_buffer_makes_a_checkpoint_unusable(folder):
    stream = shardkit.Stream(folder).shuffle(10)
    next(iter(stream))
    with pytest.warns(UserWarning, match="shuffle"):
        state = stream.state_dict()
    with pytest.raises(shardkit.CheckpointError, match="shuffle"):
        stream.load_state_dict(state)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
@pytest.mark.parametrize("steps", [3, 25, None])
def test_torchdata_saves_each_worker(folder, workers, persistent, steps):
    def make():
        stream = shardkit.Stream(folder, **OPTIONS).batched(4, numbers_of)
        return StatefulDataLoader(stream, None, num_workers=workers, persistent_workers=persistent)

    unbroken, stopped, resumed = make(), make(), make()
    expected = flat(unbroken for _ in range(3))
    seen = list(stopped) + list(islice(stopped, steps))
    resumed.load_state_dict(stopped.state_dict())
    seen += flat(resumed for _ in range(1 if steps is None else 2))
    assert seen == expected


@pytest.mark.parametrize("mixed", [False, True])
def test_a_workers_checkpoint_refuses_an_append_or_new_weights(tmp_path, mixed):
    def make(weight=1):
        data = shardkit.Dataset(tmp_path)
        mix = shardkit.Mix({"a": data[:6], "b": data[6:]}, weights={"a": 1, "b": weight})
        stream = shardkit.Stream(mix if mixed else data)
        return StatefulDataLoader(stream, 2, num_workers=1, collate_fn=numbers_of)

    write_numbered(tmp_path, [12])
    stopped, same = make(), make()
    batches = iter(stopped)
    next(batches)
    same.load_state_dict(state := stopped.state_dict())
    assert list(same) == list(batches)
    if not mixed:
        write_numbered(tmp_path, [4], append=True)
        longer = make()
        longer.load_state_dict(stopped.state_dict())
        assert sorted(flat(longer)) == list(range(16))
    changed = make(weight=3)
    changed.load_state_dict(state)
    with pytest.raises(shardkit.CheckpointError, match="samples or weights"):
        list(changed)


@pytest.mark.parametrize("samples", [sum(SHARDS), None])
def test_a_stream_saved_at_the_end_of_a_loop_resumes_with_the_next_epoch(folder, samples):
    stream, resumed = (shardkit.Stream(folder, **OPTIONS) for _ in range(2))
    list(islice(stream, samples))
    state = stream.state_dict()
    resumed.load_state_dict(state)
    assert state["epoch"] == 1
    assert [list(resumed), list(resumed)] == [list(stream), list(stream)]


def test_draws_that_end_an_epoch_resume_after_an_append(tmp_path):
    stream = shardkit.Stream(write_numbered(tmp_path, [8]))
    stream.get_batch(8)
    longer = shardkit.Stream(write_numbered(tmp_path, [4], append=True))
    longer.load_state_dict(stream.state_dict())
    samples, crossed = longer.get_batch(12)
    assert (sorted(numbers_of(samples)), crossed) == (list(range(12)), True)


def test_a_shuffle_buffer_on_a_copy_spoils_the_checkpoint_too(folder):
    stream = shardkit.Stream(folder)
    next(iter(stream.shuffle(10)))
    with pytest.warns(UserWarning, match="shuffle"):
        assert stream.state_dict()["inexact"] == "shuffle"


def test_a_checkpoint_loaded_on_the_stream_holds_for_one_pass(folder):
    _, state = train(loaders(folder, Layout()), steps=3)
    stream = shardkit.Stream(folder)
    loader = shardkit.Loader(stream, 4, collate_fn=numbers_of)
    stream.load_state_dict(state)
    assert len(flat(loader)) == sum(SHARDS) - 12
    stream.set_epoch(0)
    assert len(flat(loader)) == sum(SHARDS)


@pytest.mark.parametrize("steps", [1, 3])
def test_a_pass_that_was_left_resumes_after_its_last_step(folder, steps):
    """The same loader starts afresh instead, unless it gets one of the manual's two calls."""
    [plain] = loaders(folder, Layout())
    epochs = [list(plain), list(plain)]
    afresh = 0 if steps == 1 else 1

    def go_on(call):
        [loader] = loaders(folder, Layout())
        list(islice(loader, steps))
        call(loader)
        [resumed] = loaders(folder, Layout(), loader.state_dict())
        return list(loader), list(resumed)

    assert go_on(lambda _: None) == (epochs[afresh], epochs[0][steps:])
    assert go_on(lambda loader: loader.set_epoch(afresh)) == (epochs[afresh],) * 2
    rest = go_on(lambda loader: loader.load_state_dict(loader.state_dict()))
    assert rest == (epochs[0][steps:],) * 2


def test_a_hundred_changes_of_layout_at_five_hundred_lanes(tmp_path):
    table = Tables(tmp_path).pack({"x": list(range(25_000))})

    # As if 100 jobs in a row had each read one batch of one sample from half of their lanes.
    stretches = [[lanes, lanes, 1, False, lanes // 2] for lanes in (448, 512) * 50]
    resumed = shardkit.Loader(shardkit.Stream(table), 100, arrays="numpy")
    resumed.load_state_dict(resumed.state_dict() | {"stretches": stretches})
    rest = flat(batch["x"].tolist() for batch in resumed)
    assert len(rest) == len(set(rest)) == 25_000 - 50 * (224 + 256)
