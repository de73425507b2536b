"""Permutations that depend on their seed alone.

NumPy's generators may change between releases, which would reorder an epoch under a saved
checkpoint. These are plain integer arithmetic.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def random_bits(*seed: int | str) -> int:
    """Return the 64 bits that `seed` stands for."""
    digest = hashlib.sha256("/".join(map(str, seed)).encode()).digest()
    return int.from_bytes(digest[:8], "little")


def random_numbers(numbers: NDArray[np.integer[Any]], *seed: int | str) -> NDArray[np.uint64]:
    """Return 64 bits for each number, by SplitMix64."""
    bits = numbers.astype(np.uint64, copy=False) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(random_bits(*seed))
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def permutation(count: int, *seed: int | str) -> NDArray[np.int64]:
    """Return 0 to `count` - 1 in the order that `seed`, such as (7, "blocks", 2), stands for."""
    numbers = np.arange(count, dtype=np.uint64)
    ranks = random_numbers(numbers, *seed)
    # With each number in its rank's low bits there are no ties, and a sort replaces an argsort.
    low_bits = np.uint64((1 << int(count).bit_length()) - 1)
    ranks &= ~low_bits
    ranks |= numbers
    ranks.sort()
    ranks &= low_bits
    return ranks.view(np.int64)
