"""A source and its options: all that decides what a pack writes."""

import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import zstandard

from shardkit.format.limits import FORMAT_VERSION
from shardkit.format.manifest import ROWS_LAYOUT, SAMPLES_LAYOUT, Manifest, fingerprint
from shardkit.packing.journal import Heading
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import PositionalSource, RowSource, Source

# These may differ between a pack and the run that finishes it. `fn` is in its source's recipe.
_FREE_OPTIONS = {"from_", "workers", "append", "overwrite", "scheduler", "storage_options", "fn"}


@dataclass(frozen=True, slots=True)
class Job:
    kind: str
    source: Source
    options: PackOptions

    @property
    def layout(self) -> str:
        return ROWS_LAYOUT if isinstance(self.source, RowSource) else SAMPLES_LAYOUT

    @property
    def shard_schema(self) -> dict[str, Any]:
        return {"layout": self.layout, **self.source.about.schema}

    def manifest(self) -> Manifest:
        """Return the manifest as it is before any shard."""
        about = self.source.about
        return Manifest(
            shards=(),
            layout=self.layout,
            schema=about.schema,
            classes=about.classes,
            source={"kind": self.kind, **about.metadata},
            shuffled=self.source.mixing if self.options.shuffle else "none",
        )

    def command(self, input_size: int) -> str:
        """Stand for what two runs of one command share, on whichever machines."""
        options = self.options
        chosen = {
            name: value for name, value in options.changed().items() if name not in _FREE_OPTIONS
        }
        facts = [self.kind, chosen, options.append, options.overwrite, input_size]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def heading(self, base: Manifest | None) -> Heading:
        source, about = self.source, self.source.about
        # Where bad inputs are skipped one by one, that changes nothing before the first of them.
        free = _FREE_OPTIONS | ({"skip_bad"} if isinstance(source, PositionalSource) else set())
        facts = [
            [FORMAT_VERSION, _own_version(), zstandard.ZSTD_VERSION],
            {name: value for name, value in self.options.changed().items() if name not in free},
            [self.kind, source.recipe, list(about.classes), dict(about.metadata)],
            self.shard_schema,
            fingerprint(base.shards) if base else None,
            bool(self.options.scheduler),
        ]
        return Heading(hashlib.sha256(json.dumps(facts).encode()).hexdigest(), dict(source.watched))


def _own_version() -> str:
    try:
        return version("shardkit")
    except ImportError:  # Run from a checkout that was never installed.
        return ""
