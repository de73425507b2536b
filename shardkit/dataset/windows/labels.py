"""The labels of tiles, read without their pixels and kept compressed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from shardkit.dataset.buffers import FetchContext
from shardkit.dataset.positions import Positions
from shardkit.dataset.revised import samples_of
from shardkit.dataset.view import View
from shardkit.errors import InputError
from shardkit.format.tiles import LABELS, compress_labels, decompress_labels

_FETCHED_AT_ONCE = 64


class TileLabels:
    """From the indexes, or from the tiles themselves where an index has no current copy."""

    def __init__(self, view: View) -> None:
        catalog, self._url = view.catalog, view.url
        if LABELS not in catalog.manifest.fields:
            raise InputError(
                f"{view.url} has no labels to centre windows on. Pack it with --labels, or pass "
                "at='grid' or at='random'."
            )
        positions = view.positions(np.arange(len(view)))
        # A join leaves the index's copy behind, and other writers make none.
        found = np.full(len(positions), None)
        if not any(LABELS in layer.contents.names for layer in catalog.manifest.layers):
            found = view.collect(lambda shard: np.array(catalog.open(shard).labels(), object))
        self._compressed: dict[int, bytes] = dict(zip(positions.tolist(), found, strict=True))
        self._fetch(view, positions[np.equal(found, np.array(None))])

    def digest(self, positions: Positions) -> bytes:
        """Hash the uncompressed labels, since another zstd may compress them differently."""
        tiles = (decompress_labels(self._compressed[position]) for position in positions.tolist())
        return b"".join(xxh3_64_digest(labels.tobytes()) for labels in tiles)

    def of_tile(self, position: int, shape: tuple[int, int]) -> NDArray[Any]:
        try:
            labels = decompress_labels(self._compressed[position])
        except ValueError as error:
            raise InputError(f"A tile of {self._url} has no array as {LABELS}: {error}") from None
        if labels.shape != shape or labels.dtype.kind not in "biuf":
            raise InputError(
                f"A tile of {self._url} has labels of {labels.dtype} and shape {labels.shape}, "
                f"expected {shape}: one number for each pixel."
            )
        return labels

    def _fetch(self, view: View, positions: Positions) -> None:
        samples = samples_of(view.catalog, frozenset([LABELS]))
        with view.catalog.pool() as pool:
            for start in range(0, len(positions), _FETCHED_AT_ONCE):
                part = positions[start : start + _FETCHED_AT_ONCE]
                fetched = samples.fetch(part, FetchContext(pool), epoch=0).whole().samples()
                for position, sample in zip(part.tolist(), fetched, strict=True):
                    if LABELS not in sample:
                        raise InputError(
                            f"The tile {sample['__key__']!r} of {view.url} has no labels. Choose "
                            "the labelled scenes with `subset` first."
                        )
                    self._compressed[position] = compress_labels(sample[LABELS])
