"""Samples by position and by key, tags, views and preloading."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from torch.utils.data import DataLoader

import shardkit
from tests.support.numbered import flat, flip_bit, numbers_of, payload, write_numbered


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_any_sample_by_position_or_key(tmp_path, compression):
    dataset = shardkit.Dataset(write_numbered(tmp_path, [10, 1, 12], compression=compression))
    assert len(dataset) == 23
    assert dataset[17] == dataset["17"] == {"__key__": "17", "bin": payload(17), "cls": b"17"}
    assert numbers_of([dataset[-1], dataset[np.int32(10)]]) == [22, 10]
    assert numbers_of(dataset) == list(range(23))
    assert ("22" in dataset, "23" in dataset) == (True, False)
    dataset[3]["cls"] = "changed"
    assert dataset[3]["cls"] == b"3"


@pytest.mark.parametrize(
    ("index", "kind"), [(3, IndexError), (-4, IndexError), ("x", KeyError), (1.0, Exception)]
)
def test_a_sample_that_is_not_there(dataset_of, index, kind):
    with pytest.raises(kind) as caught:
        shardkit.Dataset(dataset_of(3))[index]
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), shardkit.InputError)


def test_a_key_that_two_shards_hold_is_not_guessed(tmp_path):
    for append in (False, True):
        with shardkit.Writer(tmp_path, append=append) as writer:
            writer.write({"__key__": "a", "cls": int(append)})
    with pytest.raises(shardkit.InputError, match="Samples 0, 1 all have the key 'a'"):
        shardkit.Dataset(tmp_path)["a"]


def test_a_folder_without_a_dataset(tmp_path):
    with pytest.raises(shardkit.InputError, match="no dataset"):
        shardkit.Dataset(tmp_path / "nothing")


def test_views_keep_their_order_and_nest(dataset_of):
    dataset = shardkit.Dataset(dataset_of(10, 10, 3))
    view = dataset.subset([22, 0, -2, 5])
    assert numbers_of(view) == [22, 0, 21, 5]
    assert numbers_of(view.subset(np.array([True, False, False, True]))) == [22, 5]
    assert numbers_of([view["5"], pickle.loads(pickle.dumps(view))[0]]) == [5, 22]
    assert "1" not in view
    assert len(dataset.subset([])) == 0
    for wrong in ([23], [-24], [0.5], [[1]], [True, False], "cls"):
        with pytest.raises(shardkit.InputError):
            dataset.subset(wrong)
    with pytest.raises(shardkit.InputError, match="no sample"):
        shardkit.Stream(dataset.subset([]))


@pytest.mark.parametrize(
    "part", [slice(8, 12), slice(-3, None), slice(None, None, -5), slice(20, 99), slice(5, 2)]
)
def test_a_slice_is_a_view(dataset_of, part):
    dataset, numbers = shardkit.Dataset(dataset_of(10, 10, 3)), list(range(23))
    assert numbers_of(dataset[part]) == numbers[part]
    assert numbers_of(dataset[1::2][part]) == numbers[1::2][part]


def test_keys_and_views_by_key_come_from_the_index_alone(dataset_of, tmp_path):
    folder = shutil.copytree(dataset_of(10, 10, 3), tmp_path / "copy")
    for shard in folder.glob("shard-*"):
        flip_bit(shard, 30)
    dataset = shardkit.Dataset(folder)
    with pytest.raises(shardkit.CorruptDataError):
        dataset[0]
    assert dataset.sample_keys() == [str(number) for number in range(23)]
    assert dataset.subset([22, 0, 22]).sample_keys() == ["22", "0", "22"]
    assert dataset.subset(["20", "0"]).sample_keys() == ["20", "0"]
    assert dataset[5:2].sample_keys() == []


def test_a_view_by_key(dataset_of):
    dataset = shardkit.Dataset(dataset_of(10, 10, 3))
    for kind in (list, tuple, np.array, lambda keys: np.array(keys, object), dict.fromkeys):
        assert numbers_of(dataset.subset(kind(["21", "3", "10"]))) == [21, 3, 10]
    assert numbers_of(dataset.subset({"3", "21", "10"})) == [10, 21, 3]
    assert numbers_of(dataset.subset([4, 4, 9]).subset(["9", "4", "9"])) == [9, 4, 9]
    with pytest.raises(shardkit.InputError, match="'3'"):
        dataset[5:].subset(["7", "3"])
    with pytest.raises(shardkit.InputError):
        dataset.subset(["7", 3])


def test_tags_keep_their_values_and_types(tmp_path):
    tags = [
        {"scene": "a", "n": 1, "mixed": 1},
        {"scene": "long", "n": 2**62, "mixed": "1", "rare": 0.5},
    ]
    for number, sample_tags in enumerate(tags):
        with shardkit.Writer(tmp_path, append=bool(number)) as writer:
            writer.write({"__key__": str(number), "txt": "", "__tags__": sample_tags})
    dataset = shardkit.Dataset(tmp_path)
    for name in ("scene", "n", "mixed", "rare"):
        assert dataset.tag(name).tolist() == [sample_tags.get(name) for sample_tags in tags]
    assert (dataset.tag("n").dtype, dataset.tag("scene").dtype.kind) == (np.int64, "U")
    assert dataset.subset([1, 1, 0]).tag("scene").tolist() == ["long", "long", "a"]
    with pytest.raises(shardkit.InputError, match="'mixed', 'n', 'rare', 'scene'"):
        dataset.tag("colour")


def test_it_is_a_map_style_dataset(dataset_of):
    dataset = shardkit.Dataset(dataset_of(10, 10, 3))
    batches = list(DataLoader(dataset, 5, shuffle=True, num_workers=2, collate_fn=numbers_of))
    assert sorted(flat(batches)) == list(range(23))


@pytest.mark.parametrize("start", ["fork", "forkserver"])
def test_a_preloaded_dataset_has_the_same_order_and_needs_no_shard(dataset_of, tmp_path, start):

    def batches(dataset, **options):
        stream = shardkit.Stream(dataset, shuffle_bytes=20_000)
        return list(shardkit.Loader(stream, 4, num_workers=2, collate_fn=numbers_of, **options))

    copy = shutil.copytree(dataset_of(40, 40, 20), tmp_path / "copy")
    expected, dataset = batches(copy), shardkit.Dataset(copy, preload=True)
    shutil.rmtree(copy)
    assert batches(dataset, multiprocessing_context=start) == expected
    assert numbers_of([pickle.loads(pickle.dumps(dataset))[99]]) == [99]


def test_reading_a_dataset_loads_no_torch(dataset_of):
    script = "import shardkit, sys; shardkit.Dataset(sys.argv[1])[0]; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, dataset_of(3)]) == b"False\n"
