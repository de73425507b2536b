"""Batches of tensors, and their way out of a worker."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from shardkit.errors import StorageError
from shardkit.reading.collate import ArrayCollator
from shardkit.units import KiB

# Each tensor in shared memory costs a descriptor and a handshake. Below this, a copy is cheaper.
_LARGEST_COPIED = 256 * KiB


class TensorCollator(ArrayCollator):
    def convert(self, array: NDArray[Any]) -> Any:
        try:
            return torch.from_numpy(super().convert(array))
        except TypeError:
            return list(array)  # Torch has no such type: text, dates, objects.

    def stack(self, arrays: Sequence[Any]) -> Any:
        if isinstance(arrays[0], np.ndarray):
            return super().stack(arrays)
        if arrays[0].nbytes * len(arrays) <= _LARGEST_COPIED:
            return torch.stack(list(arrays))
        with _explaining_full_memory():  # In a worker, this stacks straight into shared memory.
            return default_collate(list(arrays))


def for_hand_over(batch: Any) -> Any:
    """Prepare a batch for the way out of a worker. It arrives as it was."""
    if type(batch) is dict:
        return {name: for_hand_over(value) for name, value in batch.items()}
    if type(batch) is tuple:
        return tuple(map(for_hand_over, batch))
    if type(batch) is torch.Tensor and batch.nbytes <= _LARGEST_COPIED:
        with suppress(TypeError, RuntimeError):  # NumPy lacks its type, or it is not plain memory.
            return _Copied(batch.numpy())
    with _explaining_full_memory():
        _share(batch)
    return batch


def _share(value: Any) -> None:
    """Torch would do this on a queue's thread, where a failure leaves the trainer waiting."""
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided:
            value.share_memory_()  # type: ignore[no-untyped-call]
    elif isinstance(value, Mapping):
        _share(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            if not isinstance(item, str | bytes):
                _share(item)


@contextmanager
def _explaining_full_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "No space left" not in str(error):
            raise
        raise StorageError(
            "/dev/shm has no room for the batches that workers hand over. Enlarge it (docker run "
            "--shm-size=8g), or use threads= in place of num_workers."
        ) from None


class _Copied:
    """Pickles as an array, and unpickles as a tensor."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.from_numpy, (self._array,)
