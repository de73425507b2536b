"""Each sample once, equal steps, and an order that depends on nothing but its settings."""

from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import shardkit
from tests.support.numbered import flat
from tests.support.ranks import Layout, loaders, train
from tests.support.strategies import OPTIONS, datasets, layouts


def padding(samples, layout):
    """The repeats that are allowed: only as many as it takes to give each rank a batch."""
    return -samples % layout.ranks if layout.batch_size == 1 or samples < layout.ranks else 0


@settings(max_examples=150)
@given(st.data(), layouts(drop_last=(False, True)), OPTIONS)
def test_an_epoch_holds_each_sample_once_in_equal_steps(dataset_of, data, layout, options):
    dataset, numbers = data.draw(datasets(dataset_of))
    step = layout.ranks * layout.batch_size
    if layout.drop_last and len(numbers) < step:
        with pytest.raises(shardkit.InputError, match="no step"):
            loaders(dataset, layout, **options)
        return
    ranks = loaders(dataset, layout, **options)
    batches, state = train(ranks)
    seen = flat(batches)
    assert [len(loader) for loader in ranks] == [len(batches) // layout.ranks] * layout.ranks
    assert all(1 <= len(batch) <= layout.batch_size for batch in batches)
    assert all(len(batch) == layout.batch_size for batch in batches[: -2 * layout.ranks])
    assert (state["epoch"], state["stretches"]) == (1, [])
    if layout.drop_last:
        assert len(set(seen)) == len(seen) == len(numbers) // step * step
        assert set(seen) <= set(numbers)
    else:
        assert set(seen) == set(numbers)
        repeats = sum(loader.stats()["repeated"] for loader in ranks)
        assert len(seen) - len(numbers) == repeats == padding(len(numbers), layout)


@settings(max_examples=60)
@given(st.data(), layouts(), OPTIONS)
def test_without_padding_no_sample_repeats(dataset_of, data, layout, options):
    dataset, numbers = data.draw(datasets(dataset_of))
    ranks = loaders(dataset, layout, pad=False, **options)
    by_rank = [list(loader) for loader in ranks]
    assert sorted(flat(flat(by_rank))) == numbers
    assert list(map(len, by_rank)) == list(map(len, ranks))


@settings(max_examples=80)
@given(st.data(), layouts(drop_last=(False, True)), OPTIONS)
def test_the_same_layout_resumes_with_the_same_batches(dataset_of, data, layout, options):
    dataset, numbers = data.draw(datasets(dataset_of))
    assume(not layout.drop_last or len(numbers) >= layout.ranks * layout.batch_size)
    whole, _ = train(loaders(dataset, layout, **options))
    pieces, state = [], None
    while len(pieces) < len(whole):
        steps = data.draw(st.integers(1, len(whole)))
        batches, state = train(loaders(dataset, layout, state, **options), steps)
        pieces += batches
    assert pieces == whole


def check_a_chain_of_layouts(dataset, numbers, chain, options):
    unread, state = set(numbers), None
    for layout, steps, lanes in [*chain, (Layout(), None, None)]:
        if layout.drop_last and len(unread) < (lanes or layout.ranks) * layout.batch_size:
            continue
        ranks = loaders(dataset, layout, state, lanes=lanes, **options)
        batches, state = train(ranks, steps)
        seen = Counter(flat(batches))
        repeats = sum(loader.stats()["repeated"] for loader in ranks)
        if not repeats:
            assert set(seen) <= unread
        assert seen.total() - len(set(seen) & unread) <= repeats < (lanes or layout.ranks)
        unread -= set(seen)
        if state["epoch"] or not unread:  # With pinned lanes, only padding may be left.
            dropped = (lanes or layout.ranks) * layout.batch_size if layout.drop_last else 1
            assert len(unread) < dropped
            return
    raise AssertionError("the epoch did not end")


@settings(max_examples=150)
@given(st.data(), OPTIONS)
def test_any_chain_of_layouts_reads_exactly_the_unread_samples(dataset_of, data, options):
    dataset, numbers = data.draw(datasets(dataset_of))
    chain = []
    for layout in data.draw(st.lists(layouts(drop_last=(False, False, True)), max_size=4)):
        lanes = data.draw(st.sampled_from([None, layout.ranks * 2, layout.ranks * 3]))
        chain.append((layout, data.draw(st.integers(0, 4)), lanes))
    check_a_chain_of_layouts(dataset, numbers, chain, options)


@settings(max_examples=6)
@given(st.data(), OPTIONS)
def test_a_chain_of_layouts_with_real_workers(dataset_of, data, options):
    dataset = shardkit.Dataset(dataset_of(50, 2, 31, 7, 13))
    drawn = data.draw(st.lists(layouts(workers=(1, 2, 3)), min_size=2, max_size=2))
    chain = [(layout, data.draw(st.integers(1, 3)), None) for layout in drawn]
    check_a_chain_of_layouts(dataset, range(103), chain, options)


@settings(max_examples=80)
@given(st.data(), st.integers(1, 5), OPTIONS)
def test_pinned_lanes_give_the_same_batches_on_any_layout(dataset_of, data, batch_size, options):
    dataset, _ = data.draw(datasets(dataset_of))
    runs = [
        train(loaders(dataset, Layout(ranks, 0, batch_size), lanes=6, **options))[0]
        for ranks in (1, 2, 3, 6)
    ]
    assert runs == [runs[0]] * 4


@settings(max_examples=60)
@given(st.data(), st.integers(1, 4), OPTIONS)
def test_a_plain_loop_gives_each_rank_equally_many_samples(dataset_of, data, ranks, options):
    dataset, numbers = data.draw(datasets(dataset_of))
    lanes = data.draw(st.sampled_from([None, 3 * ranks]))
    by_rank = [
        [
            int(sample["__key__"])
            for sample in shardkit.Stream(
                dataset, rank=rank, world_size=ranks, lanes=lanes, **options
            )
        ]
        for rank in range(ranks)
    ]
    assert len(set(map(len, by_rank))) == 1
    assert set(flat(by_rank)) == set(numbers)
    assert len(flat(by_rank)) == len(numbers) + -len(numbers) % (lanes or ranks)
