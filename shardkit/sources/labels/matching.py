"""Which sample a label means by a file name."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from unicodedata import normalize

from shardkit.sources.file_samples import FileSamples

_ABSOLUTE = re.compile(r"/|\w+:/")


class NameIndex:
    """Finds samples by a file's path, or by its last parts, with or without the suffix.

    A table of a million names is large, so each is built when a name of its form first comes.
    """

    def __init__(self, samples: FileSamples) -> None:
        self._samples = samples
        self._tables: dict[tuple[bool, int], dict[str, int | list[int]]] = {}
        self._suffixes = {field.rpartition(".")[2] for field in samples.fields}
        root = clean_path(samples.inputs.store.url).split("/")
        self._root_endings = ["/".join(root[start:]) + "/" for start in range(len(root))]
        self.moved: str | None = None
        """An absolute path that was matched by its last parts alone."""

    def find(self, name: str, folder: str = "") -> Sequence[int]:
        """Return the samples that fit best. `folder` is the label file's, if among the inputs."""
        name = clean_path(name)
        if name.rpartition(".")[2].lower() in self._suffixes:
            return self._find(name, folder, True) or self._find(name, folder, False)
        return self._find(name, folder, False)

    def find_stem(self, stem: str) -> Sequence[int]:
        return self._find(clean_path(stem), "", False)

    def similar(self, name: str) -> str | None:
        """Return a file whose name differs only in folder, case, suffix or leading zeros."""
        return self._loose_names.get(_loosely(name))

    def _find(self, name: str, folder: str, with_suffix: bool) -> Sequence[int]:
        paths = self._table(with_suffix, 0)
        found = paths.get(folder + name)
        if found is None:
            candidates = self._other_readings(name, folder, with_suffix)
            found = next((each for each in candidates if each is not None), [])
        return (found,) if isinstance(found, int) else found

    def _other_readings(
        self, name: str, folder: str, with_suffix: bool
    ) -> Iterator[int | list[int] | None]:
        paths = self._table(with_suffix, 0)
        if name.startswith("../"):
            yield paths.get(posixpath.normpath(folder + name))
            name = re.sub(r"^(\.\./)+", "", name)
        yield paths.get(name)
        if "/" in name:
            yield from (paths.get(name[len(e) :]) for e in self._root_endings if name.startswith(e))
        if not _ABSOLUTE.match(name):
            yield self._table(with_suffix, name.count("/") + 1).get(name)
        elif (found := paths.get(name.rpartition("/" + self._root_endings[-1])[2])) is not None:
            self.moved = name
            yield found

    def _table(self, with_suffix: bool, parts: int) -> dict[str, int | list[int]]:
        """Return the samples by whole paths, or by the last `parts` of paths that have more."""
        if (table := self._tables.get((with_suffix, parts))) is None:
            table = self._tables[with_suffix, parts] = {}
            for position, name in self._names(with_suffix):
                if parts:
                    above, *last = name.rsplit("/", parts)
                    if len(last) < parts:
                        continue
                    name = name[len(above) + 1 :]
                held = table.setdefault(name, position)
                if isinstance(held, list):
                    held.append(position)
                elif held != position:
                    table[name] = [held, position]
        return table

    def _names(self, with_suffix: bool) -> Iterator[tuple[int, str]]:
        samples = self._samples
        stems = (samples.split(name)[0] for name in samples.first_names())
        names = samples.all_names() if with_suffix else enumerate(stems)
        return ((at, name if name.isascii() else normalize("NFC", name)) for at, name in names)

    @cached_property
    def _loose_names(self) -> dict[str, str]:
        return {_loosely(name): name for _, name in self._samples.all_names()}


def clean_path(name: str) -> str:
    """Undo what differs between systems: backslashes, `./`, and macOS's decomposed accents."""
    name = name.strip().replace("\\", "/")
    if "./" in name or "//" in name:
        name = posixpath.normpath(name)
    return name if name.isascii() else normalize("NFC", name)


def _loosely(name: str) -> str:
    return clean_path(name).rpartition("/")[2].partition(".")[0].casefold().lstrip("0")
