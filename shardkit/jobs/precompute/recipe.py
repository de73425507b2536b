"""A function with its parameters: its name on disk, and what it makes of samples."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardkit.dataset.dataset import Dataset, view_of
from shardkit.errors import InputError, UsageError
from shardkit.format.samples import Record
from shardkit.format.values import to_record
from shardkit.sources.field_tags import followed_tags
from shardkit.sources.fingerprint.functions import Digester


class Stamp(NamedTuple):
    digest: bytes
    opaque: Sequence[str]
    """What the digest could not cover."""


class _DatasetDigester(Digester):
    def known_parts(self, value: Any) -> list[object] | None:
        if isinstance(value, Dataset):
            return [view_of(value).content_fingerprint()]
        return super().known_parts(value)


@dataclass(frozen=True, slots=True)
class Recipe:
    fn: Callable[..., Any]
    params: Mapping[str, Any]
    version: object

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise UsageError(f"fn is {self.fn!r:.60}, expected a function of a sample.")
        if not isinstance(self.params, Mapping) or not all(isinstance(n, str) for n in self.params):
            raise UsageError(f"params is {self.params!r:.60}, expected a dict of fn's keywords.")

    @property
    def title(self) -> str:
        fn = getattr(self.fn, "func", self.fn)
        name = getattr(fn, "__name__", type(fn).__name__)
        return re.sub(r"\W", "", name, flags=re.ASCII)[:40] or "fn"

    def stamp(self) -> Stamp:
        """Hash the recipe as it is now. Only a `version` excuses what cannot be hashed."""
        digester = _DatasetDigester(self.fn)
        parts = {
            "fn": self.fn,
            "params": dict(sorted(self.params.items())),
            "version": self.version,
        }
        digest = b"/".join(digester.digest(value, label) for label, value in parts.items())
        return Stamp(b"%d.%d/%s" % (*sys.version_info[:2], digest), digester.opaque)

    def checked_stamp(self) -> Stamp:
        stamp = self.stamp()
        if stamp.opaque and self.version is None:
            raise UsageError(
                f"precompute cannot hash {stamp.opaque[0]}, so it could not tell a stale copy "
                'from a current one. Pass version="1", and change it whenever that object changes.'
            )
        return stamp

    def apply(self, inputs: Sequence[Record]) -> list[Record]:
        return list(map(self._record, inputs))

    def _record(self, stored: Record) -> Record:
        key = stored.key
        try:
            result = self.fn({"__key__": key, **stored.fields}, **self.params)
        except Exception as error:
            error.add_note(f"precompute: fn failed on the sample {key!r}.")
            raise
        if not isinstance(result, Mapping):
            found = "None" if result is None else f"a {type(result).__name__}"
            raise InputError(
                f"fn returned {found} for the sample {key!r}, expected a dict of fields such as "
                "{'x.npy': array}. To leave samples out, pass `ds.subset(...)`."
            )
        record = to_record({**result, "__key__": key})
        return record._replace(tags={**(record.tags or {}), **followed_tags(stored, record)})
