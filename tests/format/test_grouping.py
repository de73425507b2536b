"""The fast way to group a block's members into samples, held to the plain one."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from shardkit.format.samples import Record, encode_samples
from shardkit.format.samples_layout import as_dicts, cut_alike, find_alike, group_any

FIELDS = st.lists(
    st.sampled_from(["a", "b", "a.a", "b.a", "seg.png"]), min_size=1, max_size=3, unique=True
)
KEYS = st.lists(st.text("ab./%_é", min_size=1, max_size=5), min_size=1, max_size=5, unique=True)


@settings(max_examples=400)
@given(KEYS, FIELDS, st.lists(st.none() | FIELDS, max_size=5))
@example(["x", "y"], ["a"], [None, ["b.a"]])
@example(["x", "y", "z"], ["a", "b"], [None, ["a"], ["b", "a", "a.a"]])
def test_grouping_by_field_equals_grouping_by_member(keys, usual, others):
    fields = [(others[n] if n < len(others) else None) or usual for n in range(len(keys))]
    expected = [
        {"__key__": key, **{name: f"{key} {name}".encode() for name in names}}
        for key, names in zip(keys, fields, strict=True)
    ]
    records = [Record(key, dict(rest)) for (_, key), *rest in (s.items() for s in expected)]
    raw = memoryview(encode_samples(records).tar)
    assert as_dicts(group_any(raw, len(keys))) == expected
    found, alike = find_alike(raw, len(keys)), all(names == fields[0] for names in fields)
    assert (found and as_dicts(cut_alike(raw, found))) == (expected if alike else None)
