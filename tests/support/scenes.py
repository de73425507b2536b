"""Small labelled scenes, and NumPy's windows of them."""

from typing import NamedTuple

import numpy as np

import shardkit


class Scene(NamedTuple):
    cube: np.ndarray
    labels: np.ndarray

    @classmethod
    def made(cls, height, width, seed=0, bands=3, dtype="i4"):
        """Every value of the cube is different, and a third of the pixels have no label."""
        cube = np.arange(height * width * bands).reshape(height, width, bands) + 100_000 * seed
        labels = np.random.default_rng(seed).choice([0, 3, 7], (height, width))
        return cls(cube.astype(dtype), labels.astype("u1"))

    def window(self, row, col, size, fill="reflect", unlabelled=0):
        def cut(array, constant):
            how = {"mode": "reflect"} if fill == "reflect" else {"constant_values": constant}
            padded = np.pad(array, [(size, size)] * 2 + [(0, 0)] * (array.ndim - 2), **how)
            return padded[row + size : row + 2 * size, col + size : col + 2 * size]

        return Scene(cut(self.cube, fill), cut(self.labels, unlabelled))


def pack_tiles(folder, scenes, tile, dest=None, **options):
    for part in ("cubes", "labels"):
        (folder / part).mkdir(parents=True)
    for name, scene in scenes.items():
        np.save(folder / "cubes" / f"{name}.npy", scene.cube)
        np.save(folder / "labels" / f"{name}.npy", scene.labels)
    dest = dest or folder / "tiles"
    options |= {"tile": tile, "labels": folder / "labels", "axes": "hwc", "workers": 1}
    shardkit.pack(folder / "cubes", dest, **options)
    return shardkit.Dataset(dest)


def check(windows, scenes, **options):
    """Hold each window to NumPy's, and return their places."""
    places = []
    for window in windows:
        size, place = len(window["npy"]), (window["scene"], window["row"], window["col"])
        cube, labels = scenes[place[0]].window(*place[1:], size, **options)
        assert window["npy"].dtype == cube.dtype
        assert np.array_equal(window["npy"], cube)
        assert np.array_equal(window["label.npy"], labels)
        if "cls" in window:
            assert window["cls"] == labels[size // 2, size // 2]
        places.append(place)
    return places


def unbatched(batches):
    for batch in batches:
        for at in range(len(batch["scene"])):
            yield {name: values[at] for name, values in batch.items()}


def loader(data, batch_size=16, **options):
    return shardkit.Loader(shardkit.Stream(data, **options), batch_size, arrays="numpy")
