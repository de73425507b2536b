"""What shardkit raises and warns with.

Each error takes its message as its only argument. That lets it survive pickling, and lets torch
raise it again in the training loop when it comes from a worker.
"""

import inspect
import warnings


class ShardkitError(Exception):
    """The base of every failure that shardkit expects."""


class InputError(ShardkitError):
    """An argument or an input file cannot be used as it is."""


class StorageError(ShardkitError):
    """A disk or a store failed, and trying again did not help."""


class CorruptDataError(ShardkitError):
    """Stored bytes are missing, or are not the ones that were packed."""


class CheckpointError(ShardkitError):
    """A checkpoint does not belong to this dataset and order."""


class UsageError(InputError, ValueError):
    """An option is wrong whatever the data holds. The command line exits with 2 for it."""


class ShardkitWarning(UserWarning):
    """The work goes on, but the result may not be what the user wants."""


def warn(message: str) -> None:
    """Warn at the line that called shardkit, which is the one that the user can change."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("shardkit."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ShardkitWarning, stacklevel=level)
