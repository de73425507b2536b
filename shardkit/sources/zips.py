"""Zip files that are named as sources, listed like the folders that they hold."""

import posixpath
import re
import stat
import struct
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

from shardkit.errors import InputError, warn
from shardkit.sources.inputs import InputFile, Inputs, first_few, sort_key
from shardkit.sources.system_files import hidden_part, is_hidden_or_system
from shardkit.sources.zip_store import ENCRYPTED, LINK, Member, ZipStore

SUFFIX = ".zip"

Members = dict[str, Member]
"""By path. A folder's ends in a slash."""

_ZARR_MARKERS = (".zarray", ".zgroup", "zarr.json")


def split_zip_path(source: str) -> tuple[str, str]:
    """Cut `data.zip/train` into the zip and the path inside it, which may be empty."""
    match = re.fullmatch(r"(.*?\.zip)/+(.*)", source, re.IGNORECASE)
    return (match[1], match[2].rstrip("/")) if match else (source, "")


def are_zips(inputs: Inputs) -> bool:
    return not inputs.folders and all(name.lower().endswith(SUFFIX) for name in inputs.names())


def open_zips(archives: Inputs, inside: Sequence[str] = ()) -> Inputs:
    """List the zips, or the files and folders `inside` one. Each of several is a named folder."""
    files = list(archives)
    if len(files) > 1:
        folders = [file.name[: -len(SUFFIX)] + "/" for file in files]
        members: Members = {}
        for number, (file, folder) in enumerate(zip(files, folders, strict=True)):
            own = _read_directory(file, number)
            members |= {folder + n: each for n, each in _below(own, _held_folder(own)).items()}
        return _list(ZipStore(archives.store.url, files), members, folders)
    members = _read_directory(files[0], 0)
    named = [_as_member(path, members, files[0]) for path in inside] or [_held_folder(members)]
    top = posixpath.commonpath([path.rpartition("/")[0] for path in named])
    prefix = top and top + "/"
    store = ZipStore(f"{files[0].url}/{top}".rstrip("/"), files)
    return _list(store, _below(members, prefix), [path[len(prefix) :] for path in named])


def _list(store: ZipStore, members: Members, named: Sequence[str]) -> Inputs:
    """Fill the store, and return what lies at the `named` files and folders as inputs."""
    inputs = Inputs(store)
    inputs.folders = [path for path in named if path.endswith("/") or not path]
    inputs.only_folders = len(inputs.folders) == len(named)
    if any(folder + marker in members for folder in inputs.folders for marker in _ZARR_MARKERS):
        raise InputError(f"{store.archives[0].url} holds a Zarr store. Extract it first.")
    folders = tuple(inputs.folders)
    for name in sorted(members, key=sort_key):
        member, is_file = members[name], not name.endswith("/")
        if is_file:
            store.add(name, member)
        if not (name.startswith(folders) or name in named):
            continue
        below = inputs.below(name)
        subfolder, slash, _ = below.partition("/")
        if slash and not is_hidden_or_system(subfolder):
            inputs.subfolders.add(subfolder)
        if name not in named and (hidden := hidden_part(below)):
            inputs.pass_over(name.removesuffix(below) + hidden)
            continue
        if is_file:
            inputs.add(name, (member.size, member.crc))
    return inputs


def _held_folder(members: Members) -> str:
    """Return the one folder that holds everything, as after `zip -r`, or else nothing."""
    tops = {name[: name.find("/") + 1] or name for name in members}
    visible = [top for top in tops if not is_hidden_or_system(top.rstrip("/"))]
    return visible[0] if len(visible) == 1 and visible[0].endswith("/") else ""


def _below(members: Members, folder: str) -> Members:
    if not folder:
        return members
    inside = ((name, each) for name, each in members.items() if name.startswith(folder))
    return {name[len(folder) :]: each for name, each in inside if name != folder}


def _as_member(path: str, members: Mapping[str, Member], file: InputFile) -> str:
    """Return a path inside a zip, with a slash if it is a folder."""
    path = posixpath.normpath(path)
    if path in members:
        return path
    if any(name.startswith(path + "/") for name in members):
        return path + "/"
    tops = sorted({name.partition("/")[0] for name in members})
    raise InputError(f"{file.url} holds no {path}. At its top are: {first_few(tops, 5)}.")


def _read_directory(file: InputFile, number: int) -> Members:
    members: Members = {}
    repeated = None
    with file.open() as stored:
        try:
            for name, member in _entries(stored, number):
                if "\\" in name or "./" in name or "//" in name or name.startswith("/"):
                    name = _clean_name(name, file)
                if name in members and not name.endswith("/"):
                    repeated = name
                members[name] = member
        except (zipfile.BadZipFile, NotImplementedError, struct.error) as error:
            raise InputError(
                f"{file.url} cannot be read as a zip: {error}. It may be cut off, or one part of "
                "several. To pack it unopened, pass --from files."
            ) from None
    members.pop("./", None)
    if repeated:
        warn(f"{file.url} holds {repeated} more than once. The last one is packed.")
    return members


def _clean_name(name: str, file: InputFile) -> str:
    """Some Windows tools write backslashes, and some others start with `./`."""
    slashed = name.replace("\\", "/").lstrip("/")
    clean = posixpath.normpath(slashed)
    if clean.partition("/")[0] == "..":
        raise InputError(f"{file.url} holds {name!r}, which leads out of it. Make the zip again.")
    return clean + "/" * (slashed.endswith("/") or clean == ".")


def _entries(stored: BinaryIO, number: int) -> Iterator[tuple[str, Member]]:
    try:
        # macOS writes UTF-8 without the flag that says so.
        archive = zipfile.ZipFile(stored, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(stored)
    infos = archive.infolist()
    starts = sorted(info.header_offset for info in infos)
    stops = dict(zip(starts, [*starts[1:], archive.start_dir], strict=False))
    for info in infos:
        method = LINK if stat.S_ISLNK(info.external_attr >> 16) else info.compress_type
        start = info.header_offset
        method = ENCRYPTED if info.flag_bits & 1 else method
        sizes = (info.compress_size, info.file_size, info.CRC)
        yield info.filename, Member(number, start, stops[start], method, *sizes)
