"""Windows against NumPy's slices of the padded scene."""

import io
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from tests.support.scenes import Scene, check, loader, pack_tiles, unbatched

SHAPES = st.lists(st.tuples(st.integers(1, 22), st.integers(1, 22)), min_size=1, max_size=3)


@settings(max_examples=25)
@given(
    SHAPES,
    st.integers(2, 12),
    st.integers(1, 13),
    st.sampled_from(["reflect", 0, -5]),
    st.sampled_from([0, 3, None]),
    st.sampled_from([3, 1500]),
    st.data(),
)
def test_every_window_is_numpys(shapes, tile, size, fill, ignore, bands, data):
    # With many bands a scene has several cells. Fewer pixels keep that quick.
    shapes = shapes if bands == 3 else shapes[:1]
    scenes = {f"s{n}": Scene.made(*shape, seed=n, bands=bands) for n, shape in enumerate(shapes)}
    stride, how = data.draw(st.integers(1, size)), {"fill": fill, "unlabelled": ignore or 0}
    size, stride = (size, stride) if bands == 3 else (min(size, 4), min(stride, 4))
    with tempfile.TemporaryDirectory() as folder:
        tiles = pack_tiles(Path(folder), scenes, tile)

        def places_of(**options):
            windows = tiles.windows(size, fill=fill, ignore=ignore, **options)
            if not len(windows):
                return []
            batches = loader(windows, shuffle_bytes=data.draw(st.sampled_from([5_000, "64MB"])))
            places = check(unbatched(batches), scenes, **how)
            assert len(places) == len(windows)
            assert set(check(map(windows.__getitem__, (0, -1)), scenes, **how)) <= set(places)
            return places

        centres = [(s, r + size // 2, c + size // 2) for s, r, c in places_of(at="labels")]
        labelled = [(s, *at) for s in scenes for at in np.argwhere(scenes[s].labels != ignore)]
        assert sorted(centres) == labelled

        uncovered = {name: np.ones(scene.labels.shape, bool) for name, scene in scenes.items()}
        for name, row, col in places_of(at="grid", stride=stride):
            assert row % stride == col % stride == 0
            uncovered[name][row : row + size, col : col + size] = False
        assert not any(each.any() for each in uncovered.values())

        for name, *corner in places_of(at="random", count=data.draw(st.integers(1, 30))):
            room = np.maximum(np.subtract(scenes[name].labels.shape, size), 0)
            assert (np.clip(corner, 0, room) == corner).all()


def test_tiles_hold_each_pixel_once(tiles, scenes):
    assert len(tiles) == len(set(tiles.tag("tile"))) == 5 * 6 + 3 * 2
    assert (
        np.load(io.BytesIO(tiles["a/32_40"]["npy"])).tolist() == scenes["a"].cube[32:, 40:].tolist()
    )
    assert tiles.tag("height") @ tiles.tag("width") == 37 * 45 + 20 * 9


def test_a_scene_takes_little_more_than_its_cube(tmp_path):
    cube = np.random.default_rng(0).integers(2**16, size=(145, 145, 200), dtype="u2")
    pack_tiles(tmp_path, {"a": Scene(cube, Scene.made(145, 145).labels)}, tile=64)
    assert sum(file.stat().st_size for file in (tmp_path / "tiles").iterdir()) < 1.1 * cube.nbytes


def test_keys_and_tags_are_those_of_the_windows(tiles, scenes):
    windows = tiles.windows(5)
    every = windows.__getitems__(range(len(windows)))
    check(every[::50], scenes)
    assert windows.sample_keys() == [f"{w['scene']}/{w['row']}_{w['col']}" for w in every]
    assert windows.tag("cls").tolist() == [w["cls"] for w in every]
    assert windows.tag("scene").tolist() == [w["scene"] for w in every]
    tile_of = dict(zip(tiles.sample_keys(), tiles.tag("tile"), strict=True))
    holders = (f"{w['scene']}/{(w['row'] + 2) // 8 * 8}_{(w['col'] + 2) // 8 * 8}" for w in every)
    assert windows.tag("tile").tolist() == list(map(tile_of.get, holders))
    assert windows[every[77]["__key__"]]["npy"].tolist() == every[77]["npy"].tolist()


def test_random_windows_change_with_the_epoch_and_favour_no_place(tmp_path):
    scenes = {"a": Scene.made(6, 7), "b": Scene.made(5, 5, seed=1)}
    windows = pack_tiles(tmp_path, scenes, tile=2).windows(4, at="random", count=3)
    stream = shardkit.Stream(windows, seed=5)
    epochs = [sorted((w["scene"], w["row"], w["col"]) for w in stream) for _ in range(320)]
    assert epochs[0] == sorted(check(windows, scenes))
    counts = Counter(place for epoch in epochs for place in epoch)
    assert len(counts) == 3 * 4 + 2 * 2
    assert 35 < min(counts.values()) <= max(counts.values()) < 85


def test_windows_of_chosen_tiles(tiles, scenes):
    chosen = tiles.subset(["a/8_8", "a/8_16", "a/32_40"])
    inside = np.zeros((37, 45), bool)
    inside[8:16, 8:24] = inside[32:, 40:] = True

    centres = [[row + 4, col + 4] for _, row, col in check(chosen.windows(9), scenes)]
    assert sorted(centres) == np.argwhere(inside & (scenes["a"].labels > 0)).tolist()

    for _, row, col in check(chosen.windows(5, at="random", count=200), scenes):
        assert inside[row : row + 5, col : col + 5].sum() == 25

    uncovered = inside.copy()
    for _, row, col in check(chosen.windows(7, at="grid", fill=0), scenes, fill=0):
        assert inside[row : row + 7, col : col + 7].any()
        uncovered[row : row + 7, col : col + 7] = False
    assert not uncovered.any()


def test_labels_that_are_floats_keep_their_values(tmp_path):
    labels = np.array([[0, 2.5], [np.nan, -1]], "f4")
    tiles = pack_tiles(tmp_path, {"a": Scene(np.ones((2, 2, 3), "f4"), labels)}, tile=2)
    assert tiles.windows(3).tag("cls").tolist() == [2.5, -1]
    assert tiles.windows(3, ignore=-1).tag("cls").tolist() == [0, 2.5]
    assert np.isnan(tiles.windows(3, fill=np.nan)[0]["npy"][0]).all()
    with pytest.raises(shardkit.InputError, match="npy of float32 cannot hold"):
        tiles.windows(3, fill=-1e300)[0]


def test_a_window_is_the_callers_to_change(tiles, scenes):
    windows = tiles.windows(3)
    for window in [windows[0], *shardkit.Stream(windows[:2]), *loader(windows[:2])]:
        window["npy"][...] = 0
    check([windows[0], *shardkit.Stream(windows[:9])], scenes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda ds: ds.windows(0), "size is 0"),
        (lambda ds: ds.windows(10**6), "the limit is"),
        (lambda ds: ds.windows(3, at="center"), "expected 'labels', 'grid' or 'random'"),
        (lambda ds: ds.windows(3, stride=2), "stride is for at='grid'"),
        (lambda ds: ds.windows(3, at="grid", stride=4), "pixels between windows"),
        (lambda ds: ds.windows(3, at="random"), "needs count"),
        (lambda ds: ds.windows(3, fill="edge"), "a number or 'reflect'"),
        (lambda ds: ds.windows(3, ignore=[0, 1]), "a number or None"),
        (lambda ds: ds.windows(9, fill=0.5)[0], "npy of int32 cannot hold"),
        (lambda ds: ds.windows(9, fill=0, ignore=-1)[0], "label.npy of uint8 cannot hold"),
        (lambda ds: ds.windows(3).windows(3), "made from others"),
        (lambda ds: ds[:1].windows(9, at="random", count=1), "wholly inside"),
        (lambda ds: ds.windows(3, at="random", count=9).tag("tile"), "Choose the tiles first"),
        (lambda ds: ds.windows(3, at="random", count=9)[:2], "Choose the tiles first"),
        (lambda ds: ds.windows(3, at="random", count=9).folds(), "Choose the tiles first"),
    ],
)
def test_refusals(tiles, make, message):
    with pytest.raises(shardkit.ShardkitError, match=message):
        make(tiles)


def test_patches_and_unlabelled_tiles_are_refused_with_the_flag(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((8, 8, 3)))
    shardkit.pack(tmp_path / "a.npy", tmp_path / "patches", patch=4, tile=4)
    with pytest.raises(shardkit.InputError, match="--tile and no --patch"):
        shardkit.Dataset(tmp_path / "patches").windows(3, at="grid")
    shardkit.pack(tmp_path / "a.npy", tmp_path / "tiles", tile=4)
    tiles = shardkit.Dataset(tmp_path / "tiles")
    with pytest.raises(shardkit.InputError, match="--labels"):
        tiles.windows(3)
    assert set(tiles.windows(3, at="grid")[0]) == {"__key__", "npy", "scene", "row", "col"}
    with pytest.warns(UserWarning, match="already had"):
        shardkit.pack(tiles[:1], tmp_path / "tiles", append=True)
    with pytest.raises(shardkit.InputError, match="overlap"):
        shardkit.Dataset(tmp_path / "tiles").windows(3, at="grid")
