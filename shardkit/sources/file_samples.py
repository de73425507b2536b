"""Input files grouped into samples by their stems, for the kinds `files` and `images`."""

import shlex
from array import array
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cached_property
from itertools import count, groupby, pairwise

from shardkit.errors import UsageError, warn
from shardkit.format.index import FileNames
from shardkit.format.names import is_field
from shardkit.sources.inputs import Inputs, sort_key
from shardkit.sources.options import PackOptions
from shardkit.units import plural

NO_SUFFIX_FIELD = "bin"
IMAGE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "png", "ppm", "bmp", "pgm", "tif", "tiff", "webp"}  # torchvision's own
    | {"gif", "pbm", "jfif", "avif", "heic"}
)

StemFiles = list[tuple[int, str]]
"""The files of one stem: each one's number among the inputs, and its field."""


def is_image(name: str) -> bool:
    """Whether a file's or a field's name ends in an image's suffix."""
    return name.rpartition(".")[2].lower() in IMAGE_SUFFIXES


def split_repeats(group: StemFiles) -> tuple[StemFiles, StemFiles]:
    """Return the first file of each field, and the others, as `a.JPG` is beside `a.jpg`."""
    first: dict[str, tuple[int, str]] = {}
    others = [file for file in group if first.setdefault(file[1], file) is not file]
    return list(first.values()), others


class StemSplitter:
    """Splits the inputs' names into stem and field, and groups them by stem."""

    def __init__(self, inputs: Inputs, options: PackOptions) -> None:
        self.inputs = inputs
        given = [
            part.strip().lstrip(".").lower() for each in options.suffix for part in each.split(",")
        ]
        if not all(map(is_field, given)):
            raise UsageError(
                f"--suffix is {','.join(options.suffix)!r}, expected one like seg.png."
            )
        self._suffixes = sorted(given, key=len, reverse=True)
        self.split_apart: tuple[str, str] | None = None
        """A file that looks like a field of another stem, and the --suffix to make it one."""

    def split(self, name: str) -> tuple[str, str]:
        start = name.rfind("/") + 1
        for suffix in self._suffixes:
            dot = len(name) - len(suffix) - 1
            if dot > start and name[dot:].lower() == "." + suffix:
                return name[:dot], suffix
        dot = name.rfind(".")
        if dot > start and is_field(field := name[dot + 1 :].lower()):
            return name[:dot], field
        return name, NO_SUFFIX_FIELD

    def groups(self, without: Set[str] = frozenset()) -> Iterator[tuple[str, StemFiles]]:
        """Yield each stem with its files, holding only a few in memory at a time."""
        inputs = self.inputs
        named: Iterable[tuple[int, str]] = enumerate(inputs.names())
        if without:
            named = (each for each in named if each[1] not in without)
        if not inputs.only_folders:
            named = sorted(named, key=lambda each: sort_key(each[1]))
        for _, neighbours in groupby(named, lambda each: _up_to_first_dot(each[1])):
            groups: dict[str, StemFiles] = {}
            for number, name in neighbours:
                stem, field = self.split(name)
                groups.setdefault(stem, []).append((number, field))
            if len(groups) > 1 and not self.split_apart:
                self._look_for_suffix(groups)
            yield from groups.items()

    def _look_for_suffix(self, groups: dict[str, StemFiles]) -> None:
        for stem, [(number, _), *_] in groups.items():
            shorter = stem
            while (dot := shorter.rfind(".")) > stem.rfind("/") + 1:
                name, shorter = self.inputs.name(number), shorter[:dot]
                if shorter in groups and name != stem:
                    self.split_apart = (name, name[dot + 1 :].lower())
                    return


def _up_to_first_dot(name: str) -> str:
    dot = name.find(".", name.rfind("/") + 1)
    return name if dot < 0 else name[:dot]


class FileSamples:
    """Samples as runs of input numbers, which cost a few bytes each."""

    def __init__(self, splitter: StemSplitter) -> None:
        self.inputs = splitter.inputs
        self.split = splitter.split
        self.fields: set[str] = set()
        """Those that any sample has."""
        self._splitter = splitter
        self._numbers = array("I")
        self._ends = array("I", [0])
        self._numbered_keys: dict[int, str] = {}
        self._spare_keys: Iterator[str] | None = None

    def add(self, stem: str, files: StemFiles, again: bool) -> None:
        """Add a sample. `again` says that the next one has the same stem, and so needs a number."""
        if self._spare_keys:
            self._numbered_keys[len(self)] = next(self._spare_keys)
        self._spare_keys = (self._spare_keys or self._keys_after(stem)) if again else None
        for number, field in files:
            self._numbers.append(number)
            self.fields.add(field)
        self._ends.append(len(self._numbers))

    def warn(self) -> None:
        if self._splitter.split_apart:
            name, suffix = self._splitter.split_apart
            warn(
                f"{name} is a sample of its own, though another has the start of its name. "
                f"To make it a field of that one, pass --suffix {shlex.quote(suffix)}."
            )
        for position, key in self._numbered_keys.items():
            warn(
                f"{plural(len(self._numbered_keys), 'key')} got a number, since another sample has "
                f"the same stem: {self.url(position)} is {key!r}."
            )
            break

    def __len__(self) -> int:
        return len(self._ends) - 1

    def read(self, position: int) -> tuple[str, dict[str, bytes], FileNames]:
        """Return a sample's key, its fields, and the names that `unpack` could not derive."""
        key = self._numbered_keys.get(position)
        fields = {}
        file_names: FileNames = {}
        for number in self._files(position):
            file = self.inputs[number]
            stem, field = self.split(file.name)
            key = key or stem
            fields[field] = file.read()
            if file.name != f"{key}.{field}":
                file_names[field] = file.name
        if position in self._numbered_keys:
            # Two images of one stem share their side files, which `unpack` writes once.
            shared = set(self.names(position - 1))
            file_names = {f: None if name in shared else name for f, name in file_names.items()}
        return key or "", fields, file_names

    def stamp(self, position: int) -> bytes:
        stamps = [self.inputs[number].stamp() for number in self._files(position)]
        return b"".join(stamps) + repr(self._numbered_keys.get(position)).encode()

    def url(self, position: int) -> str:
        return self.inputs[self._files(position)[0]].url

    def names(self, position: int) -> list[str]:
        return list(map(self.inputs.name, self._files(position)))

    def first_names(self) -> Iterator[str]:
        """Yield the name of each sample's first file, which for `images` is the image."""
        return map(self.inputs.name, map(self._numbers.__getitem__, self._ends[:-1]))

    def all_names(self) -> Iterator[tuple[int, str]]:
        """Yield each file's name, with the position of its sample."""
        if len(self._numbers) == len(self):
            return enumerate(self.first_names())
        runs = enumerate(pairwise(self._ends))
        return ((at, self.inputs.name(n)) for at, (a, b) in runs for n in self._numbers[a:b])

    def with_fields(self, wanted: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Yield the position and name of each file that is one of these fields."""
        if present := self.fields.intersection(wanted):
            yield from (each for each in self.all_names() if self.split(each[1])[1] in present)

    def _files(self, position: int) -> Sequence[int]:
        return self._numbers[self._ends[position] : self._ends[position + 1]]

    def _keys_after(self, stem: str) -> Iterator[str]:
        keys = (f"{stem}~{number}" for number in count(2))
        return (key for key in keys if key not in self._stems_with_tilde)

    @cached_property
    def _stems_with_tilde(self) -> set[str]:
        return {self.split(name)[0] for name in self.inputs.names() if "~" in name}
