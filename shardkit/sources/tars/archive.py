"""List a tar's members, and check that it is complete before any of them is read."""

import tarfile
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from posixpath import dirname, join, normpath
from typing import BinaryIO

from shardkit.errors import InputError
from shardkit.format.tar import END_OF_ARCHIVE, RECORD
from shardkit.scratch import ScratchFile
from shardkit.sources.compressed import is_compressed, open_decompressed, read_head
from shardkit.sources.inputs import InputFile
from shardkit.sources.protocols import Log
from shardkit.units import MiB

_LINK, _DEVICE = -1, -2
_MOST_LINK_STEPS = 16


class Archive:
    """Members by number, without the folders. Each costs its name and a few bytes."""

    def __init__(self, file: InputFile, content: BinaryIO) -> None:
        self.url = file.url
        self.stored_bytes = file.size()
        self.joined = 0
        """How many archives follow one another in the file."""
        self._content = content
        self._names = bytearray()
        self._name_ends = array("Q", [0])
        self._starts = array("q")
        self._sizes = array("q")
        self._sparse: dict[int, tuple[tarfile.TarFile, tarfile.TarInfo]] = {}
        self._links: dict[int, str] = {}
        self._end = content.seek(0, 2)
        offset = 0
        while offset < self._end or not self.joined:
            offset = self._after_end_marker(self._list(offset))
            self.joined += 1
        self._targets = self._find_targets()

    def __len__(self) -> int:
        return len(self._starts)

    def name(self, number: int) -> str:
        encoded = self._names[self._name_ends[number] : self._name_ends[number + 1]]
        return encoded.decode(errors="surrogateescape")

    def is_device(self, number: int) -> bool:
        return self._starts[number] == _DEVICE

    def size(self, number: int) -> int:
        return self._sizes[self._follow(number)]

    def read(self, number: int) -> bytes:
        """Return a file's content, or that of the file which a link points to."""
        number = self._follow(number)
        if number in self._sparse:
            tar, member = self._sparse[number]
            return tarfile.ExFileObject(tar, member).read()
        self._content.seek(self._starts[number])
        data = self._content.read(self._sizes[number])
        if len(data) < self._sizes[number]:
            raise InputError(f"{self.url} shrank while it was being read.")
        return data

    def _list(self, offset: int) -> int:
        """List one archive, and return where its headers stop, for whatever reason."""
        self._content.seek(offset)
        try:
            tar = tarfile.TarFile(fileobj=self._content, encoding="utf-8")
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                if tar.offset <= offset or member.size < 0:
                    break
                self._add(tar, member)
                offset = tar.offset
        except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError):
            pass
        return offset

    def _add(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        if member.isdir() or member.type == b"V":  # A volume's label.
            return
        start = member.offset_data if member.isreg() else _DEVICE
        if member.issym() or member.islnk():
            folder = dirname(member.name) if member.issym() else ""
            self._links[len(self)], start = normpath(join(folder, member.linkname)), _LINK
        elif member.issparse():
            self._sparse[len(self)] = tar, member
        self._names += member.name.encode(errors="surrogateescape")
        self._name_ends.append(len(self._names))
        self._starts.append(start)
        self._sizes.append(min(member.size, 2**62))

    def _after_end_marker(self, offset: int) -> int:
        """Check for the marker, since `tarfile` takes a damaged header or a cut for the end."""
        place = f"after {self.name(len(self) - 1)}" if len(self) else "at its start"
        self._content.seek(min(offset, self._end))
        marker = self._content.read(len(END_OF_ARCHIVE))
        if offset > self._end:
            raise InputError(f"{self.url} is cut off inside {place.removeprefix('after ')}.")
        if len(marker) < RECORD:
            raise InputError(f"{self.url} is cut off {place}: it has no end-of-archive marker.")
        if marker.strip(b"\0"):
            raise InputError(f"{self.url} is damaged {place}: byte {offset:,} is no tar header.")
        self._content.seek(offset)
        while chunk := self._content.read(MiB // 16):
            if rest := chunk.lstrip(b"\0"):
                following = offset + len(chunk) - len(rest)
                return following - following % RECORD
            offset += len(chunk)
        return offset

    def _find_targets(self) -> dict[int, int]:
        """Map each link to the last member of its target's name before it, else to the first."""
        wanted, targets = set(self._links.values()), {}
        latest: dict[str, int] = {}
        for number in range(len(self) if wanted else 0):
            if number in self._links and self._links[number] in latest:
                targets[number] = latest[self._links[number]]
            if (name := normpath(self.name(number))) in wanted:
                latest[name] = number
        later = {link: latest[name] for link, name in self._links.items() if name in latest}
        return later | targets

    def _follow(self, number: int) -> int:
        target = number
        for _ in range(_MOST_LINK_STEPS):
            if self._starts[target] >= 0:
                return target
            target = self._targets.get(target, target)
        raise InputError(
            f"{self.url}: {self.name(number)} is a link to {self._links[number]}, which is no "
            "file in this archive (tar --dereference stores the files that links point to)."
        )


@contextmanager
def open_archive(file: InputFile, log: Log) -> Iterator[Archive | None]:
    """Yield the archive, or None if it is bad and can be skipped."""
    with ExitStack() as stack:
        try:
            archive = Archive(file, _seekable(file, stack))
        except InputError as error:
            log.bad(str(error))
            archive = None
        yield archive


def is_archive(file: InputFile) -> bool:
    try:
        return _starts_archive(read_head(file, RECORD))
    except InputError:
        return False


def _seekable(file: InputFile, stack: ExitStack) -> BinaryIO:
    """A compressed or remote archive is copied out once, which also checks all of it."""
    with open_decompressed(file) as stream:
        if not _starts_archive(head := stream.read(RECORD)):
            found = f"starts with {head[:20]!r}" if head else "is empty"
            raise InputError(f"{file.url} is not a tar archive: it {found}.")
        if not file.store.remote and not is_compressed(file):
            return stack.enter_context(file.open())
        scratch = stack.enter_context(closing(ScratchFile(file.url)))
        size = scratch.write(head, 0)
        while chunk := stream.read(MiB):
            size += scratch.write(chunk, size)
        return stack.enter_context(open(scratch.descriptor, "rb", closefd=False))


def _starts_archive(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return head == bytes(RECORD)
    return True
