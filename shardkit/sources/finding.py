"""From files, folders and globs to the list of inputs."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

from shardkit.errors import InputError, UsageError
from shardkit.sources.braces import expand_braces
from shardkit.sources.inputs import Inputs, size_and_version, sort_key
from shardkit.sources.system_files import hidden_part, is_hidden_or_system, is_system_name
from shardkit.sources.zips import are_zips, open_zips, split_zip_path
from shardkit.storage.opening import StorageOptions, open_object, open_store, without_file_scheme
from shardkit.storage.store import ObjectInfo, Store

_WILDCARD = re.compile(r"[*?[]")


class _Argument(NamedTuple):
    """One SOURCE of the command."""

    base: str
    """The source if it is a folder, else the folder above it or above its first wildcard."""
    paths: Sequence[str]
    is_folder: bool = False


def find_inputs(
    sources: Sequence[str],
    dest: Store | None,
    options: StorageOptions = None,
    *,
    keep_zips: bool = False,
) -> Inputs:
    """List each file once, without hidden and system files, and without what lies in `dest`.

    If the sources are all zips, their members are the files, unless `keep_zips` says otherwise.
    """
    if not sources or not all(sources):
        raise UsageError("There is nothing to pack: expected a file, a folder or a glob.")
    sources = list(map(without_file_scheme, expand_braces(sources)))
    places = {tuple(source.split("/")[:3]) if "://" in source else None for source in sources}
    if len(places) > 1:
        raise UsageError("The inputs lie in different stores. Pack one, and --append the next.")
    sources, inside = _paths_in_zip(sources, options)
    inputs = _find_local(sources, dest) if None in places else _find_remote(sources, dest, options)
    if inside or (inputs and not keep_zips and are_zips(inputs)):
        inputs = open_zips(inputs, inside)
    if not inputs and inputs.unlisted:
        raise InputError(inputs.unlisted[0])
    if not inputs:
        hidden = (
            f", apart from {inputs.left_out:,} hidden or system ones" if inputs.left_out else ""
        )
        where = inputs.store.url if len(sources) == 1 else "the inputs"
        raise InputError(f"There are no files in {where}{hidden}. Check the path.")
    return inputs


def _paths_in_zip(
    sources: Sequence[str], options: StorageOptions
) -> tuple[Sequence[str], Sequence[str]]:
    """Return the zip that sources such as `data.zip/train` lie in, and the paths inside it."""
    zips, inside = zip(*map(split_zip_path, sources), strict=True)
    if len(set(zips)) == 1 and all(inside):
        store, name = open_object(zips[0], options)
        if store.stat(name):
            return zips[:1], inside
    return sources, ()


def _is_inside(path: str, folders: set[str]) -> bool:
    return any(path[: slash.start()] in folders for slash in re.finditer("/", path))


def _fixed_part(pattern: str) -> str:
    return "/".join(takewhile(lambda part: not _WILDCARD.search(part), pattern.split("/"))) or "/"


def _in_place(url: str) -> InputError:
    return InputError(f"{url} is both an input and the destination. Pack into another folder.")


def _find_local(sources: Sequence[str], dest: Store | None) -> Inputs:
    named = [_expand(source) for source in sources]
    top = os.path.commonpath([each.base for each in named])
    start = len(top.rstrip("/")) + 1
    inputs = Inputs(open_store(top))
    inputs.folders = [(each.base + "/")[start:] for each in named if each.is_folder]
    inputs.only_folders = all(each.is_folder for each in named)
    walk = _FolderWalk(inputs, dest)
    paths = dict.fromkeys(path for each in named for path in each.paths)
    folders = set(filter(os.path.isdir, paths))
    for path in paths:
        if _is_inside(path, folders):
            continue
        if len(paths) > 1 and any(map(is_system_name, path[start:].split("/"))):
            inputs.left_out += 1
        elif path not in folders:
            if not os.path.isfile(path):
                raise InputError(f"{path} is not an ordinary file. Save its content to one.")
            inputs.add(path[start:])
        elif not walk.is_dest(path):
            walk.folder(path, (path.rstrip("/") + "/")[start:])
        elif len(paths) == 1:
            raise _in_place(path)
    return inputs


def _expand(source: str) -> _Argument:
    path = os.path.abspath(os.path.expanduser(source))
    if os.path.isdir(path):
        return _Argument(path, [path], is_folder=True)
    if os.path.exists(path):
        return _Argument(os.path.dirname(path), [path])
    if not _WILDCARD.search(source):
        raise InputError(f"{source} does not exist. Check the path.")
    # Matched as typed, since the working folder's own name may look like a pattern.
    pattern = os.path.join(".", os.path.expanduser(source))
    matches = sorted(map(os.path.abspath, glob.iglob(pattern, recursive=True)))
    if not matches:
        raise InputError(f"No file matches {source}. Check the path.")
    return _Argument(os.path.commonpath([os.path.abspath(_fixed_part(pattern)), *matches]), matches)


class _FolderWalk:
    def __init__(self, inputs: Inputs, dest: Store | None) -> None:
        self._inputs = inputs
        self._dest = dest.url if dest and not dest.remote else None

    def is_dest(self, path: str) -> bool:
        with suppress(OSError):
            return self._dest is not None and os.path.samefile(path, self._dest)
        return False

    def folder(self, path: str, prefix: str) -> None:
        """Follow links, as torchvision does, but not one that leads back to a folder above it."""
        waiting: list[tuple[str, str, tuple[tuple[int, int], ...]]] = [(path, prefix, ())]
        while waiting:
            path, prefix, above = waiting.pop()
            try:
                status = os.stat(path)
                identity = (status.st_dev, status.st_ino)
                if identity in above or self.is_dest(path):
                    continue
                subfolders = self._add_files(path, prefix)
            except OSError as error:
                self._inputs.unlisted.append(f"{path} cannot be listed: {error.strerror}.")
                continue
            if len(above) == 1:
                self._inputs.subfolders.add(os.path.basename(path))
            for name in sorted(subfolders, reverse=True):
                waiting.append((os.path.join(path, name), f"{prefix}{name}/", (*above, identity)))

    def _add_files(self, path: str, prefix: str) -> list[str]:
        files, subfolders = [], []
        with os.scandir(path) as entries:
            for entry in entries:
                if is_hidden_or_system(entry.name):
                    self._inputs.pass_over(prefix + entry.name + "/" * os.path.isdir(entry.path))
                elif entry.is_symlink() and not os.path.exists(entry.path):
                    files.append(entry.name + ".")  # To be reported as bad when it is read.
                elif entry.is_dir():
                    subfolders.append(entry.name)
                elif entry.is_file():
                    files.append(entry.name + ".")
                else:
                    self._inputs.left_out += 1  # Reading a pipe would hang.
        files.sort()
        for name in files:
            self._inputs.add(prefix + name[:-1])
        return subfolders


def _find_remote(sources: Sequence[str], dest: Store | None, options: StorageOptions) -> Inputs:
    sources = [source.rstrip("/") for source in sources]
    listings = [_list_remote(source, options) for source in sources]
    levels = zip(*(named.base.split("/") for named, _ in listings), strict=False)
    top = "/".join(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, levels))
    inputs = Inputs(open_store(top, options))
    inputs.only_folders = len(listings) == 1 and listings[0][0].is_folder
    seen: set[str] = set()
    for named, objects in listings:
        prefix = (named.base + "/")[len(top) + 1 :]
        if named.is_folder:
            if dest and open_store(named.base, options).url == dest.url:
                raise _in_place(dest.url)
            inputs.folders.append(prefix)
        for found in objects:
            name = prefix + found.name
            url = f"{inputs.store.url}/{name}"
            in_dest = dest and named.is_folder and url.startswith(dest.url + "/")
            if hidden := hidden_part(found.name):
                inputs.pass_over(prefix + hidden)
            elif name not in seen and not name.endswith("/") and not in_dest:
                seen.add(name)
                inputs.add(name, size_and_version(found))
    return inputs


def _list_remote(source: str, options: StorageOptions) -> tuple[_Argument, Sequence[ObjectInfo]]:
    if source.count("/") > 2:
        store, name = open_object(source, options)
        if found := store.stat(name):
            return _Argument(source.rpartition("/")[0], ()), [found]
    base = _fixed_part(source)
    objects: Iterator[ObjectInfo] = open_store(base, options).list()
    if pattern := source[len(base) + 1 :]:
        objects = (each for each in objects if _matches(each.name.split("/"), pattern.split("/")))
    listed = sorted(objects, key=lambda each: sort_key(each.name))
    if not listed:
        shown = f"{open_store(base, options).url}/{pattern}".rstrip("/")
        raise InputError(f"There is no file at {shown}. Check the URL.")
    return _Argument(base, (), is_folder=not pattern), listed


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a file, or a folder above it, is one that a shell would take for the pattern."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
