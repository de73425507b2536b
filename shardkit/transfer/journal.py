"""What an unfinished upload knows and the store cannot say.

It lives in the user's cache folder, so the source may be read-only. Whatever it claims is checked
against the store: losing it, or any of its lines, costs time and nothing else.
"""

import hashlib
import json
import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardkit.errors import warn


@dataclass(frozen=True, slots=True)
class Unfinished:
    """An open multipart upload, or a file under its temporary name."""

    id: str
    name: str
    identity: str
    """That of the content."""
    parts: dict[int, tuple[str, str]] = field(default_factory=dict)
    """The ETag of each part that was sent, and a stamp of its bytes."""


class UploadJournal:
    def __init__(self, *identity: str) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        stem = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
        self._path = Path(cache, "shardkit", "uploads", f"{stem}.jsonl")
        self._unfinished: dict[str, Unfinished] = {}
        self._landed: dict[str, tuple[str, str]] = {}
        self._fetched: dict[tuple[str, int], int] = {}
        self._writable = True
        self._lock = threading.Lock()
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, TypeError, LookupError):  # A crash tears a line.
                    self._apply(json.loads(line))

    def unfinished(self, name: str | None = None) -> list[Unfinished]:
        with self._lock:
            return [entry for entry in self._unfinished.values() if name in (None, entry.name)]

    def vouches_for(self, name: str, identity: str, version: str | None) -> bool:
        return self._landed.get(name) == (identity, version)

    def has_fetched(self, identity: str, offset: int, checksum: int) -> bool:
        return self._fetched.get((identity, offset)) == checksum

    def opened(self, upload_id: str, name: str, identity: str) -> None:
        self._record("opened", upload_id, name, identity)

    def sent_part(self, upload_id: str, number: int, etag: str, stamp: str) -> None:
        self._record("part", upload_id, number, etag, stamp)

    def closed(self, upload_id: str) -> None:
        self._record("closed", upload_id)

    def landed(self, name: str, identity: str, version: str) -> None:
        """Stand in for a digest, where the store or the source keeps none."""
        self._record("landed", name, identity, version)

    def fetched(self, identity: str, offset: int, checksum: int) -> None:
        """Note a range of a source that has no digest, so that a partial file can be checked."""
        self._record("fetched", identity, offset, checksum)

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def _apply(self, event: list[Any]) -> None:
        match event:
            case ["opened", str(upload_id), str(name), str(identity)]:
                self._unfinished.setdefault(upload_id, Unfinished(upload_id, name, identity))
            case ["part", str(upload_id), int(number), str(etag), *stamp]:
                # The first release wrote no stamp, and sent only what it had hashed before.
                if entry := self._unfinished.get(upload_id):
                    entry.parts[number] = etag, "".join(stamp)
            case ["closed", str(upload_id)]:
                self._unfinished.pop(upload_id, None)
            case ["landed", str(name), str(identity), str(version)]:
                self._landed[name] = identity, version
            case ["fetched", str(identity), int(offset), int(checksum)]:
                self._fetched[identity, offset] = checksum

    def _record(self, *event: object) -> None:
        with self._lock:
            self._apply(list(event))
            if not self._writable:
                return
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open(self._path, "a") as file:
                    file.write("\n" + json.dumps(event))  # In front, to get clear of a torn line.
            except OSError as error:
                self._writable = False
                warn(
                    f"Cannot keep a journal in {self._path.parent}: {error.strerror}. The upload "
                    "goes on, but may send more again if it is interrupted."
                )
