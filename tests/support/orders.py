"""Small loaders of mixes, buckets and packed rows, for the tests of trainers."""

import numpy as np
import pytest

import shardkit

KINDS = ["mix", "buckets", "budget", "concat", "mix of best_fit"]


@pytest.fixture(scope="session")
def documents(tmp_path_factory):
    """A folder of 14 documents, each of whose tokens is its number."""
    folder = tmp_path_factory.mktemp("documents")
    samples = [
        {"tokens.npy": np.full(length, number), "__tags__": {"length": length}}
        for number, length in enumerate([2, 5] * 7)
    ]
    shardkit.pack(samples, folder, shuffle=False)
    return folder


def first_tokens(samples):
    return [int(sample["tokens.npy"][0]) for sample in samples]


def loader_of(kind, documents, collate_fn=first_tokens, weights=(3, 1)):
    """A mix has the documents 0 to 8 and 9 to 13, and 8 samples in an epoch."""
    data, options = shardkit.Dataset(documents), {"batch_size": 4}
    if kind.startswith("mix"):
        sources = {"a": data[:9], "b": data[9:]}
        if kind == "mix of best_fit":
            sources = {name: each.sequences(5, method="best_fit") for name, each in sources.items()}
        data = shardkit.Mix(sources, weights=dict(zip("ab", weights, strict=True)), samples=8)
        options = {"batch_size": 2}
    elif kind == "concat":
        data = data.sequences(4)
    else:
        options = {"bucket_by": "length", **({"budget": 15} if kind == "budget" else options)}
    return shardkit.Loader(shardkit.Stream(data).decode(), collate_fn=collate_fn, **options)


def with_new_weights(documents, steps, weights, epochs):
    """Return the batches of a plain loop that changes a mix's weights after so many steps."""
    first, second = loader_of("mix", documents), loader_of("mix", documents, weights=weights)
    states = [first.state_dict() for _ in range(epochs) for _ in first]
    second.load_state_dict(state := states[steps - 1])
    return [batch for _ in range(state["epoch"], epochs) for batch in second]
