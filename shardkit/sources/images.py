"""`images`: each image with the files of its stem, labelled by class folders or by --labels."""

import shlex
from collections.abc import Iterator, Sequence
from functools import partial

from shardkit.errors import InputError, warn
from shardkit.sources.classes import CLASS_FIELD, ClassColumn
from shardkit.sources.file_samples import (
    IMAGE_SUFFIXES,
    FileSamples,
    StemFiles,
    StemSplitter,
    is_image,
    split_repeats,
)
from shardkit.sources.inputs import Inputs, first_few, is_documentation, warn_of_left_out
from shardkit.sources.labels.labeller import Labeller
from shardkit.sources.labels.paths import LabelPaths, is_metadata, likeliest_labels, may_hold_labels
from shardkit.sources.options import PackOptions
from shardkit.sources.parallel_folders import are_parts, check_class_folders
from shardkit.sources.protocols import Request, Source


def recognise(inputs: Inputs, options: PackOptions) -> str | None:
    """Take the input for images only if that would leave next to nothing out."""
    if not any(map(is_image, inputs.names())):
        return None  # The same answer as below, and much sooner.
    if options.labels:
        return "the files are images, and have labels" if _are_images(inputs, options) else None
    images, strays, folders = 0, 0, set()
    for stem, group in StemSplitter(inputs, options).groups():
        pictures, others = _split_images(group)
        *above, _ = inputs.below(stem).split("/")
        if not pictures:
            names = (inputs.name(number) for number, _ in others)
            strays += sum(not (is_documentation(name) or is_metadata(name)) for name in names)
        elif len(above) != 1 or any(field == CLASS_FIELD for _, field in others):
            return None
        else:
            images += len(pictures)
            folders.add(above[0])
    if not images or are_parts(folders) or strays > _most_strays(images):
        return None
    return "every image lies one folder down, so the folders are classes"


def open_source(request: Request) -> Source:
    inputs, options = request.inputs, request.options
    paths = LabelPaths.find(request)
    splitter = StemSplitter(inputs, options)
    samples, strays = FileSamples(splitter), []
    for stem, group in splitter.groups(without=paths.among_inputs):
        pictures, others = _split_images(group)
        sides, unused = split_repeats(others) if pictures and others else ([], others)
        if unused:
            strays += [inputs.name(number) for number, _ in unused]
        for picture in pictures:
            samples.add(stem, [picture, *sides], again=picture is not pictures[-1])
    if not samples:
        raise _no_image(inputs)
    labeller = Labeller(request, paths, samples, strays)
    _warn_of_strays([name for name in strays if name not in labeller.metadata], inputs, labeller)
    samples.warn()
    if options.class_field or not _has_class_folders(samples, labeller, options):
        return labeller.source("images")
    label_folders = {inputs.below(name).partition("/")[0] for name in paths.among_inputs}
    return _with_class_folders(samples, labeller, inputs.subfolders - label_folders, request)


def _are_images(inputs: Inputs, options: PackOptions) -> bool:
    others = [
        name
        for name in inputs.names()
        if not (is_image(name) or is_documentation(name) or may_hold_labels(name))
    ]
    most = _most_strays(len(inputs) - len(others))
    if len(others) <= most:
        return True
    # Masks may lie among the inputs, so a file counts as an image's wherever their stems lie.
    split = StemSplitter(inputs, options).split
    stems = {split(name.rpartition("/")[2])[0] for name in filter(is_image, inputs.names())}
    return sum(split(name.rpartition("/")[2])[0] not in stems for name in others) <= most


def _most_strays(images: int) -> int:
    return max(images // 10, min(3, images // 2))


def _split_images(group: StemFiles) -> tuple[StemFiles, StemFiles]:
    pictures = [file for file in group if file[1] in IMAGE_SUFFIXES]
    return pictures, [file for file in group if file[1] not in IMAGE_SUFFIXES]


def _no_image(inputs: Inputs) -> InputError:
    return InputError(
        f"There is no image to pack in {inputs.store.url}; expected files such as cat/1.jpg, or "
        "1.jpg with --labels. To pack other files, pass --from files."
    )


def _warn_of_strays(names: Sequence[str], inputs: Inputs, labeller: Labeller) -> None:
    labels = None if labeller.records else likeliest_labels(names)
    advice = labels and f"For labels, pass --labels {shlex.quote(f'{inputs.store.url}/{labels}')}."
    warn_of_left_out(names, "belonging to no image (--from files keeps them)", advice)


def _folders(samples: FileSamples) -> Iterator[str]:
    return map(partial(_class_of, samples.inputs), samples.first_names())


def _class_of(inputs: Inputs, name: str) -> str:
    """Return the first folder below the one that was named, else that one if it has siblings."""
    below = inputs.below(name)
    return below.partition("/")[0] if "/" in below else name.rpartition("/")[0].rpartition("/")[2]


def _has_class_folders(samples: FileSamples, labeller: Labeller, options: PackOptions) -> bool:
    """Images without labels must have them. Others do if they lie as those would have to."""
    if not (labeller.records or labeller.masks):
        return True
    below = map(samples.inputs.below, samples.first_names())
    if options.from_ == "auto" and any(name.count("/") != 1 for name in below):
        return False
    folders = set(_folders(samples))
    # A lone folder beside one of masks is just where the images are.
    is_lone = labeller.masks and len(folders) == 1 and not labeller.numbering.is_given
    return not ("" in folders or CLASS_FIELD in samples.fields or are_parts(folders) or is_lone)


def _with_class_folders(
    samples: FileSamples, labeller: Labeller, subfolders: set[str], request: Request
) -> Source:
    column = ClassColumn()
    column.extend(_folders(samples))
    for position in column.rows_of(""):
        problem = "lies in no class folder (--from files would keep it as it is)"
        labeller.leave_out(position, f"{samples.url(position)} {problem}.")
    labeller.leave_out_class_files("its folder's number")
    if not (found := column.names_at(labeller.kept)) and not (labeller.records or labeller.masks):
        raise _no_image(samples.inputs)
    classes = labeller.numbering.of_names(found, sorted(found | subfolders))
    if not labeller.numbering.is_given:
        known = request.base.classes if request.base else ()
        _warn_of_folders(found, subfolders.difference(column.names, known))
        labeller.notes += check_class_folders(samples)
    return labeller.source_with(classes, column)


def _warn_of_folders(found: set[str], empty: set[str]) -> None:
    if found and are_parts(found):
        warn(
            f"The classes are {first_few(sorted(found))}, which look like parts of a dataset. If "
            "the class folders lie inside them, pack each part by itself."
        )
    if empty:
        names = first_few(sorted(empty))
        warn(f"These folders hold no image, and count as classes all the same: {names}.")
