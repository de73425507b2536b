"""A folder that takes files with untrusted names, and never overwrites or writes outside itself.

Every step of a path is opened relative to the one before, and follows no symbolic link.
"""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import NamedTuple, Self

from shardkit.errors import InputError, UsageError
from shardkit.packing.folder import writing

_MOST_NAME_BYTES = 255
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class File(NamedTuple):
    path: str
    field: str
    data: bytes


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path) or not os.fspath(path):
            raise UsageError("DEST must be the path of a local folder.")
        self.path = os.path.abspath(os.path.expanduser(path))
        self.files = self.bytes = self.already_there = self.renamed = 0
        self.first_rename = ""
        # By inode and not by name, since some disks take `A` and `a` for one name.
        self._ours: set[int] = set()
        self._last_copy: dict[str, int] = {}

    def __enter__(self) -> Self:
        if os.path.lexists(self.path) and not os.path.isdir(self.path):
            raise InputError(f"{self.path} is not a folder. Name a new folder to unpack into.")
        with writing(self.path):
            os.makedirs(self.path, exist_ok=True)
            self._root = os.open(self.path, _FOLDER)
        return self

    def __exit__(self, *exc_info: object) -> None:
        os.close(self._root)

    def add(self, files: Sequence[File]) -> None:
        """Write one sample. If a name of it is taken, all of its files get the same `~N`."""
        first = self._last_copy.get(files[0].path, 1)
        copy = next(n for n in count(first) if not any(self._taken(file, n) for file in files))
        if copy > 1:
            self._last_copy[files[0].path] = copy
        for file in files:
            with writing(f"{self.path}/{file.path}"):
                self._write(file, copy)

    def _taken(self, file: File, copy: int) -> bool:
        with suppress(OSError):  # Whatever is wrong with the path, writing will say.
            return self._in_use(os.lstat("/".join(_safe_parts(file, copy)), dir_fd=self._root))
        return False

    def _in_use(self, found: os.stat_result) -> bool:
        return found.st_ino in self._ours or stat.S_ISDIR(found.st_mode)

    def _write(self, file: File, copy: int) -> None:
        with self._entered(_safe_parts(file, copy)[:-1]) as (folder, parts):
            names = (_safe_parts(file, n)[-1] for n in count(copy))
            name = next(name for name in names if self._claim(folder, parts, name, file.data))
        self.files += 1
        self.bytes += len(file.data)
        if (path := "/".join([*parts, name])) != file.path:
            self.renamed += 1
            self.first_rename = self.first_rename or f"{file.path!r} is {path!r}"

    def _claim(self, folder: int, parts: Sequence[str], name: str, data: bytes) -> bool:
        """Make `name` hold `data`, or return False if another of our files has that name."""
        try:
            self._ours.add(_create(folder, name, data))
        except FileExistsError:
            found = os.lstat(name, dir_fd=folder)
            if self._in_use(found):
                return False
            if not _holds(folder, name, found, data):
                raise self._in_the_way([*parts, name], "exists with other content") from None
            self._ours.add(found.st_ino)
            self.already_there += 1
        return True

    @contextmanager
    def _entered(self, wanted: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
        """Make and open a subfolder. Yield its descriptor and the path that it got."""
        folder = os.dup(self._root)
        parts: list[str] = []
        try:
            for part in wanted:
                parts.append(self._subfolder(folder, parts, part))
                outer, folder = folder, os.open(parts[-1], _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                os.close(outer)
            yield folder, parts
        finally:
            os.close(folder)

    def _subfolder(self, folder: int, parts: Sequence[str], wanted: str) -> str:
        name, copies = wanted, count(2)
        while True:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            found = os.lstat(name, dir_fd=folder)
            if stat.S_ISDIR(found.st_mode):
                return name
            if found.st_ino not in self._ours:
                kind = "a symbolic link" if stat.S_ISLNK(found.st_mode) else "a file"
                raise self._in_the_way([*parts, name], f"is {kind} where a folder belongs")
            name = _fitted(wanted, f"~{next(copies)}")

    def _in_the_way(self, parts: Sequence[str], problem: str) -> InputError:
        return InputError(
            f"{os.path.join(self.path, *parts)} {problem}, and was left as it is. "
            "Move it away, or unpack into an empty folder."
        )


def _safe_parts(file: File, copy: int) -> list[str]:
    """Return the steps of a path that stays inside, with `~copy` before the field's suffix."""
    steps = [step for step in file.path.replace("\0", "%00").split("/") if step not in ("", ".")]
    *folders, name = ["%2E%2E" if step == ".." else step for step in steps] or ["_"]
    cut = -len(file.field) - 1 if name.lower().endswith(f".{file.field}") else len(name)
    mark = f"~{copy}" if copy > 1 else ""
    return [*(_fitted(folder, "") for folder in folders), _fitted(name[:cut], mark + name[cut:])]


def _fitted(stem: str, ending: str) -> str:
    """Join the two, with a digest in place of what no file system has room for."""
    whole = os.fsencode(stem + ending)
    if len(whole) <= _MOST_NAME_BYTES:
        return stem + ending
    start, end = os.fsencode(stem)[:170], os.fsencode(ending)[-64:]
    digest = hashlib.sha256(whole).hexdigest()[:16]
    return f"{start.decode(errors='ignore')}-{digest}{end.decode(errors='ignore')}"


def _create(folder: int, name: str, data: bytes) -> int:
    """Write a new file whole or not at all, and return its inode."""
    descriptor = os.open(name, _NEW_FILE, 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            return os.fstat(descriptor).st_ino
    except BaseException:
        os.unlink(name, dir_fd=folder)
        raise


def _holds(folder: int, name: str, found: os.stat_result, data: bytes) -> bool:
    if not stat.S_ISREG(found.st_mode) or found.st_size != len(data):
        return False
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
        return file.read() == data
