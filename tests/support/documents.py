"""Documents in which each token says where it belongs, and reading rows back into them."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

import shardkit

SPAN = 2**15
"""A token is its document's number times this, plus its place in the document."""


class Corpus(NamedTuple):
    folder: Path
    dataset: shardkit.Dataset
    lengths: list


def log_normal_lengths(count, median=400, seed=0):
    lengths = np.random.default_rng(seed).lognormal(np.log(median), 1.0, count)
    return lengths.astype(np.int64).clip(1, SPAN - 1).tolist()


def tokens_of(number, length):
    return np.arange(length, dtype=np.int32) + number * SPAN


def write_documents(folder, lengths, first=0, **options):
    """`mask.npy` is each token modulo 7, plus 1."""
    with shardkit.Writer(folder, **options) as writer:
        for number, length in enumerate(lengths, first):
            tokens = tokens_of(number, length)
            mask = (tokens % 7 + 1).astype(np.uint8)
            writer.write({"__key__": f"doc{number}", "tokens.npy": tokens, "mask.npy": mask})
    return shardkit.Dataset(folder)


def pieces_of(row, field="tokens.npy", aligned="mask.npy", pad_id=0):
    """Check a row's form, and return (document, first token, size) for each of its pieces."""
    tokens, segments, places = (np.asarray(row[n]) for n in (field, "segment_ids", "position_ids"))
    assert tokens.dtype == segments.dtype == places.dtype == np.int64
    filled = np.count_nonzero(segments)
    assert (tokens[filled:] == pad_id).all()
    assert not places[filled:].any()
    if aligned in row:
        assert (np.asarray(row[aligned]) == np.where(segments, tokens % 7 + 1, 0)).all()
    starts = np.flatnonzero(places[:filled] == 0)
    sizes = np.diff(starts, append=filled)
    assert (segments[:filled] == np.repeat(np.arange(len(sizes)) + 1, sizes)).all()
    assert (places[:filled] == np.arange(filled) - np.repeat(starts, sizes)).all()
    assert (tokens[:filled] == np.repeat(tokens[starts], sizes) + places[:filled]).all()
    documents, firsts = np.divmod(tokens[starts], SPAN)
    return list(zip(documents.tolist(), firsts.tolist(), sizes.tolist(), strict=True))


def whole_documents(pieces):
    """Return how often each (document, length) is there. No token may be missing or left over."""
    ends = Counter()
    for document, first, size in sorted(pieces):
        if first:
            assert ends[document, first] > 0, f"document {document} has a gap before {first}"
            ends[document, first] -= 1
        ends[document, first + size] += 1
    return +ends


def expected_documents(lengths, numbers=None):
    numbers = range(len(lengths)) if numbers is None else numbers
    return Counter((n, lengths[n]) for n in numbers if lengths[n])


def rows_of(batch):
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
