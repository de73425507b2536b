"""A dataset or a view as the items of a pack, with the tags and classes that its samples omit."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from shardkit.errors import InputError
from shardkit.format.manifest import Manifest
from shardkit.sources.protocols import About


@runtime_checkable
class Labelled(Protocol):
    """What is needed of `shardkit.Dataset`, which lies in a layer above this one."""

    classes: list[str]
    manifest: dict[str, Any]

    def tag(self, name: str) -> Any: ...
    def __len__(self) -> int: ...
    def __getitem__(self, position: int) -> Mapping[str, Any]: ...


class TaggedSamples:
    def __init__(self, dataset: Labelled) -> None:
        self._dataset = dataset
        self._tags = {name: dataset.tag(name) for name in dataset.manifest.get("tags", ())}

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, position: int) -> Mapping[str, Any]:
        tags = {name: values[position] for name, values in self._tags.items()}
        return {**self._dataset[position], "__tags__": tags or None}


def about(dataset: Labelled, base: Manifest | None) -> About:
    if base is None:
        source = dataset.manifest.get("source", {})
        return About(dataset.classes, {name: source[name] for name in source if name != "kind"})
    if dataset.classes and dataset.classes != list(base.classes):
        raise InputError(
            "The two datasets number their classes differently, so one cannot be appended to the "
            "other. Pack it elsewhere."
        )
    return About()
