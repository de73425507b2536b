"""Windows of a scene.

Shuffled batches of 64 in one process. The small scene is 145 x 145 x 200 uint16,
with half of its pixels labelled, in tiles of 64. `limit` slices it, padded, in memory, and h5py
slices it, padded, in an uncompressed file. The large one is 12,288 x 12,288 x 4 uint16 in tiles of
256, and an epoch has as many pixels as the scene. rasterio reads it from a GeoTIFF with the same
tiles and zstd. Its cache has 200 MB, more than shardkit holds, or else room for the whole scene.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import rasterio
from rasterio.transform import Affine
from rasterio.windows import Window

from benchmarks.contenders import SHARDKIT
from benchmarks.frame import AtLeast, AtMost, Bench, Call, pick, time_epochs
from benchmarks.subjects.growth import private_bytes, watch_memory
from shardkit import Dataset, Loader, Stream, pack

BATCH, SMALL, LARGE = 64, 9, 64
IN_MEMORY, TENTH = "limit, in memory", "shardkit, a tenth of the scene"


def run(bench: Bench) -> None:
    if bench.matches(work := "9 x 9 at labels"):
        folder = bench.cached(f"small-scene-{SHARDKIT.writer()}", write_small)
        calls = {
            "shardkit": Call(ours, folder, SMALL, {"at": "labels"}),
            "h5py": Call(sliced, folder, "file"),
            IN_MEMORY: Call(sliced, folder, "memory"),
        }
        bench.compare_epochs(work, "windows/s", calls, AtLeast(0.5, IN_MEMORY), AtLeast(3, "h5py"))
    if bench.matches(work := "64 x 64 at random"):
        side = 2560 if bench.quick else 12_288
        folder, options = large(bench, side)
        calls = {
            "shardkit": Call(ours, folder, LARGE, options),
            "rasterio": Call(gdal, folder, 200),
            "rasterio, all cached": Call(gdal, folder, 2_000),
        }
        bench.compare_epochs(work, "windows/s", calls, AtLeast(3, "rasterio"), runs=1)
        sizes = {"shardkit": side, TENTH: round(side / 10**0.5)}
        calls = {name: Call(memory, *large(bench, each)) for name, each in sizes.items()}
        found = pick(bench.measure(calls, runs=1), "memory")
        bench.report(f"{work}: memory, with windows of 16 MB", "MB", found, AtMost(1.1, TENTH))


def large(bench: Bench, side: int) -> tuple[Path, dict]:
    folder = bench.cached(f"scene-{side}-{SHARDKIT.writer()}", partial(write_large, side))
    return folder, {"at": "random", "count": (side // LARGE) ** 2}


def readings(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Noise in the lower ten bits, as from a sensor."""
    return 2048 + rng.integers(1024, size=shape, dtype=np.uint16)


def write_small(folder: Path) -> None:
    rng, margin = np.random.default_rng(0), [(SMALL // 2, SMALL // 2)] * 2
    cube = readings(rng, (145, 145, 200))
    labels = rng.integers(-16, 17, (145, 145)).clip(0).astype(np.uint8)
    folder.mkdir()
    np.save(folder / "cube.npy", cube)
    np.save(folder / "labels.npy", labels)
    pack(folder / "cube.npy", folder / "tiles", labels=folder / "labels.npy", tile=64)
    with h5py.File(folder / "padded.h5", "w") as file:
        file["cube"] = np.pad(cube, [*margin, (0, 0)], "reflect")


def write_large(side: int, folder: Path) -> None:
    folder.mkdir()
    shape = {"width": side, "height": side, "count": 4, "dtype": "uint16"}
    tiling = {
        "tiled": True,
        "blockxsize": 256,
        "blockysize": 256,
        "compress": "zstd",
        "zstd_level": 3,
    }
    rng, place = np.random.default_rng(0), Affine.scale(10, -10)
    with rasterio.open(folder / "scene.tif", "w", transform=place, **shape, **tiling) as file:
        for _, tile in file.block_windows():
            file.write(readings(rng, (4, tile.height, tile.width)), window=tile)
    pack(folder / "scene.tif", folder / "tiles", tile=256)


def ours(folder: str, size: int, options: dict) -> dict[str, float]:
    windows = Dataset(f"{folder}/tiles").windows(size, **options)
    loader = Loader(Stream(windows), BATCH, arrays="numpy")
    return time_epochs(len(windows), lambda: _consume((b["npy"] for b in loader), len(windows)))


def sliced(folder: str, where: str) -> dict[str, float]:
    cube, labels = h5py.File(f"{folder}/padded.h5")["cube"], np.load(f"{folder}/labels.npy")
    cube, centres = cube[:] if where == "memory" else cube, np.argwhere(labels)

    def batches():
        order = np.random.default_rng().permutation(centres)
        for part in np.split(order, range(BATCH, len(order), BATCH)):
            yield np.stack([cube[r : r + SMALL, c : c + SMALL] for r, c in part.tolist()])

    return time_epochs(len(centres), lambda: _consume(batches(), len(centres)))


def gdal(folder: str, cache_mb: int) -> dict[str, float]:
    os.environ["GDAL_CACHEMAX"] = str(cache_mb)
    file = rasterio.open(f"{folder}/scene.tif")
    count = (file.width // LARGE) ** 2

    def batches():
        corners = np.random.default_rng().integers(file.width - LARGE + 1, size=(count, 2))
        for part in np.split(corners, range(BATCH, count, BATCH)):
            yield np.stack([file.read(window=Window(*at, LARGE, LARGE)) for at in part.tolist()])

    return time_epochs(count, lambda: _consume(batches(), count))


def memory(folder: str, options: dict) -> dict[str, float]:
    ended, before = threading.Event(), private_bytes()
    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(watch_memory, ended)
        try:
            windows = Dataset(f"{folder}/tiles").windows(LARGE, **options)
            stream = Stream(windows, shuffle_bytes="16MB")
            batches = Loader(stream, BATCH, arrays="numpy")
            _consume((batch["npy"] for batch in batches), len(windows))
        finally:
            ended.set()
    return {"memory": (peak.result() - before) / 1e6}


def _consume(batches, expected: int) -> None:
    count = sum(np.count_nonzero(batch[:, -1, -1, -1] >= 2048) for batch in batches)
    if count != expected:
        raise ValueError(f"delivered {count:,} of {expected:,} windows")
