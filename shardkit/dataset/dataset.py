"""Any sample of a dataset, by position or by key."""

import copy
import json
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, SupportsIndex, overload

from numpy.typing import ArrayLike, NDArray

from shardkit.dataset.fetching import Gatherer
from shardkit.dataset.folds import Split, split
from shardkit.dataset.keys import KeyIndex, UnknownKeyError
from shardkit.dataset.tags import read_tag
from shardkit.dataset.view import OutOfRangeError, View
from shardkit.errors import InputError, UsageError
from shardkit.format.layout import Columns
from shardkit.format.manifest import encode_manifest
from shardkit.format.samples import Sample
from shardkit.shards import preload as preloading
from shardkit.shards.cache.ranges import with_cache
from shardkit.shards.catalog import Catalog
from shardkit.shards.counters import Counters
from shardkit.shards.manifest import read_manifest
from shardkit.storage.opening import open_store
from shardkit.units import parse_size, plural


class Dataset:
    """A packed dataset, local or remote. It also works as a map-style dataset for torch.

    Opening it reads the manifest alone, and a sample costs one block. Blocks are kept in
    `cache_dir`, up to `cache_size`, for every process of the machine. With `preload`, all blocks
    are fetched now, into memory that every worker shares.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str = "50GB",
        preload: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        budget = parse_size(cache_size, "cache_size")
        folder = None if cache_dir is None else local_folder(cache_dir, "cache_dir")
        store = open_store(url, storage_options)
        shards = Catalog(store, read_manifest(store))
        if folder is not None:
            shards = with_cache(shards, folder, budget)
        self._view = View(preloading.preload(shards) if preload else shards)
        self._keys: KeyIndex | None = None
        self._last_block: tuple[range, Columns] = range(0), []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last_block": (range(0), [])}

    def __repr__(self) -> str:
        return f"<Dataset of {plural(len(self), 'sample')} at {self._view.shards.store.url}>"

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, index: SupportsIndex | str) -> Sample:
        if isinstance(index, str):
            return self._by_key(index)
        if not isinstance(index, SupportsIndex):
            raise InputError(
                f"A sample is named by a whole number or a key, not by {index!r}. "
                "For several at once, use `subset`."
            )
        return self._at(self._view.position(operator.index(index)))

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        """Fetch a batch in parallel. Torch's DataLoader calls this when it is there."""
        shards = self._view.shards
        with shards.pool() as pool:
            arrival = Gatherer(shards, pool, Counters()).gather(self._view.positions(indices))
            return shards.layout.samples(arrival.whole().columns)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self._with_key(key))

    @property
    def classes(self) -> list[str]:
        """The class names, by class number."""
        return list(self._view.shards.manifest.classes)

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of `manifest.json`: schema, vocabularies, wavelengths and the like."""
        return dict(json.loads(encode_manifest(self._view.shards.manifest)))

    def tag(self, name: str) -> NDArray[Any]:
        """Return a tag's value for each sample, None where it has none. No block is read."""
        return read_tag(self._view, name)

    def subset(self, indices: ArrayLike) -> Self:
        """Return a view of the samples at `indices`, or where a boolean mask is true."""
        return self._showing(self._view.subset(indices))

    def folds(
        self,
        k: int = 5,
        *,
        group_by: str | None = None,
        stratify_by: str | None = None,
        seed: int = 0,
    ) -> Sequence[tuple["Dataset", "Dataset"]]:
        """Return k pairs of views, (training, validation), that validate each sample once.

        Samples that share the tag `group_by` stay on one side. The folds match in size, and in
        their mix of the tag `stratify_by`, as far as the groups allow. They depend on nothing but
        the dataset and these arguments.
        """
        return _Folds(self, split(self._view, k, group_by, stratify_by, seed))

    def _showing(self, view: View) -> Self:
        other = copy.copy(self)
        other._view, other._keys = view, None
        return other

    def _at(self, position: int) -> Sample:
        held, columns = self._last_block
        if position not in held:
            held, columns = self._last_block = _block_around(self._view.shards, position)
        at = position - held.start
        return self._view.shards.layout.samples([column[at : at + 1] for column in columns])[0]

    def _by_key(self, key: str) -> Sample:
        found = self._with_key(key)
        if not found:
            raise UnknownKeyError(
                f"No sample of {self._view.shards.store.url} has the key {key!r}."
            )
        if len(found) > 1:
            raise InputError(
                f"Samples {', '.join(map(str, found[:10]))} all have the key {key!r}. "
                "Ask for one by its position."
            )
        return self[found[0]]

    def _with_key(self, key: str) -> list[int]:
        self._keys = self._keys or KeyIndex(self._view)
        # A view may hold one sample several times.
        distinct = {self._view.position(index): index for index in self._keys.candidates(key)}
        return [index for index in distinct.values() if self[index]["__key__"] == key]


class _Folds(Sequence[tuple[Dataset, Dataset]]):
    """Makes a fold's views when they are asked for, since each pair costs 8 bytes a sample."""

    def __init__(self, dataset: Dataset, split: Split) -> None:
        self._dataset = dataset
        self._split = split

    def __repr__(self) -> str:
        return f"<{len(self)} folds of {self._dataset!r}>"

    def __len__(self) -> int:
        return self._split.folds

    @overload
    def __getitem__(self, fold: int) -> tuple[Dataset, Dataset]: ...
    @overload
    def __getitem__(self, fold: slice) -> list[tuple[Dataset, Dataset]]: ...
    def __getitem__(self, fold: int | slice) -> object:
        if isinstance(fold, slice):
            return [self[each] for each in range(len(self))[fold]]
        if not -len(self) <= operator.index(fold) < len(self):
            raise OutOfRangeError(f"There is no fold {fold}; they are 0 to {len(self) - 1}.")
        return tuple(map(self._dataset._showing, self._split.sides(fold % len(self))))


def local_folder(path: str | os.PathLike[str], option: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "://" in str(path):
        raise UsageError(f"{option} is not the path of a folder on this machine.")
    return Path(open_store(path).url)


def view_of(dataset: Dataset) -> View:
    """Open a dataset up to the rest of the package, without widening its public surface."""
    return dataset._view


def _block_around(shards: Catalog, position: int) -> tuple[range, Columns]:
    number = shards.shard_of(position)
    shard, start = shards.open(number), int(shards.starts[number])
    block = shard.blocks.block_of(position - start)
    held = range(*(start + shard.blocks.starts[block : block + 2]).tolist())

    def decode(_: int, raw: memoryview) -> Columns:
        return [column.copy() for column in shards.layout.decode(raw, len(held))]

    return held, shard.read_blocks(range(block, block + 1), decode)[0]
