"""Folders that hold different views of the same samples, such as images/ beside masks/."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable

from shardkit.errors import warn
from shardkit.sources.file_samples import FileSamples, is_image

_SPLIT_WORDS = frozenset(
    {"train", "training", "val", "valid", "validation", "test", "testing", "dev", "eval"}
)
_IMAGE_WORDS = frozenset({"image", "images", "img", "imgs"})
_MASK_WORDS = frozenset(
    {"mask", "masks", "label", "labels", "annotation", "annotations", "seg", "segmentation"}
    | {"gt", "groundtruth", "ground", "truth"}
)
_STEMS_TO_COMPARE = 200
_LEAST_OVERLAP = 0.5


def are_parts(folders: Iterable[str]) -> bool:
    """Whether all are named like `val2017`, `train_images` or `masks`, rather than like classes."""
    known = _SPLIT_WORDS | _IMAGE_WORDS | _MASK_WORDS
    return all((words := _words(folder)) and words <= known for folder in folders)


def warn_of_parallel_folders(samples: FileSamples, as_classes: bool) -> None:
    """Warn of two folders of images with the same stems.

    Where they do not become classes, that is worth a warning only if one is named like masks.
    """
    if not any(map(is_image, samples.fields)):
        return
    for pair in _parallel_pairs(samples):
        images, masks = sorted(pair, key=lambda folder: bool(_words(folder) & _MASK_WORDS))
        if as_classes or _words(masks) & _MASK_WORDS > _words(images) & _MASK_WORDS:
            source, labels = (
                shlex.quote(f"{samples.inputs.store.url}/{f}") for f in (images, masks)
            )
            taken = "as classes" if as_classes else "as separate samples"
            otherwise = " If they are classes, list them with --classes." if as_classes else ""
            warn(
                f"The files of {images}/ and {masks}/ have the same stems, and are packed {taken}. "
                f"If one holds the masks of the other, pack {source} with --labels {labels}."
                + otherwise
            )
            return


def _parallel_pairs(samples: FileSamples) -> Iterable[tuple[str, str]]:
    stems: dict[str, list[str]] = defaultdict(list)
    for name in samples.first_names():
        folder, _, last = name.rpartition("/")
        if folder and len(stems[folder]) < _STEMS_TO_COMPARE and is_image(last):
            stems[folder].append(samples.split(last)[0])
    holders: dict[str, str] = {}
    shared: Counter[tuple[str, str]] = Counter()
    for folder, own in stems.items():
        for stem in set(own):
            if earlier := holders.get(stem):
                shared[earlier, folder] += 1
            holders[stem] = folder
    for pair, count in sorted(shared.items()):
        if count >= max(2, _LEAST_OVERLAP * min(len(stems[folder]) for folder in pair)):
            yield pair


def _words(folder: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", folder.lower()))
