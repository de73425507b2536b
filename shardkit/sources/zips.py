"""Zip files that are named as sources, listed like the folders that they hold."""

import posixpath
import re
import stat
import struct
import zipfile
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import BinaryIO

from shardkit.errors import InputError, warn
from shardkit.sources.inputs import InputFile, Inputs, first_few, sort_key
from shardkit.sources.system_files import hidden_part, is_hidden_or_system
from shardkit.sources.zip_store import ENCRYPTED, LINK, MemberTable, ZipStore

SUFFIX = ".zip"

Members = dict[str, int]
"""Each path's row in a `MemberTable`. A folder's path ends in a slash."""

ZARR_MARKERS = (".zarray", ".zgroup", "zarr.json")


def split_zip_path(source: str) -> tuple[str, str]:
    """Cut `data.zip/train` into the zip and the path inside it, which may be empty."""
    match = re.fullmatch(r"(.*?\.zip)/+(.*)", source, re.IGNORECASE)
    return (match[1], match[2].rstrip("/")) if match else (source, "")


def are_zips(inputs: Inputs) -> bool:
    return not inputs.folders and all(name.lower().endswith(SUFFIX) for name in inputs.names())


def open_zips(archives: Inputs, inside: Sequence[str] = ()) -> Inputs:
    """List the zips, or the files and folders `inside` one. Each of several is a named folder."""
    files = list(archives)
    table = MemberTable(files)
    if len(files) > 1:
        folders = [file.name[: -len(SUFFIX)] + "/" for file in files]
        members: Members = {}
        for number, folder in enumerate(folders):
            own = _read_directory(table, number)
            members |= {folder + n: each for n, each in _below(own, _held_folder(own)).items()}
        return _list(archives.store.url, table, members, folders)
    members = _read_directory(table, 0)
    named = [_as_member(path, members, files[0]) for path in inside] or [_held_folder(members)]
    top = posixpath.commonpath([path.rpartition("/")[0] for path in named])
    prefix = top and top + "/"
    url, members = f"{files[0].url}/{top}".rstrip("/"), _below(members, prefix)
    return _list(url, table, members, [path[len(prefix) :] for path in named])


def _list(url: str, table: MemberTable, members: Members, named: Sequence[str]) -> Inputs:
    """Return what lies at the `named` files and folders as inputs."""
    inputs = Inputs(ZipStore(url, table, members))
    inputs.folders = [path for path in named if path.endswith("/") or not path]
    inputs.only_folders = len(inputs.folders) == len(named)
    if any(folder + marker in members for folder in inputs.folders for marker in ZARR_MARKERS):
        raise InputError(f"{url} holds a Zarr store. Extract it first.")
    folders = tuple(inputs.folders)
    for name in sorted((n for n in members if n.startswith(folders) or n in named), key=sort_key):
        below = inputs.below(name)
        subfolder, slash, _ = below.partition("/")
        if slash and not is_hidden_or_system(subfolder):
            inputs.subfolders.add(subfolder)
        if name not in named and (hidden := hidden_part(below)):
            inputs.pass_over(name.removesuffix(below) + hidden)
        elif not name.endswith("/"):
            member = table[members[name]]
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


def _as_member(path: str, members: Members, file: InputFile) -> str:
    """Find a path in a zip or in the one folder that it holds. A folder's gets a slash."""
    for start in ("", _held_folder(members)):
        whole = posixpath.normpath(start + path)
        if whole in members:
            return whole
        if any(name.startswith(whole + "/") for name in members):
            return whole + "/"
    tops = sorted({name.partition("/")[0] for name in members})
    raise InputError(f"{file.url} holds no {path}. At its top are: {first_few(tops, 5)}.")


def _read_directory(table: MemberTable, number: int) -> Members:
    members: Members = {}
    file, repeated = table.archives[number], None
    with file.open() as stored:
        try:
            for name, member in _entries(stored, number):
                if "\\" in name or "./" in name or "//" in name or name.startswith("/"):
                    name = _clean_name(name, file)
                if name in members and not name.endswith("/"):
                    repeated = name
                members[name] = table.add(member)
        except (
            zipfile.BadZipFile,
            NotImplementedError,
            struct.error,
            OverflowError,
            UnicodeError,
        ) as error:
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


def _entries(stored: BinaryIO, number: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield each name with the values of its `ZipMember`, in the order of the file."""
    try:
        # macOS writes UTF-8 without the flag that says so.
        archive = zipfile.ZipFile(stored, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(stored)
    infos, end = sorted(archive.infolist(), key=attrgetter("header_offset")), archive.start_dir
    del archive
    infos.reverse()
    while infos:  # Each is dropped at once, since a million of them take 500 MB.
        info = infos.pop()
        method = LINK if stat.S_ISLNK(info.external_attr >> 16) else info.compress_type
        place = (number, info.header_offset, infos[-1].header_offset if infos else end)
        sizes = (info.compress_size, info.file_size, info.CRC)
        yield info.filename, (*place, ENCRYPTED if info.flag_bits & 1 else method, *sizes)
