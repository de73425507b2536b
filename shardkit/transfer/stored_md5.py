"""The MD5 that a store keeps of an object, which checks one that shardkit did not upload."""

import hashlib
from typing import Self

from shardkit.storage.store import ObjectInfo, Store


class StoredMd5:
    """That of an object which came in parts is the MD5 of their MD5s, a dash and their number."""

    def __init__(self, stated: str, part_bytes: int) -> None:
        self._stated, self._part_bytes = stated, part_bytes
        self.reset()

    @classmethod
    def of(cls, store: Store, found: ObjectInfo) -> Self | None:
        if not found.md5:
            return None
        parts = int(found.md5.partition("-")[2] or 1)
        part_bytes = store.first_part_bytes(found.name) if parts > 1 else max(1, found.size)
        if not part_bytes or not (parts - 1) * part_bytes <= found.size <= parts * part_bytes:
            return None
        return cls(found.md5, part_bytes)

    def reset(self) -> None:
        self._parts = [hashlib.md5(usedforsecurity=False)]
        self._room = self._part_bytes

    def update(self, data: memoryview) -> None:
        while data:
            if not self._room:
                self._parts.append(hashlib.md5(usedforsecurity=False))
                self._room = self._part_bytes
            head, data = data[: self._room], data[self._room :]
            self._parts[-1].update(head)
            self._room -= len(head)

    def matches(self) -> bool:
        joined = hashlib.md5(b"".join(part.digest() for part in self._parts), usedforsecurity=False)
        return self._stated in (
            f"{joined.hexdigest()}-{len(self._parts)}",
            self._parts[0].hexdigest(),
        )
