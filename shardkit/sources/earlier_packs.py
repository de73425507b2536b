"""Datasets that earlier packs have left inside a source folder."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from shardkit.errors import CorruptDataError, InputError, warn
from shardkit.format.manifest import MANIFEST_NAME, PACK_JOURNAL_NAME
from shardkit.format.shard import SHARD_NAME
from shardkit.shards.manifest import find_manifest
from shardkit.sources.compressed import TAR_SUFFIXES
from shardkit.sources.inputs import Inputs, first_few, is_documentation
from shardkit.sources.options import PackOptions
from shardkit.storage.opening import open_store
from shardkit.storage.store import Store


def leave_out_datasets(inputs: Inputs, options: PackOptions) -> None:
    """Remove such datasets from the inputs, as they would repeat samples or become a class.

    A dataset that was named stays, and so do those in a source folder with nothing else to pack.
    """
    found = {
        folder: [*shards, folder + MANIFEST_NAME]
        for folder, shards in _shards_by_folder(inputs).items()
        if folder not in inputs.folders
        and folder.startswith(tuple(inputs.folders))
        and _is_dataset(inputs.store, folder)
    }
    if not found:
        return
    theirs = {name for names in found.values() for name in names}
    with_other_data = tuple(
        source
        for source in inputs.folders
        if any(folder.startswith(source) for folder in found)
        and any(
            name.startswith(source) and name not in theirs and _is_data(name, options)
            for name in inputs.names()
        )
    )
    if unwanted := [folder for folder in found if folder.startswith(with_other_data)]:
        inputs.remove({name for folder in unwanted for name in found[folder]})
        warn(
            f"Left out as the output of an earlier pack: {first_few(unwanted)}. To pack such a "
            "dataset again, name its folder as a source."
        )


def is_revised_dataset(paths: Sequence[str], options: PackOptions) -> bool:
    """Whether the one source is the folder of a dataset that has format 2."""
    if len(paths) > 1 or options.from_ not in ("auto", "tars"):
        return False
    with suppress(CorruptDataError, InputError):  # It is some other input, or none.
        store = open_store(paths[0], options.storage_options)
        if store.remote and "." in paths[0].rpartition("/")[2]:
            return False  # Probably a file. If not, `refuse_revised` says what to do.
        return bool((manifest := find_manifest(store)) and manifest.revisions)
    return False


def refuse_revised(inputs: Inputs) -> None:
    """Refuse files of a dataset whose manifest must be applied to them."""
    for folder in _shards_by_folder(inputs):
        with suppress(CorruptDataError):  # Other tools write a manifest.json too.
            if (manifest := find_manifest(inputs.store, folder)) and manifest.revisions:
                raise only_whole(inputs.store, folder)


def only_whole(store: Store, folder: str) -> InputError:
    return InputError(
        f"{store.url}/{folder} is a dataset with indexed tars, joined fields or removals, which "
        "its files alone do not show. Name its folder, with a slash at its end, and nothing else."
    )


def _shards_by_folder(inputs: Inputs) -> dict[str, list[str]]:
    shards = defaultdict(list)
    for name in inputs.names():
        start = name.rfind("/") + 1
        if SHARD_NAME.fullmatch(name, start):
            shards[name[:start]].append(name)
    return shards


def _is_data(name: str, options: PackOptions) -> bool:
    if options.from_ == "tars":
        return name.lower().endswith(TAR_SUFFIXES)
    return not is_documentation(name)


def _is_dataset(store: Store, folder: str) -> bool:
    try:
        return bool(store.stat(folder + PACK_JOURNAL_NAME) or find_manifest(store, folder))
    except CorruptDataError:
        return False  # Other tools write a manifest.json too.
    except InputError:
        return True  # Of a later format version.
