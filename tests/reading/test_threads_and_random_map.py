"""Neither threads nor the layout has a say in what a sample becomes."""

import threading
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from tests.support.numbered import flat, number_of, numbers_of
from tests.support.ranks import Layout, loaders, train
from tests.support.strategies import OPTIONS, datasets, layouts


def draw(sample, rng):
    return {**sample, "draws": [*sample.get("draws", []), int(rng.integers(2**62))]}


def augmented(stream):
    return stream.random_map(draw).select(lambda sample: number_of(sample) != 7).random_map(draw)


def draws_of(samples):
    return [(number_of(sample), *sample["draws"]) for sample in samples]


def drawing_loaders(dataset, layout, state=None, **options):
    return loaders(dataset, layout, state, augmented, collate_fn=draws_of, **options)


@settings(max_examples=40)
@given(st.data(), layouts(), st.integers(1, 6), st.integers(0, 5), st.booleans(), OPTIONS)
def test_threads_change_neither_batches_nor_checkpoints(
    dataset_of, data, layout, threads, steps, filters, options
):
    dataset, _ = data.draw(datasets(dataset_of))
    lanes = data.draw(st.sampled_from([None, 3 * layout.ranks]))

    def stages(stream):
        return stream.select(lambda s: not filters or number_of(s) % 3 != 1).random_map(draw)

    def history(layout, state=None):
        events = []
        made = loaders(dataset, layout, state, stages, draws_of, lanes=lanes, **options)
        for loader in made:
            try:
                for batch in (*islice(loader, steps), None):
                    events += [batch, loader.state_dict()]
                loader.load_state_dict(loader.state_dict())
                events += [(batch, loader.state_dict()) for batch in loader]
                events += [loader.stats()[name] for name in ("samples", "repeated")]
            except shardkit.InputError as error:  # The filter has left a lane nothing.
                events.append(str(error))
        return events

    assert history(Layout(layout.ranks, 0, layout.batch_size, threads=threads)) == history(layout)


def test_threads_inside_workers_change_nothing_either(dataset_of):
    plain, threaded = (
        train(drawing_loaders(dataset_of(50, 53), Layout(2, 2, threads=threads)), steps=9)
        for threads in (0, 3)
    )
    assert threaded == plain


def test_threads_make_batches_at_once_and_then_end(dataset_of):
    meeting, used = threading.Barrier(3, timeout=60), set()

    def meet(sample):
        used.add(threading.current_thread())
        meeting.wait()
        return sample

    assert len(list(shardkit.Loader(shardkit.Stream(dataset_of(9)).map(meet), threads=3))) == 9
    for thread in used:
        thread.join(60)
    assert [thread.is_alive() for thread in used] == [False] * 3


@settings(max_examples=40)
@given(st.data(), st.lists(layouts(), min_size=1, max_size=3), st.integers(0, 2), OPTIONS)
def test_a_sample_draws_alike_on_any_layout_and_after_any_resume(
    dataset_of, data, chain, epoch, options
):
    dataset = shardkit.Dataset(dataset_of(50, 2, 31, 7, 13))
    stream = shardkit.Stream(dataset, seed=options["seed"])
    stream.set_epoch(epoch)
    state = stream.state_dict() | {**options, "shuffle_bytes": 20_000}
    expected, seen = set(draws_of(augmented(stream))), []
    for layout in chain:
        steps = None if layout is chain[-1] else data.draw(st.integers(0, 3))
        ranks = drawing_loaders(dataset, layout, state, **options | {"shuffle_bytes": 20_000})
        batches, state = train(ranks, steps)
        seen += flat(batches)
        if state["epoch"] > epoch:
            break
    assert set(seen) == expected


def test_workers_views_and_get_batch_draw_as_a_plain_loop_does(dataset_of):
    dataset = shardkit.Dataset(dataset_of(20, 20))
    expected = draws_of(augmented(shardkit.Stream(dataset)))
    assert draws_of(augmented(shardkit.Stream(dataset)).get_batch(39)[0]) == expected
    assert set(flat(train(drawing_loaders(dataset, Layout(2, 2)))[0])) == set(expected)
    for size in (1, 4):
        repeats = drawing_loaders(dataset.subset([5, 5, 5, 9]), Layout(batch_size=size))
        assert set(flat(train(repeats)[0])) < set(expected)


def test_draws_differ_by_sample_stage_epoch_and_seed(dataset_of):
    streams = [augmented(shardkit.Stream(dataset_of(20), shuffle=False, seed=n)) for n in (0, 1)]
    numbers = flat(sample["draws"] for stream in streams for _ in range(3) for sample in stream)
    assert len(set(numbers)) == 2 * 3 * 19 * 2


def test_samples_made_of_one_draw_differently(dataset_of):
    stream = shardkit.Stream(dataset_of(5)).map(lambda sample: [sample] * 3).unlisted()
    drawn = draws_of(stream.random_map(draw))
    stream.set_epoch(0)
    assert flat(shardkit.Loader(stream.random_map(draw), 2, collate_fn=draws_of)) == drawn
    assert len(set(drawn)) == 15


@pytest.mark.parametrize("stage", ["shuffle", "batched"])
def test_random_map_is_refused_where_it_cannot_tell_the_sample(dataset_of, stage):
    with pytest.raises(shardkit.InputError, match=f"after `{stage}`"):
        getattr(shardkit.Stream(dataset_of(5)), stage)(2).random_map(draw)


@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"num_workers": 2}], ids=str)
def test_a_loop_after_an_error_goes_on_where_it_was(dataset_of, tmp_path, options):
    def fail_until_mended(sample):
        if number_of(sample) == 31 and not (tmp_path / "mended").exists():
            raise ConnectionError
        return sample

    def make():
        stream = shardkit.Stream(dataset_of(50), shuffle=False).map(fail_until_mended)
        return shardkit.Loader(stream, 2, collate_fn=numbers_of, **options)

    loader, seen = make(), []
    for _ in range(2):
        with pytest.raises(ConnectionError):
            seen.extend(loader)
    (tmp_path / "mended").touch()
    assert len(seen) > 2
    assert seen + list(loader) == list(make())
