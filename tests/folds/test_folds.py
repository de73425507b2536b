import io
import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from shardkit.dataset.fold_balance import deal
from shardkit.errors import ShardkitWarning


def tagged(folder, **tags):
    with shardkit.Writer(folder, block_size="8kB") as writer:
        for number, values in enumerate(zip(*tags.values(), strict=True)):
            own = {"n": number, **dict(zip(tags, values, strict=True))}
            writer.write({"__key__": str(number), "cls": number, "__tags__": own})
    return shardkit.Dataset(folder)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Sixty scenes of 1 to 29 samples, each mostly of one class."""
    scene = [n for n in range(60) for _ in range(1 + n * 7 % 29)]
    label = [(s + (at % 5 == 0)) % 3 for at, s in enumerate(scene)]
    return tagged(tmp_path_factory.mktemp("scenes"), scene=[f"s{n}" for n in scene], label=label)


def validated(folds):
    return [val.tag("n").tolist() for _, val in folds]


@pytest.mark.parametrize("group_by", [None, "scene"])
@pytest.mark.parametrize("stratify_by", [None, "label"])
def test_each_sample_is_validated_once_and_trained_on_otherwise(scenes, group_by, stratify_by):
    folds = scenes.folds(5, group_by=group_by, stratify_by=stratify_by)
    everything = list(range(len(scenes)))
    assert sorted(n for fold in validated(folds) for n in fold) == everything
    for train, val in folds:
        assert sorted([*train.tag("n"), *val.tag("n")]) == everything
        assert (np.diff(train.tag("n")) > 0).all()
        assert (np.diff(val.tag("n")) > 0).all()
        assert abs(len(val) - len(scenes) / 5) <= (3 if group_by else 1)
        if group_by:
            assert not set(train.tag("scene")) & set(val.tag("scene"))
        if stratify_by:
            shares = np.bincount(val.tag("label")) - np.bincount(scenes.tag("label")) / 5
            assert abs(shares).max() <= (3 if group_by else 1)


@pytest.mark.filterwarnings("ignore:Patches of 8")
def test_overlapping_patches_share_no_pixel_across_a_fold(tmp_path):
    """Each pixel's value is its own number, in two scenes whose edges cut tiles short."""
    for number, scene in enumerate(np.arange(2 * 70 * 90, dtype=np.int32).reshape(2, 70, 90, 1)):
        np.save(tmp_path / f"scene{number}.npy", scene)
    shardkit.pack(sorted(tmp_path.glob("*.npy")), tmp_path / "ds", patch=8, stride=3, tile=20)
    ds = shardkit.Dataset(tmp_path / "ds")

    def pixels(view):
        return np.unique([np.load(io.BytesIO(sample["npy"])) for sample in view])

    keys = []
    for train, val in ds.folds(5, group_by="tile"):
        assert not np.intersect1d(pixels(train), pixels(val)).size
        keys += [sample["__key__"] for sample in val]
    assert sorted(keys) == sorted(sample["__key__"] for sample in ds)
    assert np.intersect1d(*map(pixels, ds.folds(5)[0])).size  # Without groups, they do leak.


def test_folds_are_pinned_and_follow_the_seed(scenes):
    firsts = [
        fold[:3] for fold in validated(scenes.folds(3, group_by="scene", stratify_by="label"))
    ]
    assert firsts == [[75, 76, 77], [0, 1, 2], [9, 10, 11]]
    for group_by in (None, "scene"):
        splits = [validated(scenes.folds(group_by=group_by, seed=seed)) for seed in (0, 1, 2, 0)]
        assert len({frozenset(map(tuple, split)) for split in splits}) == 3


def test_another_process_finds_the_same_folds(tmp_path):
    ds = tagged(tmp_path, mixed=[[None, "a", 3, "b", 2.5, "c", 7][n % 7] for n in range(70)])
    script = (
        "import shardkit, sys; folds = shardkit.Dataset(sys.argv[1]).folds(3, group_by='mixed');"
        "print([val.tag('n').tolist() for _, val in folds])"
    )
    variables = {**os.environ, "PYTHONHASHSEED": "5"}
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=variables)
    with pytest.warns(ShardkitWarning, match="missing from 10 samples"):
        assert output.decode().strip() == str(validated(ds.folds(3, group_by="mixed")))


def test_folds_of_an_unsorted_view_with_repeats(scenes):
    view = scenes.subset([*range(99, 39, -1), *range(50, 60)])
    for train, val in view.folds(4):
        assert not set(train.tag("n")) & set(val.tag("n"))
        assert sorted([*train.tag("n"), *val.tag("n")]) == sorted(view.tag("n"))
        assert (np.diff(val.tag("n")) >= 0).all()
    inner, _ = scenes.folds(5, group_by="scene")[0][0].folds(3, group_by="scene")[-1]
    assert pickle.loads(pickle.dumps(inner))[0] == inner[0]


def test_samples_without_a_group_stay_together(tmp_path):
    ds = tagged(tmp_path, site=[None, 1.0, 2.0, float("nan"), 3.0, 3.0] * 4)
    with pytest.warns(ShardkitWarning, match="missing from 8 samples"):
        folds = validated(ds.folds(3, group_by="site"))
    assert list(range(0, 24, 3)) in folds


def test_a_rare_class_and_uneven_groups_are_warned_of(tmp_path):
    ds = tagged(tmp_path, site=[0] * 20 + [1, 2, 3, 4], label=["a", None] * 11 + ["b"] * 2)
    with pytest.warns(ShardkitWarning, match=r"1 value of 'label'.*'b'"):
        ds.folds(3, stratify_by="label")
    with pytest.warns(ShardkitWarning, match="2 to 20 samples"):
        ds.folds(3, group_by="site")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 4, "group_by": "label"}, r"3 values: 0, 1, 2\..*'n', 'scene'"),
        ({"group_by": "tile"}, "no tag 'tile'. Its tags are 'label', 'n', 'scene'"),
        ({"stratify_by": "cls"}, "no tag 'cls'"),
        ({"group_by": [1, 2]}, "name of a tag"),
        ({"k": 1}, "2 or more"),
        ({"k": 10_000}, "10,000 samples or more"),
        ({"seed": None}, "seed"),
    ],
)
def test_errors_say_what_there_is(scenes, arguments, message):
    with pytest.raises(shardkit.InputError, match=message):
        scenes.folds(**arguments)


def test_folds_are_a_sequence(scenes):
    folds = scenes.folds(4)
    assert len(folds) == len(list(folds)) == 4
    assert validated(folds[2:]) == validated([folds[2], folds[-1]])
    with pytest.raises(IndexError, match="0 to 3"):
        folds[4]
    with pytest.raises(shardkit.InputError, match="there are 0"):
        scenes.subset([]).folds()


def test_scikit_learns_splitters_work_as_they_are(scenes):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from sklearn.model_selection import GroupKFold
    for train, val in GroupKFold(3).split(scenes, groups=scenes.tag("scene")):
        assert not set(scenes.subset(train).tag("scene")) & set(scenes.subset(val).tag("scene"))


@settings(max_examples=60)
@given(st.lists(st.integers(1, 300), min_size=7, max_size=40), st.integers(2, 7), st.integers(0, 9))
def test_no_move_of_a_group_would_even_the_folds_out(sizes, k, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    folds = deal(groups, np.zeros_like(groups), k, seed)
    loads = np.bincount(folds, sizes, minlength=k)
    assert loads.min() > 0
    assert all(loads[fold] - size <= loads.min() for fold, size in zip(folds, sizes, strict=True))


def test_very_many_groups_beside_a_few_giants():
    sizes = np.concatenate([[60_000, 50_000, 9_000], 1 + np.arange(200_000) % 3])
    groups = np.repeat(np.arange(len(sizes)), sizes)
    classes = np.where(groups < 3, np.arange(len(groups)), groups // 3) % 10
    folds = deal(groups, classes, 5, 0)[groups]
    table = np.bincount(folds * 10 + classes).reshape(5, 10)
    assert abs(table / table.mean(axis=0) - 1).max() < 0.01
