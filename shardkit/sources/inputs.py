"""The files that a pack reads, on a disk or in a bucket."""

import io
import os
import shutil
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, BinaryIO

from xxhash import xxh3_64_intdigest

from shardkit.errors import InputError, warn
from shardkit.format.samples import check_sample_size
from shardkit.storage.store import MissingObjectError, ObjectInfo, Store
from shardkit.units import MiB, plural

_DOCUMENTATION_STEMS = (
    "readme",
    "license",
    "licence",
    "citation",
    "changelog",
    "notice",
    "_success",
)
_DOCUMENTATION_SUFFIXES = (".md", ".rst", ".pdf", ".md5", ".sha256", ".crc")
_LFS_POINTER, _LFS_POINTER_BYTES = b"version https://git-lfs.github.com/spec/", 1024


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file to read. Any failure to read it is an `InputError` that names it."""

    store: Store
    name: str
    """The path below the folder that all inputs share, for keys and the manifest."""
    listed: tuple[int, int] | None = None
    """The size and version of a remote file, which spares a request."""

    @property
    def url(self) -> str:
        """The absolute path or the URL, for messages."""
        return f"{self.store.url.removesuffix('/')}/{self.name}"

    def size(self) -> int:
        return self._status()[0]

    def size_or_zero(self) -> int:
        """For a progress bar. Reading the file will say what is wrong with it."""
        with suppress(InputError):
            return self.size()
        return 0

    def stamp(self) -> bytes:
        """Return bytes that change whenever the content does, even if its time is set back."""
        try:
            return repr((self.name, self._status())).encode()
        except InputError:
            return b"unreadable"

    def read(self) -> bytes:
        """Return the whole file, if it is small enough to be a sample."""
        try:
            if self.store.remote:
                check_sample_size(self.url, size := self.size())
                data = self.store.read(self.name, size + 1)
            else:
                with open(url := self.url, "rb", buffering=0) as file:
                    check_sample_size(url, os.fstat(file.fileno()).st_size)
                    data = file.readall()
        except (OSError, MissingObjectError) as error:
            raise self._unreadable(error) from None
        if data.startswith(_LFS_POINTER) and len(data) < _LFS_POINTER_BYTES:
            raise self._only_pointer()
        return data

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the file, buffered and seekable, and explain the system's errors in reading it."""
        try:
            raw = _RemoteFile(self) if self.store.remote else io.FileIO(self.url)
            with io.BufferedReader(raw, 4 * MiB if self.store.remote else MiB // 16) as file:
                size = raw.size if isinstance(raw, _RemoteFile) else os.fstat(raw.fileno()).st_size
                if size < _LFS_POINTER_BYTES and file.peek().startswith(_LFS_POINTER):
                    raise self._only_pointer()
                yield file
        except (OSError, MissingObjectError) as error:
            raise self._unreadable(error) from None

    @contextmanager
    def local_path(self) -> Iterator[str]:
        """Yield a path, for a library that needs one. A remote file is copied meanwhile."""
        if not self.store.remote:
            yield self.url
            return
        with tempfile.TemporaryDirectory(prefix="shardkit-") as folder:
            path = os.path.join(folder, os.path.basename(self.name))
            with self.open() as file, open(path, "wb") as copy:
                shutil.copyfileobj(file, copy, 8 * MiB)
            yield path

    def sibling(self, name: str) -> "InputFile | None":
        """Return the file of that name in the same folder, whether or not it is an input."""
        folder, slash, _ = self.name.rpartition("/")
        found = self.store.stat(folder + slash + name)
        return InputFile(self.store, found.name) if found else None

    def _status(self) -> tuple[int, ...]:
        if self.listed:
            return self.listed
        if self.store.remote:
            if found := self.store.stat(self.name):
                return size_and_version(found)
            raise self._unreadable(MissingObjectError())
        try:
            status = os.stat(self.url)
        except OSError as error:
            raise self._unreadable(error) from None
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _only_pointer(self) -> InputError:
        return InputError(
            f"{self.url} is a Git LFS pointer, not the file itself; `git lfs pull` fetches that."
        )

    def _unreadable(self, error: Exception) -> InputError:
        gone = isinstance(error, FileNotFoundError | MissingObjectError)
        reason = "it does not exist" if gone else getattr(error, "strerror", None) or error
        return InputError(f"{self.url} cannot be read: {reason}.")


class _RemoteFile(io.RawIOBase):
    def __init__(self, file: InputFile) -> None:
        self._file = file
        self.size = file.size()
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._offset = offset + (0, self._offset, self.size)[whence]
        return self._offset

    def readall(self) -> bytes:
        return self.read(max(0, self.size - self._offset)) or b""

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self.size - self._offset)]
        if view and self._file.store.read_into(self._file.name, self._offset, view) < len(view):
            raise OSError("it shrank while it was being read")
        self._offset += len(view)
        return len(view)


class Inputs(Sequence[InputFile]):
    """A compact list of files, in the order of the sources and sorted within each folder."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.folders: list[str] = []
        """The folders that were named, as prefixes of their files' names."""
        self.subfolders: set[str] = set()
        """The names of the folders directly in those, empty ones too."""
        self.left_out = 0
        """How many hidden and system files and folders were passed over."""
        self.hidden_folders: set[str] = set()
        """The folders among those, each with its slash."""
        self.unlisted: list[str] = []
        """What is wrong with each folder that could not be listed."""
        self.only_folders = True
        self._names = bytearray()
        self._ends = array("Q", [0])
        self._listed = array("Q")

    def add(self, name: str, listed: tuple[int, int] | None = None) -> None:
        """Add a file, with its size and version if it is remote."""
        self._names += name.encode(errors="surrogateescape")
        self._ends.append(len(self._names))
        if listed:
            self._listed.extend(listed)

    def pass_over(self, name: str) -> None:
        """Count a hidden or system file, or such a folder, whose name ends in a slash."""
        self.left_out += name not in self.hidden_folders
        if name.endswith("/"):
            self.hidden_folders.add(name)

    def remove(self, unwanted: Set[str]) -> None:
        """Forget these files, and the subfolders that they leave empty."""
        before, used = copy(self), set()
        self._names, self._ends, self._listed = bytearray(), array("Q", [0]), array("Q")
        for number, name in enumerate(before.names()):
            if name not in unwanted:
                self.add(name)
                self._listed += before._listed[2 * number : 2 * number + 2]
                used.add(self.below(name).partition("/")[0])
        self.subfolders -= {self.below(name).partition("/")[0] for name in unwanted} - used

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, number: int) -> InputFile:  # type: ignore[override]
        number = range(len(self))[number]
        listed = (self._listed[2 * number], self._listed[2 * number + 1]) if self._listed else None
        return InputFile(self.store, self.name(number), listed)

    def name(self, number: int) -> str:
        encoded = self._names[self._ends[number] : self._ends[number + 1]]
        return encoded.decode(errors="surrogateescape")

    def names(self) -> Iterator[str]:
        names = self._names
        return (names[a:b].decode(errors="surrogateescape") for a, b in pairwise(self._ends))

    def mentions(self, text: str) -> bool:
        """Return False, at once, if no name holds `text`."""
        return text.encode() in self._names

    def names_with_part(self, start: str) -> Iterator[str]:
        """Yield the names in which a folder or the file begins with `start`."""
        if self.mentions(start):
            yield from (n for n in self.names() if n.startswith(start) or "/" + start in n)

    def below(self, name: str) -> str:
        """Return a file's path from the folder that was named for it."""
        for folder in self.folders:
            if name.startswith(folder):
                return name[len(folder) :]
        return name

    def all_end_in(self, suffixes: tuple[str, ...]) -> bool:
        """Whether the files, apart from a README or the like, have one of these suffixes."""
        found = False
        for name in map(str.lower, self.names()):
            if name.endswith(suffixes):
                found = True
            elif not is_documentation(name):
                return False
        return found

    def select(
        self, wanted: Callable[[InputFile], bool], what: str, expected: str = ""
    ) -> list[InputFile]:
        """Return the wanted files, of which there must be one, and warn of unexpected others."""
        chosen: list[InputFile] = []
        others: list[InputFile] = []
        for file in self:
            (chosen if wanted(file) else others).append(file)
        if not chosen:
            raise InputError(f"There is no {what} among the inputs, such as {others[0].url}.")
        names = [file.name for file in others if file.name.rpartition("/")[2] != expected]
        warn_of_left_out(names, f"no {what}")
        return chosen


def is_documentation(name: str) -> bool:
    """Whether a file describes a dataset rather than being part of it."""
    name = name.rpartition("/")[2].lower()
    return name.partition(".")[0] in _DOCUMENTATION_STEMS or name.endswith(_DOCUMENTATION_SUFFIXES)


def sort_key(name: str) -> str:
    """The order within a named folder: its files, then its subfolders, each in turn.

    Names that agree up to their first dot are neighbours.
    """
    folder, slash, last = name.rpartition("/")
    return (folder + slash).replace("/", "\0\1") + "\0\0" + last + "."


def warn_of_left_out(names: Sequence[str], reason: str, advice: str | None = None) -> None:
    if names:
        listed = f"{plural(len(names), 'file')} ({first_few(names)})"
        warn(f"Left out as {reason}: {listed}. {advice or ''}".rstrip())


def first_few(names: Iterable[str], most: int = 3) -> str:
    shown = [name for name, _ in zip(names, range(most + 1), strict=False)]
    return ", ".join(shown[:most]) + (" ..." if len(shown) > most else "")


def size_and_version(found: ObjectInfo) -> tuple[int, int]:
    # With no version to tell by, the file must count as changed on every run.
    version = found.version.encode() if found.version else os.urandom(8)
    return found.size, xxh3_64_intdigest(version)
