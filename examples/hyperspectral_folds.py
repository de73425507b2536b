"""Classify each pixel of a hyperspectral scene from the window around it, in five folds.

    python examples/hyperspectral_folds.py [CUBE LABELS]

With no files it makes up a scene. Label 0 means unlabelled. It draws `prediction.png`: the labels
on the left, and on the right what each tile was taken for by a model that did not train on it.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import shardkit

TILE, WINDOW, EPOCHS = 16, 5, 2


def make_cube(labels, bands=48):
    """Give each class a spectrum, under so much noise that one pixel is not enough."""
    random = np.random.default_rng(0)
    spectra = random.normal(3000, 300, (labels.max() + 1, bands))
    return (spectra[labels] + random.normal(0, 1000, (*labels.shape, bands))).astype(np.int16)


def make_scene(folder):
    fields = np.random.default_rng(0).integers(5, size=(8, 8), dtype=np.uint8)
    labels = fields.repeat(10, axis=0).repeat(10, axis=1)
    np.save(folder / "cube.npy", make_cube(labels))
    np.save(folder / "labels.npy", labels)
    return folder / "cube.npy", folder / "labels.npy"


def batches(windows, shuffle=False):
    return shardkit.Loader(shardkit.Stream(windows, shuffle=shuffle), batch_size=64)


class Classifier(torch.nn.Module):
    def __init__(self, some_windows, classes):
        super().__init__()
        pixels = some_windows.flatten(0, 2).float()
        self.mean, self.deviation = pixels.mean(0), pixels.std(0) + 1e-6
        self.of_pixel = torch.nn.Linear(pixels.shape[1], classes)

    def forward(self, windows):
        return self.of_pixel((windows.float() - self.mean) / self.deviation).mean((1, 2))


def trained(windows, classes):
    loader = batches(windows, shuffle=True)
    model = Classifier(next(iter(loader))["npy"], classes)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(EPOCHS):
        for batch in loader:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["npy"]), batch["cls"].long()).backward()
            optimiser.step()
    return model


def predict(model, windows, maps):
    """Write the label and the prediction of each window's centre into `maps`."""
    with torch.no_grad():
        for batch in batches(windows):
            centres = batch["row"] + WINDOW // 2, batch["col"] + WINDOW // 2
            maps[0][centres], maps[1][centres] = batch["cls"].long(), model(batch["npy"]).argmax(1)


def main(folder, files):
    torch.manual_seed(0)
    cube, labels = files or make_scene(folder)
    shardkit.pack(cube, folder / "scene", labels=labels, tile=TILE)
    tiles = shardkit.Dataset(folder / "scene")  # From s3://, add a cache_dir.
    labelled, every_pixel = tiles.windows(WINDOW), tiles.windows(WINDOW, ignore=None)
    [scene], classes = tiles.manifest["source"]["scenes"], int(labelled.tag("cls").max()) + 1
    maps = torch.zeros(2, scene["height"], scene["width"], dtype=torch.long)
    tile_of_pixel = every_pixel.tag("tile")

    for number, (train, val) in enumerate(labelled.folds(5, group_by="tile", stratify_by="cls"), 1):
        model = trained(train, classes)
        predict(model, every_pixel.subset(np.isin(tile_of_pixel, val.tag("tile"))), maps)
        right = sum((model(b["npy"]).argmax(1) == b["cls"]).sum().item() for b in batches(val))
        print(
            f"fold {number}: {len(train)} + {len(val)} windows, "
            f"{len(labelled) - len(train) - len(val)} left out, accuracy {right / len(val):.2f}"
        )
    if len(rest := every_pixel.subset(~np.isin(tile_of_pixel, labelled.tag("tile")))):
        predict(model, rest, maps)  # No fold has the tiles with no label at all.

    colours = np.random.default_rng(1).integers(64, 256, (classes, 3), dtype=np.uint8)
    colours[0] = 0
    Image.fromarray(colours[np.hstack(maps.numpy())]).save("prediction.png")
    print("drew prediction.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
