"""The samples that every library stores: a payload and a class number."""

import io
import pickle
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from benchmarks.frame import Bench

CLASSES = 1000


class Samples(NamedTuple):
    """`count` samples, whose payloads repeat if `file` has fewer."""

    name: str
    file: str
    count: int
    digest: int

    def load(self) -> Iterator[tuple[bytes, int]]:
        payloads = pickle.loads(Path(self.file).read_bytes())
        return zip(islice(cycle(payloads), self.count), cycle(range(CLASSES)), strict=False)

    def check(self, receipts: Iterable[tuple[int, int]]) -> None:
        """Raise unless the receipts add up to every payload, once and unchanged."""
        count = digest = 0
        for more, part in receipts:
            count, digest = count + more, digest + part
        if (count, digest) != (self.count, self.digest):
            raise ValueError(f"delivered {count:,} of {self.count:,} samples, or wrong ones")


def receipt(payloads: Iterable[bytes]) -> tuple[int, int]:
    """Touch every byte, and return a count and a digest that do not depend on the order."""
    digests = list(map(xxh3_64_intdigest, payloads))
    return len(digests), sum(digests)


def batched(payloads: Iterator[bytes], size: int) -> Iterator[list[bytes]]:
    return iter(lambda: list(islice(payloads, size)), [])


def large(bench: Bench, count: int = 4_000) -> Samples:
    """Random bytes, of the size of an ImageNet photograph and as hard to compress."""
    return _samples(bench, "large", _noise, 4_000, count)


def text(bench: Bench, count: int = 64_000) -> Samples:
    return _samples(bench, "text", _prose, 64_000, count)


def photographs(bench: Bench, count: int) -> Samples:
    """JPEG files of 500 x 375, the commonest size in ImageNet."""
    return _samples(bench, "photo", _photographs, 1_024, count)


SIZES = {"110 kB samples": large, "1 kB text": text}
GIGABYTE = 9_100
"""So many of the large samples."""


def _samples(bench: Bench, kind: str, make, distinct: int, count: int) -> Samples:
    distinct, count = bench.scaled(distinct), bench.scaled(count)
    file = bench.cached(
        f"{kind}-{distinct}.pickle",
        lambda path: path.write_bytes(pickle.dumps(list(make(np.random.default_rng(0), distinct)))),
    )
    name = f"{kind}-{count}" + ("-quick" if bench.quick else "")
    samples = Samples(name, str(file), count, digest=0)
    digest = bench.cached(
        f"{samples.name}.digest",
        lambda path: path.write_text(str(receipt(data for data, _ in samples.load())[1])),
    )
    return samples._replace(digest=int(digest.read_text()))


def _noise(rng: np.random.Generator, count: int) -> Iterator[bytes]:
    return map(rng.bytes, rng.integers(60_000, 160_000, count).tolist())


def _prose(rng: np.random.Generator, count: int) -> Iterator[bytes]:
    """Made-up words at Zipf's frequencies, which zstd shrinks about as much as English."""
    letters = list("etaoinshrdlcumwfgypb")
    words = np.array(["".join(rng.choice(letters, n)) for n in rng.integers(2, 10, 20_000)])
    frequencies = np.cumsum(1 / np.arange(1, len(words) + 1))
    for size in rng.integers(600, 1400, count):
        chosen = np.searchsorted(frequencies, rng.random(size // 4) * frequencies[-1])
        yield " ".join(words[chosen].tolist()).encode()[:size]


def _photographs(rng: np.random.Generator, count: int) -> Iterator[bytes]:
    from PIL import Image
    from sklearn.datasets import load_sample_images

    for photograph in islice(cycle(load_sample_images().images), count):
        top, left = rng.integers(0, np.array(photograph.shape[:2]) - (375, 500))
        file = io.BytesIO()
        Image.fromarray(photograph[top : top + 375, left : left + 500]).save(
            file, "JPEG", quality=90
        )
        yield file.getvalue()
