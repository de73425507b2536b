"""What an epoch holds, and when the next one begins."""

import copy
import multiprocessing
import random
import warnings
from itertools import groupby, islice

import numpy as np
import pytest
import torch
import webdataset as wds
from torch.utils.data import DataLoader

import shardkit
from tests.support.numbered import flat, number_of, numbered, numbers_of, write_small_shards
from tests.support.ranks import Layout, loaders, train

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
SMALL_WINDOWS = {"shuffle_bytes": 40_000}


def stock_loader(stream, **options):
    return wds.WebLoader(stream.batched(4, numbers_of), batch_size=None, **options)


def our_loader(stream, **options):
    return shardkit.Loader(stream, batch_size=4, collate_fn=numbers_of, **options)


either_loader = pytest.mark.parametrize("make", [stock_loader, our_loader])


@either_loader
@pytest.mark.parametrize("shards", [(64,), (10, 10, 4)])
def test_any_shards_serve_two_ranks_of_four_workers(dataset_of, make, shards):
    streams = [shardkit.Stream(dataset_of(*shards), rank=n, world_size=2) for n in (0, 1)]
    first, second = (list(make(stream, num_workers=4)) for stream in streams)
    assert len(first) == len(second)
    assert sorted(flat(first + second)) == list(range(sum(shards)))


def test_uneven_shards_give_equal_steps_with_no_repeat(dataset_of):
    batches, _ = train(loaders(dataset_of(10, 10, 3), Layout(ranks=2, workers=4)))
    assert sorted(flat(batches)) == list(range(23))


def test_the_length_is_the_number_of_batches_that_arrive(dataset_of):
    loader = shardkit.Loader(shardkit.Stream(dataset_of(103)), batch_size=10, num_workers=4)
    batches = list(loader)
    assert isinstance(loader, wds.WebLoader)
    assert len(batches) == len(loader) == 11
    assert sorted(int(key) for batch in batches for key in batch["__key__"]) == list(range(103))


def test_torchs_own_loader_batches_a_stream(dataset_of):
    stream = shardkit.Stream(dataset_of(103)).decode().to_tuple("cls")
    batches = [labels.tolist() for (labels,) in DataLoader(stream, batch_size=10, num_workers=2)]
    assert sorted(flat(batches)) == list(range(103))


def epochs(make, folder, count=3, rank=0, **options):
    loader = make(shardkit.Stream(folder, rank=rank, world_size=2, **SMALL_WINDOWS), **options)
    return [flat(loader) for _ in range(count)]


@either_loader
@pytest.mark.parametrize("persistent", [False, True])
def test_epochs_advance_by_themselves(dataset_of, make, persistent):
    folder, options = dataset_of(40, 40, 20), {"num_workers": 2, "persistent_workers": persistent}
    first, second = (epochs(make, folder, rank=rank, **options) for rank in (0, 1))
    assert [sorted(a + b) for a, b in zip(first, second, strict=True)] == [list(range(100))] * 3
    assert len({frozenset(epoch) for epoch in first}) == 3
    assert first == epochs(make, folder, num_workers=2)


@pytest.mark.parametrize(
    ("make", "start", "persistent"),
    [
        (stock_loader, "forkserver", False),
        (stock_loader, "spawn", True),
        (our_loader, "spawn", True),
        (our_loader, "forkserver", False),
    ],
)
@pytest.mark.slow
def test_every_start_method_gives_the_same_epochs(dataset_of, make, start, persistent):
    folder = dataset_of(40, 40, 20)
    options = {"multiprocessing_context": start, "persistent_workers": persistent}
    assert epochs(make, folder, 2, num_workers=2, **options) == epochs(
        make, folder, 2, num_workers=2
    )


def test_workers_agree_when_torch_is_seeded_before_each_pass(dataset_of):
    loader = stock_loader(shardkit.Stream(dataset_of(100)), num_workers=3)
    orders = []
    for _ in range(3):
        torch.manual_seed(0)
        next(iter(loader))
        torch.manual_seed(0)
        orders.append(tuple(flat(loader)))
    assert [sorted(order) for order in orders] == [list(range(100))] * 3
    assert len(set(orders)) == 3


def test_a_repeating_stream_keeps_its_workers_on_the_same_epochs(dataset_of):
    stream = shardkit.Stream(dataset_of(10)).map(number_of).repeat(40)
    seen = list(DataLoader(stream, batch_size=None, num_workers=3))
    assert sorted(seen) == sorted(list(range(10)) * 40)


def test_ranks_forked_from_one_stream_do_not_use_up_each_others_epochs(dataset_of, monkeypatch):
    stream, context = shardkit.Stream(dataset_of(100)), multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        process = context.Process(
            target=lambda: results.put(flat(stock_loader(stream, num_workers=2)))
        )
        process.start()
        process.join()
        assert process.exitcode == 0
    assert sorted(results.get() + results.get()) == list(range(100))


def test_the_global_random_state_does_not_matter(dataset_of):
    seen = []
    for rank, loader in enumerate(loaders(dataset_of(50, 50), Layout(ranks=2))):
        random.seed(rank), np.random.seed(rank), torch.manual_seed(rank)
        seen += flat(loader)
    assert sorted(seen) == list(range(100))


@either_loader
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_set_epoch_on_any_copy_of_the_stream_overrides(dataset_of, make, options):
    stream = shardkit.Stream(dataset_of(50))
    loader = make(stream, **options)
    orders = [flat(loader) for _ in range(3)]
    stream.set_epoch(1)
    assert [flat(loader), flat(loader)] == orders[1:]


def test_a_peek_changes_nothing_and_a_longer_pass_ends_the_epoch(dataset_of):
    reference, loader = (our_loader(shardkit.Stream(dataset_of(50))) for _ in range(2))
    first, _, third = (list(reference) for _ in range(3))
    assert next(iter(loader)) == first[0]
    assert list(loader) == first
    list(islice(loader, 2))
    assert list(loader) == third
    loader.set_epoch(0)
    assert list(loader) == first


def test_a_replaced_pass_cannot_go_on(dataset_of):
    loader = our_loader(shardkit.Stream(dataset_of(50)))
    old = iter(loader)
    next(old), iter(loader)
    with pytest.raises(shardkit.InputError, match="newer pass"):
        next(old)


def test_drop_last_drops_other_samples_in_each_epoch(dataset_of):
    stream = shardkit.Stream(dataset_of(11), shuffle_shards=1)
    loader = our_loader(stream, drop_last=True)
    assert set(flat(flat(loader) for _ in range(8))) == set(range(11))


def test_unshuffled_samples_come_in_order(dataset_of):
    dataset = shardkit.Dataset(dataset_of(10, 10, 3))
    assert numbers_of(shardkit.Stream(dataset, shuffle=False, shuffle_bytes=1)) == list(range(23))
    chosen = [22, 3, 3, 15, 0]
    assert numbers_of(shardkit.Stream(dataset.subset(chosen), shuffle=False)) == chosen
    assert sorted(numbers_of(shardkit.Stream(dataset.subset(chosen)))) == sorted(chosen)


def test_one_shard_at_a_time_is_strictly_shard_local(dataset_of):
    order = numbers_of(shardkit.Stream(dataset_of(*(9,) * 11), shuffle_shards=1))
    shards = [shard for shard, _ in groupby(number // 9 for number in order)]
    assert sorted(shards) == list(range(11)) != shards
    assert order[:9] != sorted(order[:9])


@pytest.fixture(scope="module")
def sorted_by_class(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sorted")
    for label in range(10):
        samples = [{**numbered(label * 100 + n), "__tags__": {"cls": label}} for n in range(100)]
        write_small_shards(folder, samples, "1MB", block_size=8192, append=label > 0)
    return folder


def test_batches_mix_shards_that_each_hold_one_class(sorted_by_class):
    with pytest.warns(UserWarning, match="sorted by class"):
        [loader] = loaders(sorted_by_class, Layout(batch_size=32), shuffle_bytes=400_000)
    assert np.mean([len({number // 100 for number in batch}) for batch in loader]) > 7


@pytest.mark.parametrize(("label", "warned"), [(lambda n: n // 100, 1), (lambda n: n % 10, 0)])
def test_classes_sorted_in_a_field_with_no_tag_get_the_warning_once(tmp_path, label, warned):
    samples = [{**numbered(n), "cls": label(n)} for n in range(1000)]
    write_small_shards(tmp_path, samples, "1MB", block_size=16_384)
    stream = shardkit.Stream(tmp_path, shuffle_bytes=1_200_000)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [len(list(stream)) for _ in range(2)] == [1000, 1000]
    assert sum("sorted by class" in str(each.message) for each in caught) == warned


def test_no_warning_of_mixing_where_it_is_good_or_not_wanted(sorted_by_class):
    with warnings.catch_warnings(action="error"):
        shardkit.Stream(sorted_by_class)
        shardkit.Stream(sorted_by_class, shuffle=False, shuffle_bytes=400_000)


def test_pinned_lanes_hold_with_workers_and_refuse_other_layouts(dataset_of):
    folder, options = dataset_of(50, 2, 31, 7, 13), {"lanes": 4, **SMALL_WINDOWS}
    whole, _ = train(loaders(folder, Layout(), **options))
    before, state = train(loaders(folder, Layout(ranks=1, workers=2), **options), steps=6)
    after, _ = train(loaders(folder, Layout(ranks=2, workers=2), state, **options))
    assert before + after == whole
    with pytest.raises(shardkit.InputError, match="lanes is 4"):
        loaders(folder, Layout(ranks=3), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"rank": 2, "world_size": 2},
        {"rank": 1},
        {"shuffle": 1000},
        {"shuffle_bytes": "many"},
        {"shuffle_shards": 0},
        {"lanes": 1.5},
        {"seed": None},
    ],
)
def test_a_wrong_option_is_named(dataset_of, options):
    with pytest.raises(shardkit.InputError, match=next(iter(options))):
        shardkit.Stream(dataset_of(3), **options)


def test_a_rank_must_be_known_by_the_first_pass_and_no_sooner(dataset_of, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")  # As Lightning does, before it starts its process group.
    loader = our_loader(shardkit.Stream(dataset_of(10)))
    with pytest.raises(shardkit.InputError, match="RANK"):
        iter(loader)
    monkeypatch.setenv("RANK", "1")
    assert len(flat(loader)) == 5


def test_a_new_loader_goes_on_after_the_last_one(dataset_of):
    reference, stream = our_loader(shardkit.Stream(dataset_of(50))), shardkit.Stream(dataset_of(50))
    first, second, _, fourth = (list(reference) for _ in range(4))
    next(iter(stream)), next(iter(our_loader(stream)))
    assert [list(our_loader(stream.map(dict))) for _ in range(2)] == [first, second]
    list(islice(our_loader(stream), 2))
    assert list(our_loader(stream)) == fourth


def test_persistent_workers_stay_on_one_epoch_when_only_some_wrap_around(dataset_of):
    stream = shardkit.Stream(dataset_of(103)).map(number_of).with_epoch(52)
    loader = DataLoader(stream, batch_size=None, num_workers=2, persistent_workers=True)
    passes = [tuple(loader) for _ in range(3)]
    assert [(len(seen), len(set(seen))) for seen in passes] == [(104, 103)] * 3
    assert len(set(passes)) == 3


def test_ranks_stay_on_one_epoch_when_only_some_wrap_around(dataset_of):
    first, second = (
        shardkit.Stream(dataset_of(100), rank=rank, world_size=2).map(number_of).repeat()
        for rank in (0, 1)
    )
    assert len(set(islice(first, 150))) > 50
    next(iter(second))
    assert sorted([*islice(first, 50), *islice(second, 50)]) == list(range(100))


def test_a_counted_repeat_is_so_many_epochs_and_an_empty_one_ends(dataset_of):
    plain, repeated = (shardkit.Stream(dataset_of(10)).map(number_of) for _ in range(2))
    repeated.repeat(2)
    assert flat([repeated] * 2) == flat([plain] * 4)
    assert list(plain.select(lambda _: False).repeat()) == []


def test_a_loader_with_persistent_workers_can_be_copied(dataset_of):
    loader = our_loader(shardkit.Stream(dataset_of(20)), num_workers=1, persistent_workers=True)
    assert list(loader) != list(copy.deepcopy(loader)) == list(loader)
