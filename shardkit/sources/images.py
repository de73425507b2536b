"""`images`: class folders as torchvision reads them, each image with the files of its stem."""

import re
from collections.abc import Iterable, Sequence

from shardkit.errors import InputError, warn
from shardkit.format.samples import Record
from shardkit.sources.files import FileSamples, Group, Stems, split_repeats
from shardkit.sources.inputs import Inputs, first_few, is_paperwork, warn_of_left_out
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import About, Request
from shardkit.units import plural

CLASS_FIELD = "cls"

_IMAGE_FIELDS = frozenset(
    {"jpg", "jpeg", "png", "ppm", "bmp", "pgm", "tif", "tiff", "webp"}  # torchvision's own
    | {"gif", "pbm", "jfif", "avif", "heic"}
)
_PART_WORDS = frozenset(
    {"train", "training", "val", "valid", "validation", "test", "testing", "dev", "eval"}
    | {"image", "images", "img", "imgs", "masks", "labels", "annotations"}
)


def recognise(inputs: Inputs, options: PackOptions) -> str | None:
    """Take the input for class folders only if that would leave next to nothing out."""
    if not any(name.rpartition(".")[2].lower() in _IMAGE_FIELDS for name in inputs.names()):
        return None  # The same answer as below, and much sooner.
    images, strays, folders = 0, 0, set()
    for stem, group in Stems(inputs, options).groups():
        pictures, others = _split_images(group)
        *above, _ = inputs.below(stem).split("/")
        if not pictures:
            strays += sum(not is_paperwork(inputs.name(number)) for number, _ in others)
        elif len(above) != 1 or _has_class_file(others):
            return None
        else:
            images += len(pictures)
            folders.add(above[0])
    if not images or _are_parts(folders) or strays > max(images // 10, min(3, images // 2)):
        return None
    return "every image lies one folder down, so the folders are classes"


def open_source(request: Request) -> "ImageSamples":
    inputs = request.inputs
    stems = Stems(inputs, request.options)
    samples = ImageSamples(stems)
    found, strays = set(), []
    for stem, group in stems.groups():
        pictures, others = _split_images(group)
        if pictures and (problem := _problem(inputs, stem, pictures, others)):
            request.log.bad(problem)
            continue
        sides, unused = split_repeats(others) if pictures else ([], others)
        strays += [inputs.name(number) for number, _ in unused]
        for picture in pictures:
            found.add(_class_of(inputs, stem))
            samples.add(stem, [picture, *sides], again=picture is not pictures[-1])
    if not found:
        raise InputError(
            f"There is no image in a class folder of {inputs.store.url}; expected files such as "
            "cat/1.jpg. To pack other files, pass --from files."
        )
    warn_of_left_out(strays, "belonging to no image (--from files keeps them)")
    if _are_parts(found):
        warn(
            f"The classes are {first_few(sorted(found))}, which look like parts of a dataset. If "
            "the class folders lie inside them, pack each part by itself."
        )
    samples.warn()
    samples.number_classes(_classes(request, found))
    return samples


def _classes(request: Request, found: set[str]) -> list[str]:
    """Sort the folders' names, after those that the dataset has numbered already."""
    known = list(request.base.classes) if request.base else []
    if request.base and not known and CLASS_FIELD in request.base.fields:
        raise InputError(
            "The dataset has `cls` numbers without names, so these class folders cannot be "
            "numbered to match. Pack them elsewhere."
        )
    if empty := sorted(request.inputs.subfolders.difference(found, known)):
        warn(f"These folders hold no image, and count as classes all the same: {first_few(empty)}.")
    return known + sorted(found.union(empty).difference(known))


def _are_parts(folders: Iterable[str]) -> bool:
    """Whether all are named like `val2017`, `train_images` or `masks`, rather than like classes."""
    words = (re.findall(r"[^\W\d_]+", folder.lower()) for folder in folders)
    return all(each and _PART_WORDS.issuperset(each) for each in words)


def _split_images(group: Group) -> tuple[Group, Group]:
    pictures = [file for file in group if file[1] in _IMAGE_FIELDS]
    return pictures, [file for file in group if file[1] not in _IMAGE_FIELDS]


def _has_class_file(group: Group) -> bool:
    return any(field == CLASS_FIELD for _, field in group)


def _class_of(inputs: Inputs, name: str) -> str:
    """Return the first folder below the one that was named, else that one if it has siblings."""
    below = inputs.below(name)
    return below.partition("/")[0] if "/" in below else name.rpartition("/")[0].rpartition("/")[2]


def _problem(inputs: Inputs, stem: str, pictures: Group, others: Group) -> str | None:
    if not _class_of(inputs, stem):
        reason = "lies in no class folder"
    elif _has_class_file(others):
        reason = f"has a .{CLASS_FIELD} file, which its folder's number would replace"
    else:
        return None
    return f"{inputs[pictures[0][0]].url} {reason} (--from files would keep it as it is)."


class ImageSamples(FileSamples):
    def number_classes(self, classes: Sequence[str]) -> None:
        self._class_numbers = {name: number for number, name in enumerate(classes)}
        summary = f"{plural(len(classes), 'class', 'classes')}: {first_few(classes, 5)}"
        self.about = About(classes=classes, summary=[summary])

    def read(self, position: int) -> Sequence[Record]:
        [(key, fields, _, file_names)] = super().read(position)
        number = self._class_numbers[_class_of(self._inputs, key)]
        names = {**(file_names or {}), CLASS_FIELD: None}
        if position in self._numbered_keys:
            # The stem's first image has the same side files, and `unpack` writes them once.
            names.update(dict.fromkeys(list(fields)[1:]))
        return [Record(key, {**fields, CLASS_FIELD: b"%d" % number}, {CLASS_FIELD: number}, names)]
