"""The version of the format, and the bounds that keep damaged input from exhausting memory."""

from shardkit.errors import InputError
from shardkit.units import GiB, MiB

FORMAT_VERSION = 1
"""That of every shard, and of a dataset that was only packed and appended to."""
REVISED_FORMAT_VERSION = 2
"""That of a manifest with indexed tars, layers or removals."""

MAX_SAMPLE_BYTES = 4 * GiB
MAX_BLOCK_BYTES = 5 * GiB
"""Uncompressed. It leaves room for the headers around the largest sample."""
MAX_NAME_BYTES = 4096
"""A key and a field together, as a tar member's name."""
MAX_SECTION_BYTES = 1 * GiB
"""One section of one shard's index, uncompressed."""
MAX_MANIFEST_BYTES = 256 * MiB


def check_version(version: int, newest: int = FORMAT_VERSION) -> None:
    if version > newest:
        raise InputError(
            f"format_version is {version}, and this shardkit reads up to version "
            f"{newest}. Upgrade shardkit to open it."
        )
