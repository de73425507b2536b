"""Folders that hold different views of the same samples, such as images/ beside masks/."""

import io
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from shardkit.errors import warn
from shardkit.sources.file_samples import FileSamples, is_image
from shardkit.sources.inputs import InputFile, Inputs

_SPLIT_WORDS = frozenset(
    {"train", "training", "val", "valid", "validation", "test", "testing", "dev", "eval"}
)
_IMAGE_WORDS = frozenset({"image", "images", "img", "imgs"})
_MASK_WORDS = frozenset(
    {"mask", "masks", "label", "labels", "annotation", "annotations", "seg", "segmentation"}
    | {"gt", "groundtruth", "ground", "truth"}
)
_VIEW_WORDS = frozenset(
    {"rgb", "depth", "input", "inputs", "target", "targets", "hr", "lr", "noisy", "clean"}
    | {"left", "right", "before", "after", "sharp", "blur", "hazy", "low", "high", "source"}
)
_STEMS_TO_COMPARE, _LEAST_OVERLAP = 200, 0.5
_PAIRS_TO_JUDGE, _IMAGES_TO_OPEN = 8, 4

Folder = Mapping[str, str]
"""The names of a folder's first files, by their stems."""


def are_parts(folders: Iterable[str]) -> bool:
    """Whether all are named like `val2017`, `train_images` or `masks`, rather than like classes."""
    known = _SPLIT_WORDS | _IMAGE_WORDS | _MASK_WORDS
    return all((words := _words(folder)) and words <= known for folder in folders)


def check_class_folders(samples: FileSamples) -> list[str]:
    """Warn of classes that look like views of the same samples.

    Classes often number their files alike. With no other sign, that only gets the returned note.
    """
    folders = _folders(samples)
    pairs = list(islice(_with_same_stems(folders), _PAIRS_TO_JUDGE))
    for pair in pairs:
        named = any(_words(folder) & (_MASK_WORDS | _VIEW_WORDS) for folder in pair)
        if named or _look_paired(samples.inputs, folders[pair[0]], folders[pair[1]]):
            advice = _advice(samples.inputs, pair, "as classes")
            warn(f"{advice} If they are classes, list them with --classes.")
            return []
    return [_advice(samples.inputs, pair, "as classes") for pair in pairs[:1]]


def warn_of_separate_masks(samples: FileSamples) -> None:
    """Warn of a folder that is named like masks or labels, and has the stems of another."""
    if any(map(is_image, samples.fields)):
        for pair in _with_same_stems(_folders(samples)):
            if _is_masks(pair[0]) != _is_masks(pair[1]):
                warn(_advice(samples.inputs, pair, "as separate samples"))
                return


def _advice(inputs: Inputs, pair: tuple[str, str], packed: str) -> str:
    images, masks = sorted(pair, key=_is_masks)
    source, labels = (shlex.quote(f"{inputs.store.url}/{each}") for each in (images, masks))
    return (
        f"The files of {images}/ and {masks}/ have the same stems, and are packed {packed}. If one "
        f"holds the masks of the other, pack {source} with --labels {labels}."
    )


def _folders(samples: FileSamples) -> dict[str, Folder]:
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for name in samples.first_names():
        folder, _, last = name.rpartition("/")
        if folder and len(folders[folder]) < _STEMS_TO_COMPARE:
            folders[folder][samples.split(last)[0]] = name
    return dict(folders)


def _with_same_stems(folders: Mapping[str, Folder]) -> Iterator[tuple[str, str]]:
    last_holder: dict[str, str] = {}
    shared: Counter[tuple[str, str]] = Counter()
    for folder, stems in folders.items():
        shared.update((last_holder[stem], folder) for stem in stems if stem in last_holder)
        last_holder |= dict.fromkeys(stems, folder)
    for pair, count in shared.items():
        if count >= max(2, _LEAST_OVERLAP * min(len(folders[folder]) for folder in pair)):
            yield pair


def _look_paired(inputs: Inputs, first: Folder, second: Folder) -> bool:
    """Whether stems are more than a count, or images differ in kind or agree in odd sizes."""
    stems = [stem for stem in first if stem in second]
    if len({re.sub(r"\d+", "", stem) for stem in stems}) > 1:
        return True
    (kinds, sizes), (other_kinds, other_sizes) = (
        zip(*(_kind_and_size(inputs, folder[s]) for s in stems[:_IMAGES_TO_OPEN]), strict=True)
        for folder in (first, second)
    )
    return set(kinds).isdisjoint(other_kinds) or (sizes == other_sizes and len(set(sizes)) > 1)


def _kind_and_size(inputs: Inputs, name: str) -> tuple[str, object]:
    suffix = name.rpartition(".")[2].lower()
    with suppress(Exception):  # Without Pillow, or for a broken image, the suffix must do.
        from PIL import Image

        with Image.open(io.BytesIO(InputFile(inputs.store, name).read())) as image:
            return f"{suffix} {image.mode}", image.size
    return suffix, None


def _is_masks(folder: str) -> bool:
    return not _MASK_WORDS.isdisjoint(_words(folder))


def _words(folder: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", folder.lower()))
