"""Datasets, stream options and layouts for property tests of reading."""

from hypothesis import strategies as st

import shardkit
from tests.support.ranks import Layout

SHARDS = st.sampled_from(
    [(1,), (3,), (37,), (10, 10, 3), (1, 1, 1, 1, 1), (50, 2, 31, 7, 13), (9,) * 11]
)
OPTIONS = st.fixed_dictionaries(
    {
        "shuffle": st.sampled_from([True, True, False]),
        "seed": st.integers(0, 3),
        "shuffle_bytes": st.sampled_from([1, 20_000, 60_000, "64MB"]),
        "shuffle_shards": st.sampled_from([1, 2, 4, 64]),
    }
)


def layouts(workers=(0,), drop_last=(False,)):
    return st.builds(
        Layout,
        ranks=st.integers(1, 5),
        workers=st.sampled_from(workers),
        batch_size=st.integers(1, 7),
        drop_last=st.sampled_from(drop_last),
    )


@st.composite
def datasets(draw, dataset_of):
    """A dataset or a view of one, and the numbers of its samples."""
    dataset = shardkit.Dataset(dataset_of(*draw(SHARDS)))
    numbers = list(range(len(dataset)))
    if draw(st.integers(0, 3)) == 0:
        numbers = sorted(draw(st.sets(st.sampled_from(numbers), min_size=1)))
        return dataset.subset(numbers), numbers
    return dataset, numbers
