"""`shardkit recover`: finish what a writer recorded, and do nothing else unless asked."""

from dataclasses import dataclass

from shardkit.errors import InputError
from shardkit.progress import SILENT, Progress
from shardkit.storage.opening import StorageOptions, Url, open_store
from shardkit.transfer.publish.location import Location
from shardkit.transfer.publish.publication import Publication
from shardkit.transfer.publish.state_file import state_at


@dataclass(frozen=True, slots=True)
class Recovery:
    url: str
    finished: bool = False
    """Whether a recorded change was carried out."""
    discarded: int = 0
    """How many files and open uploads were removed."""
    samples: int | None = None
    """How many the published dataset has, if there is one."""


def recover(
    url: Url, discard: bool, storage_options: StorageOptions = None, progress: Progress = SILENT
) -> Recovery:
    location = Location.of(open_store(url, storage_options), storage_options)
    finished, discarded = False, 0
    if discard or state_at(location).change:
        with Publication(location, "recover", progress) as publication:
            finished = bool(publication.finished)
            discarded = publication.discard(everything=True) if discard else 0
    current = location.manifest()
    if not (current or discard):
        raise InputError(
            f"{location.url} holds no dataset, and nothing that can be finished without its input. "
            "Check the path, or run the interrupted command again."
        )
    samples = current.manifest.samples if current and current.manifest else None
    return Recovery(location.url, finished, discarded, samples)
