"""The peers' environments, kept apart from the package's and from each other's.

Each is a venv that also sees the packages of the Python that runs the benchmarks. So all share
one torch, and a peer that needs another torch, NumPy or botocore gets it without touching ours.
"""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).resolve().parents[2]
RELEASE = "621f11a"
"""The commit of the first release, which is installed from the project's history."""

NO_CALLS_HOME = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
}


class Recipe(NamedTuple):
    peers: list[str]
    needs: list[str] | None = None
    """Replaces what the peers ask for: torchvision would bring another torch."""


_LITDATA_NEEDS = [
    "filelock",
    "lightning-utilities",
    "obstore",
    "requests",
    "tifffile",
    "tqdm",
    "zstd",
]

RECIPES = {
    "litdata": Recipe(["litdata==0.2.78"], needs=_LITDATA_NEEDS),
    # Zephon has no format of its own, and reads LitData's.
    "zephon": Recipe(
        ["litdata==0.2.78", "zephon==0.2.0"], needs=[*_LITDATA_NEEDS, "zephon==0.2.0"]
    ),
    "grain": Recipe(["grain==0.2.19"]),
    "mosaic": Recipe(
        ["mosaicml-streaming==0.13.0"],
        needs=["brotli", "catalogue", "numpy<2.2", "python-snappy", "transformers<5", "zstd"],
    ),
    "datasets": Recipe(["datasets==5.2.0"]),
    # torchvision's decoders load only into the build of torch that they were made for.
    "torchvision": Recipe(["litdata==0.2.78", "torch==2.14.1", "torchvision==0.29.1"]),
    "release": Recipe([f"shardkit @ git+{{project}}@{RELEASE}"], needs=[]),
    "tables": Recipe(["pandas==3.1.2", "pyarrow==27.0.0"]),
    "uploaders": Recipe(["awscli==1.46.3", "s5cmd==0.3.3"]),
}


class Installed(NamedTuple):
    folder: Path
    versions: dict[str, str]


def own_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("shardkit", "torch", "webdataset")}


def install(name: str, parent: Path) -> Installed:
    recipe, folder = RECIPES[name], parent / name
    stamp, wanted = folder / "recipe.json", json.dumps(recipe)
    if is_new := not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {', '.join(recipe.peers)}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        venv.create(folder, symlinks=True)
    theirs = Path(sysconfig.get_path("purelib", "venv", vars={"base": str(folder)}))
    link = theirs / "shared.pth"
    if not (link.exists() and Path(link.read_text().strip()).is_dir()):
        link.write_text(f"{sysconfig.get_path('purelib')}\n")
    if is_new:
        peers = [peer.format(project=PROJECT.as_uri()) for peer in recipe.peers]
        if recipe.needs:
            _pip(folder, *recipe.needs)
        _pip(folder, *(peers if recipe.needs is None else ["--no-deps", *peers]))
        stamp.write_text(wanted)
    versions = dict(peer.split("==") for peer in recipe.peers if "==" in peer)
    versions.pop("torch", None)  # That name stands for ours.
    return Installed(folder, versions)


def _pip(folder: Path, *arguments: str) -> None:
    install = [folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    subprocess.run([*install, *arguments], check=True, stdout=sys.stderr)
