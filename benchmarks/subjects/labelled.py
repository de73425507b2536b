"""`shardkit pack` on a million labelled images.

The whole command, on JPEGs of 16 x 16 pixels in 100 classes, so that the time goes to each file and
not to its bytes. The same images lie in class folders, in one folder with a shuffled CSV of three
columns, and in a deflated zip of the class folders. Memory is the command's peak.
"""

import io
import json
import os
import random
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.frame import AtLeast, AtMost, Bench, Call, pick, run_command

PUBLISHED = False
FOLDERS = "shardkit, class folders"
IMAGES, CLASSES = 1_000_000, 100


def run(bench: Bench) -> None:
    count = bench.scaled(IMAGES)
    data = bench.cached(f"labelled-{count}", partial(write_layouts, count))
    layouts = {
        "a label file": (
            [data / "flat", "--labels", data / "labels.csv", "--class-field=label"],
            0.8,
        ),
        "a zip": ([data / "folders.zip"], 0.7),
    }
    for layout, (arguments, least) in layouts.items():
        if bench.matches(work := f"Packing a million images, {layout}"):
            calls = {"shardkit": arguments, FOLDERS: [data / "folders"]}
            found = bench.measure(
                {name: Call(pack, each, count) for name, each in calls.items()}, 3
            )
            bench.report(work, "samples/s", pick(found, "rate"), AtLeast(least, FOLDERS))
            bench.report(f"{work}: memory", "MB", pick(found, "memory"), AtMost(1000))


def write_layouts(count: int, top: Path) -> None:
    chance = random.Random(0)
    jpegs = [jpeg(chance) for _ in range(1000)]
    for folder in ("flat", *(f"folders/class{label:02d}" for label in range(CLASSES))):
        (top / folder).mkdir(parents=True)
    rows = []
    with zipfile.ZipFile(top / "folders.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(count):
            name, label = (
                f"{chance.getrandbits(64):016x}.jpg",
                f"class{number * CLASSES // count:02d}",
            )
            data = chance.choice(jpegs)
            (top / "flat" / name).write_bytes(data)
            os.link(top / "flat" / name, top / "folders" / label / name)
            archive.writestr(f"folders/{label}/{name}", data)
            rows.append(f"{name},{label},{number % 977}\n")
    chance.shuffle(rows)
    (top / "labels.csv").write_text("file_name,label,site\n" + "".join(rows))


def jpeg(chance: random.Random) -> bytes:
    file = io.BytesIO()
    Image.frombytes("RGB", (16, 16), chance.randbytes(16 * 16 * 3)).save(file, "JPEG")
    return file.getvalue()


def pack(arguments: list[str], count: int) -> dict[str, float]:
    dest = Path(tempfile.mkdtemp()) / "packed"
    usage = run_command([sys.executable, "-m", "shardkit", "pack", *arguments, dest])
    manifest = json.loads((dest / "manifest.json").read_text())
    if (manifest["fields"].get("cls"), len(manifest["classes"])) != (count, CLASSES):
        raise ValueError(f"packed {manifest['fields']} of {count:,} images")
    return {"rate": count / usage.seconds, "memory": usage.peak_bytes / 1e6}
