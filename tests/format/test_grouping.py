"""The fast way to group a block's members into samples, held to the plain one."""

import random

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shardkit.format.samples import Record, encode_samples
from shardkit.format.samples_layout import SamplesLayout, as_dicts, decode_tuples
from shardkit.format.small_samples import cut_columns, cut_one, find_alike, pack_block

FIELDS = st.lists(
    st.sampled_from(["a", "b", "a.a", "b.a", "seg.png"]), min_size=1, max_size=3, unique=True
)
KEYS = st.lists(st.text("ab./%_é", min_size=1, max_size=5), min_size=1, max_size=5, unique=True)


def block_of(samples):
    records = [Record(key, dict(rest)) for (_, key), *rest in (each.items() for each in samples)]
    return memoryview(encode_samples(records).tar)


@settings(max_examples=400)
@given(KEYS, FIELDS, st.lists(st.none() | FIELDS, max_size=5), st.integers(0, 30))
@example(["x", "y"], ["a"], [None, ["b.a"]], 1)
@example(["x", "y", "z"], ["a", "b"], [None, ["a"], ["b", "a", "a.a"]], 1)
@example(["k" * 22, "k" * 23, "k" * 90], ["a"], [], 1)
def test_grouping_by_field_equals_grouping_by_member(keys, usual, others, repeats):
    fields = [(others[n] if n < len(others) else None) or usual for n in range(len(keys))]
    expected = [
        {"__key__": key, **{name: f"{key} {name}\0".encode() * repeats for name in names}}
        for key, names in zip(keys, fields, strict=True)
    ]
    raw = block_of(expected)
    assert as_dicts(decode_tuples(raw, len(keys))) == expected
    found = find_alike(raw, len(keys))
    assert bool(found) == all(names == fields[0] for names in fields)
    if found:
        block, spans = pack_block(raw, found)
        assert as_dicts([cut_one(block, span) for span in spans]) == expected
        columns = cut_columns([block] * len(keys), spans)
        assert columns == [[each[name] for each in expected] for name in block.names]


@settings(max_examples=30)
@given(st.integers(1, 9), st.lists(st.integers(0, 99), min_size=1, max_size=200))
def test_chosen_samples_outlast_the_blocks_that_reuse_their_neighbours_memory(width, chosen):
    layout, rng = SamplesLayout(), random.Random(width)
    first = [
        {"__key__": str(n), **{f"f{f}": rng.randbytes(200 * (n % 9)) for f in range(width)}}
        for n in range(100)
    ]
    kept = layout.decode(block_of(first), 100, np.array(chosen))
    picked = layout.pick(layout.decode(block_of(first), 100), np.array(chosen))
    layout.decode(block_of([{**each, "f0": bytes(900)} for each in first]), 100)
    assert layout.samples(kept) == layout.samples(picked) == [first[n] for n in chosen]
