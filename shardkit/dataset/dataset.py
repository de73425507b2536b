"""Any sample of a dataset, by position or by key."""

import copy
import json
import operator
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, Literal, Self, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.dataset.buffers import FetchContext
from shardkit.dataset.folds import Split, split
from shardkit.dataset.keys import KeyIndex, only_holder, read_keys, with_keys
from shardkit.dataset.revised import samples_of
from shardkit.dataset.sequences.options import SequenceOptions
from shardkit.dataset.sequences.rows import TokenRows, sequences_of
from shardkit.dataset.tags import read_tag
from shardkit.dataset.view import OutOfRangeError, View
from shardkit.dataset.windows.options import WindowOptions
from shardkit.dataset.windows.windows import SceneWindows, windows_of
from shardkit.errors import InputError, UsageError
from shardkit.format.manifest import encode_manifest
from shardkit.format.samples import Sample
from shardkit.shards import preload as preloading
from shardkit.shards.cache.manifests import CachedManifest
from shardkit.shards.cache.ranges import with_cache
from shardkit.shards.catalog import Catalog
from shardkit.shards.manifest import read_manifest
from shardkit.storage.opening import open_store
from shardkit.units import listed, parse_size, plural


class Dataset:
    """A packed dataset, local or remote. It also works as a map-style dataset for torch.

    Opening it reads the manifest alone, and a sample costs one block. Blocks are kept in
    `cache_dir`, up to `cache_size`, for every process of the machine. With `preload`, all blocks
    are fetched now, into memory that every worker shares. `fields` leaves out all other fields, or
    a table's other columns.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str = "50GB",
        preload: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        fields: Collection[str] | None = None,
    ) -> None:
        budget = parse_size(cache_size, "cache_size")
        folder = None if cache_dir is None else local_folder(cache_dir, "cache_dir")
        store = open_store(url, storage_options)
        kept = None if folder is None else CachedManifest(store, storage_options, folder)
        catalog = Catalog.of(store, kept.read() if kept else read_manifest(store), storage_options)
        if folder and kept:
            catalog = with_cache(catalog, folder, budget, kept)
        wanted = None if fields is None else _known_fields(catalog, fields)
        self._view = View(samples_of(preloading.preload(catalog) if preload else catalog, wanted))
        self._keys: KeyIndex | None = None

    def __repr__(self) -> str:
        return f"<Dataset of {plural(len(self), 'sample')} at {self._view.url}>"

    def __len__(self) -> int:
        return len(self._view)

    @overload
    def __getitem__(self, index: SupportsIndex | str) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: SupportsIndex | str | slice) -> Sample | Self:
        if isinstance(index, slice):
            return self.subset(np.arange(*index.indices(len(self))))
        if isinstance(index, str):
            index = only_holder(self._view, index, self._with_key(index))
        try:
            number = operator.index(index)
        except TypeError:
            raise InputError(
                f"A sample is named by a whole number or a key, not by {index!r}. "
                "For several at once, use `subset`."
            ) from None
        return self._view.units.sample(self._view.position(number))

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        """Fetch a batch in parallel. Torch's DataLoader calls this when it is there."""
        view = self._view
        with view.catalog.pool() as pool:
            window = view.units.fetch(view.positions(indices), FetchContext(pool), epoch=0)
            return window.take_out(0, len(window)).samples() if len(window) else []

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self._with_key(key))

    @property
    def classes(self) -> list[str]:
        """The class names, by class number."""
        return list(self._view.catalog.manifest.classes)

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of `manifest.json`: schema, vocabularies, wavelengths and the like."""
        return dict(json.loads(encode_manifest(self._view.catalog.manifest)))

    def tag(self, name: str) -> NDArray[Any]:
        """Return a tag's value for each sample, None where it has none. No block is read."""
        self._refuse_if_drawn("tag")
        return read_tag(self._view, name)

    def sample_keys(self) -> list[str]:
        """Return each sample's key. No block is read."""
        return read_keys(self._view)

    def subset(self, indices: ArrayLike | Collection[str]) -> Self:
        """Return a view of the samples with these indices or keys, or where a mask is true."""
        self._refuse_if_drawn("subset")
        chosen: Any = indices
        if _are_keys(chosen):
            # A set's order differs between processes, and every rank needs the same view.
            keys = sorted(chosen) if isinstance(chosen, Set) else chosen
            return self._showing(with_keys(self._view, keys))
        return self._showing(self._view.subset(chosen))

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
        the dataset and these arguments. With windows and `group_by="tile"`, training leaves out
        those that share a pixel with a validation window.
        """
        self._refuse_if_drawn("folds")
        if isinstance(self._view.units, TokenRows):
            raise InputError(
                "Rows share documents, so their folds would validate on what they train on. "
                "Make the folds of the documents, and call `sequences` on each side."
            )
        return _Folds(self, split(self._view, k, group_by, stratify_by, seed))

    def sequences(
        self,
        length: int,
        *,
        field: str = "tokens.npy",
        method: str = "concat",
        pad_id: int = 0,
        aligned: Iterable[str] = (),
    ) -> "Dataset":
        """Return a view whose samples are rows of `length` tokens, with every token in one row.

        `concat` cuts documents wherever a row ends, and `best_fit` only those longer than a row.
        A row has `field`, `position_ids`, `segment_ids`, and the `aligned` fields, which are cut
        in the same places. Only the index is read here.
        """
        options = SequenceOptions.parse(length, field, method, pad_id, aligned)
        return _derived(sequences_of(self._view, options))

    def windows(
        self,
        size: int,
        *,
        at: Literal["labels", "grid", "random"] = "labels",
        ignore: float | None = 0,
        stride: int | None = None,
        count: int | None = None,
        fill: Literal["reflect"] | float = "reflect",
    ) -> "Dataset":
        """Return a view whose samples are squares of `size` pixels, cut from a scene's tiles.

        They are centred on each pixel whose label is not `ignore`, lie on a grid with this
        `stride` that covers every pixel, or lie at `count` random places that change with the
        epoch. `fill` stands for what lies outside the scene. Only the index is read here.
        """
        options = WindowOptions.parse(size, at, ignore, stride, count, fill)
        return _derived(windows_of(self._view, options))

    def _refuse_if_drawn(self, method: str) -> None:
        if isinstance(units := self._view.units, SceneWindows) and units.options.at == "random":
            raise InputError(
                f"Random windows lie elsewhere in each epoch, so they have no `{method}`. "
                "Choose the tiles first, and call `windows` on those."
            )

    def _showing(self, view: View) -> Self:
        other = copy.copy(self)
        other._view, other._keys = view, None
        return other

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
        folds = f"{len(self)} folds of {self._dataset!r}"
        if self._split.left_out is None:
            return f"<{folds}>"
        counts = "; ".join(f"{count:,}" for count in self._split.left_out.sum(axis=1))
        return f"<{folds}, which leave out {counts} training windows>"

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


def _derived(view: View) -> Dataset:
    """Never of a subclass: what that does to a stored sample does not suit what is made of it."""
    derived = Dataset.__new__(Dataset)
    derived._view, derived._keys = view, None
    return derived


def local_folder(path: str | os.PathLike[str], option: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "://" in str(path):
        raise UsageError(f"{option} is not the path of a folder on this machine.")
    return Path(open_store(path).url)


def view_of(dataset: Dataset) -> View:
    """Open a dataset up to the rest of the package, without widening its public surface."""
    return dataset._view


def _known_fields(catalog: Catalog, fields: Collection[str]) -> frozenset[str]:
    names = [fields] if isinstance(fields, str) else fields
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"fields is {fields!r:.60}, expected a list of names.")
    manifest = catalog.manifest
    known = [*manifest.fields, *(field["name"] for field in manifest.schema.get("fields", ()))]
    if unknown := [name for name in names if name not in (*known, "__key__")]:
        raise InputError(
            f"{catalog.store.url} has no field {unknown[0]!r}. Its fields are {listed(known)}."
        )
    return frozenset(names)


def _are_keys(chosen: Any) -> bool:
    if isinstance(chosen, str) or not isinstance(chosen, Collection):
        return False
    return (
        getattr(chosen, "ndim", 1) == 1
        and len(chosen) > 0
        and all(isinstance(key, str) for key in chosen)
    )
