"""--labels: which file labels which scene, and whether the two line up."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from shardkit.errors import InputError
from shardkit.sources.finding import find_inputs
from shardkit.sources.inputs import InputFile, first_few
from shardkit.sources.protocols import Log, Request
from shardkit.sources.raster.formats import SUFFIXES, describe
from shardkit.sources.raster.gdal import is_same_crs
from shardkit.sources.raster.named_arrays import ArrayOptions, text
from shardkit.sources.raster.raster import Raster
from shardkit.sources.raster.scene_files import scene_files
from shardkit.sources.stems import stem_of
from shardkit.units import plural

_WITH_VARIABLE = re.compile(r"(.+\.\w+/?):(?!//|\d+/)([^:]+)")
_WORD = re.compile(r"[^\W\d_]+|\d+")


@dataclass(frozen=True, slots=True)
class LabelFile:
    file: InputFile
    variable: str | None


def find_labels(request: Request) -> list[LabelFile]:
    """Each --labels is a file, a folder or a glob, with `:NAME` after it to choose an array."""
    found = []
    for given in request.options.labels:
        match = None if os.path.exists(given) else _WITH_VARIABLE.fullmatch(given)
        path, variable = match.groups() if match else (given, None)
        inputs = find_inputs([path], None, request.options.storage_options)
        found += [LabelFile(file, variable) for file in scene_files(inputs, request.log, (".png",))]
    return found


def pair_labels(
    scenes: Sequence[InputFile], labels: Sequence[LabelFile], named_one_by_one: bool
) -> Sequence[LabelFile]:
    """Return each scene's labels: by their names, or else in the order that both were named."""
    if len(scenes) == len(labels) == 1:
        return labels
    scene_urls, label_urls = [each.url for each in scenes], [each.file.url for each in labels]
    for keys_of in (list, _last_stems, _distinguishing_words):
        wanted, offered = keys_of(scene_urls), dict(zip(keys_of(label_urls), labels, strict=True))
        are_distinct = len(offered) == len(labels) and len(set(wanted)) == len(wanted)
        if are_distinct and offered.keys() >= set(wanted):
            return [offered[key] for key in wanted]
    if named_one_by_one and len(labels) == len(scenes):
        return labels
    raise InputError(
        f"The names of {plural(len(labels), 'label file')} "
        f"({first_few(each.file.name for each in labels)}) do not pair up with those of "
        f"{plural(len(scenes), 'scene')} ({first_few(each.name for each in scenes)}). Name them "
        "alike, as a.tif and a_gt.tif, or name each scene and give --labels for each, in order."
    )


def _last_stems(urls: list[str]) -> list[str]:
    return [stem_of(url.rstrip("/").rpartition("/")[2], SUFFIXES) for url in urls]


def _distinguishing_words(urls: list[str]) -> list[str]:
    """Drop the words that all names start or end with: x/a_gt.png and x/b_gt.png give a and b."""
    words = [_WORD.findall(stem_of(url.rstrip("/"), SUFFIXES).lower()) for url in urls]
    for _ in ("start", "end"):
        shared = len(list(takewhile(lambda same: len(set(same)) == 1, zip(*words, strict=False))))
        words = [each[shared:][::-1] for each in words]
    return [" ".join(each) for each in words]


def describe_labels(labels: LabelFile, scene: Raster, axes: str | None, log: Log) -> Raster:
    # A Zarr array is a folder inside its store.
    same_file = f"{scene.file.url}/".startswith(labels.file.url.rstrip("/") + "/")
    other_than = scene.metadata.get("variable") if same_file else None
    raster = describe(
        labels.file, ArrayOptions(labels.variable, axes, scene.shape, other_than), log
    )
    if raster.shape[:2] != scene.shape[:2]:
        raise InputError(
            f"{labels.file.url} has {raster.shape.height} x {raster.shape.width} pixels, expected "
            f"{scene.shape.height} x {scene.shape.width}, as its scene {scene.file.url} has."
        )
    systems = [text(each.metadata["crs"]) for each in (scene, raster) if each.metadata.get("crs")]
    if len(systems) == 2 and not is_same_crs(*systems):
        log.warn(
            f"{labels.file.url} is in another coordinate system (CRS) than {scene.file.url}. They "
            "are paired row by row and column by column, so reproject the labels if they differ."
        )
    elif _lie_apart(scene, raster):
        log.warn(
            f"By their georeference, {labels.file.url} and {scene.file.url} do not cover the same "
            "pixels. They are paired row by row and column by column, so check the labels."
        )
    return raster


def _lie_apart(scene: Raster, labels: Raster) -> bool:
    ours, theirs = scene.metadata.get("transform"), labels.metadata.get("transform")
    if ours is None or theirs is None:
        return False
    ours, theirs = np.reshape(ours, (2, 3)), np.reshape(theirs, (2, 3))
    corners = np.array([[0, 0, 1], [scene.shape.width, scene.shape.height, 1]]).T
    return bool(np.abs((ours - theirs) @ corners).max() > np.abs(ours[:, :2]).max() / 2)
