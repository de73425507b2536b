"""Windows stream, mix, fold and resume like any dataset."""

import io
import json
import pickle
import tracemalloc
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import webdataset

import shardkit
from tests.support.scenes import Scene, check, loader, pack_tiles, unbatched


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A scene of several cells."""
    scenes = {"a": Scene.made(40, 48, bands=2048)}
    return pack_tiles(tmp_path_factory.mktemp("wide"), scenes, tile=8), scenes


def places(batches):
    return [(w["__key__"], w["row"], w["col"]) for w in unbatched(batches)]


@pytest.mark.parametrize(
    "options", [{}, {"at": "grid", "stride": 2}, {"at": "random", "count": 500}]
)
def test_an_epoch_resumes_on_other_ranks(tiles, options):
    def ranks(count):
        windows = tiles.windows(5, **options)
        return [
            loader(windows, rank=n, world_size=count, shuffle_bytes=9_000) for n in range(count)
        ]

    [whole], first, second = ranks(1), ranks(2), ranks(3)
    for each in [whole, *first]:
        each.set_epoch(1)
    seen = [place for each in first for place in places(islice(each, 4))]
    for each in second:
        each.load_state_dict(json.loads(json.dumps(first[0].state_dict())))
        seen += places(each)
    assert sorted(seen) == sorted(places(whole))


def test_a_checkpoint_knows_its_windows(tiles):
    stopped = loader(tiles.windows(5))
    next(iter(stopped))
    for other in (tiles.windows(7), tiles.windows(5, ignore=3), tiles[1:].windows(5)):
        with pytest.raises(shardkit.CheckpointError):
            loader(other).load_state_dict(stopped.state_dict())


def test_workers_threads_and_stages(tiles, scenes):
    windows = pickle.loads(pickle.dumps(tiles.windows(4)))
    stream = shardkit.Stream(windows).decode().random_map(lambda window, _: window)
    batches = shardkit.Loader(stream, 64, num_workers=2, threads=2, arrays="numpy")
    assert len(set(check(unbatched(batches), scenes))) == len(windows)


def test_classes_are_balanced_by_a_mix_and_kept_apart_by_buckets(tiles, scenes):
    windows = tiles.windows(3)
    by_class = {str(cls): windows.subset(windows.tag("cls") == cls) for cls in (3, 7)}
    mixed = list(unbatched(loader(shardkit.Mix(by_class, weights={"3": 3, "7": 1}, samples=200))))
    check(mixed, scenes)
    assert Counter(int(window["cls"]) for window in mixed) == {3: 150, 7: 50}
    bucketed = shardkit.Loader(shardkit.Stream(windows), 64, bucket_by="scene", arrays="numpy")
    assert all(len(set(batch["scene"])) == 1 for batch in bucketed)


def test_planning_reads_no_tile_and_an_epoch_reads_each_once(tmp_path):
    cube = np.random.default_rng(0).integers(2**16, size=(40, 40, 200), dtype="u2")
    tiles = pack_tiles(tmp_path, {"a": Scene(cube, np.ones((40, 40), "u1"))}, tile=8)
    batches = loader(tiles.windows(9), 400)
    assert sum(len(batch["cls"]) for batch in batches) == 1600
    assert cube.nbytes < batches.stats()["fetched_bytes"] < 1.15 * cube.nbytes
    with open(next((tmp_path / "tiles").glob("shard-*")), "r+b") as shard:
        shard.write(bytes(cube.nbytes))
    assert len(shardkit.Dataset(tmp_path / "tiles").windows(9).tag("cls")) == 1600


@pytest.mark.filterwarnings("ignore:This view is read in the order")
def test_a_scene_larger_than_the_shuffle_window(wide):
    tiles, scenes = wide
    windows = tiles.windows(3)
    for view in (windows[::7], windows[::-7]):
        for shuffle in (True, False):
            batches = list(loader(view, shuffle=shuffle, shuffle_bytes="3MB"))
            check(islice(unbatched(batches), 0, None, 9), scenes)
            keys = [key for batch in batches for key in batch["__key__"]]
            assert (sorted if shuffle else list)(keys) == (sorted if shuffle else list)(
                view.sample_keys()
            )


def test_damage_costs_the_windows_that_show_the_tile(tmp_path):
    cube = np.random.default_rng(0).integers(2**16, size=(24, 24, 200), dtype="u2")
    scenes = {"a": Scene(cube, np.ones((24, 24), "u1"))}
    windows = pack_tiles(tmp_path, scenes, tile=8).windows(3)
    shard = next((tmp_path / "tiles").glob("shard-*"))
    shard.write_bytes(shard.read_bytes().replace(cube[9, 9].tobytes(), bytes(400)))
    with pytest.raises(shardkit.CorruptDataError):
        list(shardkit.Stream(windows))
    kept = check(shardkit.Stream(windows, handler=webdataset.ignore_and_continue), scenes)
    assert len(set(kept)) == 24 * 24 - 10 * 10


@pytest.mark.parametrize("options", [{"size": 4}, {"size": 3, "at": "grid", "stride": 2}])
def test_folds_leave_out_exactly_the_windows_that_share_a_pixel(tiles, options):
    windows = tiles.windows(**options)
    # No value of the cubes comes twice, so it names its pixel.
    pixels = {w["__key__"]: set(w["npy"][..., 0].flat) for w in shardkit.Stream(windows)}
    folds, validated, lost = windows.folds(5, group_by="tile"), [], []
    for train, val in folds:
        shown = set().union(*map(pixels.get, val.sample_keys()))
        assert set(train.sample_keys()) == {key for key in pixels if not pixels[key] & shown}
        validated += val.sample_keys()
        lost.append(str(len(windows) - len(train) - len(val)))
    assert sorted(validated) == sorted(pixels)
    assert f"leave out {'; '.join(lost)} training windows" in repr(folds)


def test_folds_share_no_pixel_in_a_large_scene(tmp_path):
    labels = (np.random.default_rng(0).random((600, 300)) < 0.01).astype("u1")
    tiles = pack_tiles(tmp_path, {"a": Scene.made(600, 300, bands=1)._replace(labels=labels)}, 64)
    windows = tiles.windows(11, fill=0)
    corners = {w["__key__"]: (w["row"], w["col"]) for w in shardkit.Stream(windows)}
    every = np.array(list(corners.values()))
    for train, val in windows.folds(3, group_by="tile", stratify_by="cls"):
        gaps = np.abs(every[:, None] - list(map(corners.get, val.sample_keys()))).max(axis=2)
        assert set(train.sample_keys()) == set(np.array(list(corners))[gaps.min(axis=1) >= 11])


def test_folds_warn_when_most_training_windows_go(tiles):
    with pytest.warns(UserWarning, match=r"leaves out [\d,]+ of its [\d,]+ training windows"):
        tiles.windows(13).folds(5, group_by="tile")


@pytest.mark.filterwarnings("error")
def test_folds_that_share_pixels_warn_at_the_callers_line(tiles):
    with pytest.warns(UserWarning, match="share pixels.*group_by='tile'") as heard:
        tiles.windows(3).folds(5)
    assert [warning.filename for warning in heard] == [__file__]
    tiles.windows(1).folds(5)


def first_band(tile):
    return {**tile, "npy": np.asfortranarray(np.load(io.BytesIO(tile["npy"]))[..., :1] / 2)}


def test_tiles_stay_tiles_through_precompute(tiles, scenes, tmp_path):
    reduced = {name: scene._replace(cube=scene.cube[..., :1] / 2) for name, scene in scenes.items()}
    windows = shardkit.precompute(tiles, first_band, tmp_path).windows(9)
    assert len(check(shardkit.Stream(windows), reduced)) == len(tiles.windows(9))


def test_windows_are_packed_only_with_a_function(tiles, tmp_path):
    windows = tiles.windows(3)[:40]
    with pytest.raises(shardkit.InputError, match="only with an `fn`"):
        shardkit.pack(windows, tmp_path / "none")
    shardkit.pack(
        windows,
        tmp_path / "cut",
        fn=lambda w: {"__key__": w["__key__"], "npy": w["npy"]},
        workers=1,
    )
    cut = shardkit.Dataset(tmp_path / "cut")
    assert sorted(cut.tag("cls")) == sorted(windows.tag("cls"))
    assert (
        np.load(io.BytesIO(cut[windows[5]["__key__"]]["npy"])).tolist()
        == windows[5]["npy"].tolist()
    )


def test_appended_removed_and_relabelled_tiles(tmp_path):
    scenes, dest = {"a": Scene.made(12, 12), "b": Scene.made(9, 5, seed=1)}, tmp_path / "tiles"
    stopped = loader(pack_tiles(tmp_path / "a", {"a": scenes["a"]}, 4, dest).windows(3))
    list(stopped)
    grown = loader(pack_tiles(tmp_path / "b", {"b": scenes["b"]}, 6, dest, append=True).windows(3))
    grown.load_state_dict(stopped.state_dict())
    before = check(unbatched(grown), scenes)
    assert len(before) == sum(np.count_nonzero(scene.labels) for scene in scenes.values())

    shardkit.remove(dest, ["a/4_4"])
    with pytest.warns(UserWarning, match="lacks tiles of 'a'"):
        after = check(shardkit.Dataset(dest).windows(3), scenes)
    assert set(after) == {p for p in before if p[0] == "b" or not 2 <= min(p[1:]) <= max(p[1:]) < 8}

    def relabel(tile):
        return {"__key__": tile["__key__"], "label.npy": np.load(io.BytesIO(tile["label.npy"])) + 1}

    tiles = shardkit.Dataset(dest)
    with pytest.warns(UserWarning, match="label.npy"):
        shardkit.pack(
            tiles.subset(tiles.tag("scene") == "b"), dest, fn=relabel, join=True, workers=1
        )
    tiles, scenes["b"] = shardkit.Dataset(dest), scenes["b"]._replace(labels=scenes["b"].labels + 1)
    assert len(check(tiles.subset(tiles.tag("scene") == "b").windows(3), scenes)) == 9 * 5


@pytest.mark.parametrize("how", ["remove", "purge", "precompute"])
def test_a_scene_keeps_its_size_without_its_last_tiles(tmp_path, how):
    scenes, gone = {"a": Scene.made(12, 10)}, ["a/8_0", "a/8_4", "a/8_8"]
    tiles = pack_tiles(tmp_path, scenes, tile=4)
    if how == "precompute":
        tiles = shardkit.precompute(tiles.subset(tiles.tag("row") < 8), first_band, tmp_path / "c")
        scenes = {"a": scenes["a"]._replace(cube=scenes["a"].cube[..., :1] / 2)}
    else:
        shardkit.remove(tmp_path / "tiles", gone, purge=how == "purge")
        tiles = shardkit.Dataset(tmp_path / "tiles")
    with pytest.warns(UserWarning, match="lacks tiles of 'a'"):
        assert len(check(tiles.windows(3, ignore=None), scenes)) == 7 * 10


def test_a_tile_that_lacks_its_neighbours_field_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((4, 8, 3)))
    shardkit.pack(tmp_path / "a.npy", dest := tmp_path / "tiles", tile=4)
    labelled = [{"__key__": "a/0_4", "label.npy": np.ones((4, 4), "u1")}]
    shardkit.pack(labelled, dest, join=True, workers=1)
    with pytest.raises(shardkit.InputError, match="its neighbours"):
        shardkit.Dataset(dest, fields=["label.npy"]).windows(8, at="grid")[0]


def test_a_stream_takes_no_memory_for_each_window(tmp_path):
    scene = Scene(np.zeros((1000, 1000, 1), "u1"), np.ones((1000, 1000), "u1"))
    windows = pack_tiles(tmp_path, {"a": scene}, tile=250).windows(3)
    tracemalloc.start()
    shardkit.Stream(windows, shuffle_bytes="1MB")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(windows)
