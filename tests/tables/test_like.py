"""With --like, a validation table means what the training table means."""

import numpy as np
import pytest

import shardkit
from tests.support.tables import columns_of, types_of

TRAIN = "id,f1,f2,zip,city,y\na,0.5,1,007,Rome,1.5\nb,1.5,,123,Oslo,2\nc,2,3,456,Bern,3\n"


@pytest.fixture
def train(tables):
    options = {"stack": "x=f*", "dtype": "f*=float32", "categorical": "city", "key_field": "id"}
    tables.pack(TRAIN, **options)
    return tables.dest


def test_codes_types_and_stacks_are_taken_over(tables, train):
    val = tables.pack("y,city,zip,f2,f1,id\n4,Rome,789,6,5,d\n", like=train)
    assert not tables.warnings
    assert val.manifest["source"]["vocabularies"] == {"city": ["Bern", "Oslo", "Rome"]}
    assert list(types_of(val).items()) == list(types_of(shardkit.Dataset(train)).items())
    row = val[0]
    assert (row["__key__"], row["city"], row["zip"], repr(row["y"])) == ("0", 2, "789", "4.0")
    assert (row["x"].tolist(), row["x"].dtype) == ([5, 6], np.float32)


def test_a_category_that_it_lacks_is_named(tables, train):
    text = TRAIN.replace("Oslo", "Lima")
    assert "'city' holds 'Lima'" in tables.refusal(text, like=train, skip_bad=True)


def test_a_test_set_may_lack_a_column(tables, train):
    test = tables.pack("id,f1,f2,zip,note\nd,1,2,3,x\n", like=train)
    assert list(columns_of(test)) == ["id", "x", "zip", "note", "__null__"]
    assert "lacks the columns 'city', 'y' and has the column 'note'" in tables.warnings


def test_the_choice_of_columns_is_taken_over(tables):
    tables.pack(TRAIN, columns="f1,y")
    assert tables.columns(TRAIN, like=tables.dest) == {"f1": [0.5, 1.5, 2], "y": [1.5, 2, 3]}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,f1,zip,city,y\nd,1,2,Rome,3\n", {}, "lacks the column 'f2'"),
        (TRAIN.replace(",3\n", ",many\n"), {}, "column 'y' holds 'many'"),
        (TRAIN, {"dtype": "y=float32"}, "float64 in the dataset of --like"),
        (TRAIN, {"categorical": "zip"}, "other --categorical"),
    ],
)
def test_what_would_mean_something_else_is_refused(tables, train, text, options, message):
    assert message in tables.refusal(text, like=train, **options)


def test_an_append_adds_no_code_under_like(tables, train):
    tables.pack(TRAIN, like=train)
    assert len(tables.append(TRAIN, like=train)) == 6
    more = TRAIN.replace("Oslo", "Lima")
    assert "'Lima'" in tables.refusal(more, dest=tables.dest, append=True, like=train)
    tables.pack(TRAIN)
    assert "differ" in tables.refusal(TRAIN, dest=tables.dest, append=True, like=train)


def test_like_must_be_a_table(tables, tmp_path):
    shardkit.pack([{"txt": "a"}], tmp_path / "texts")
    assert "not a table" in tables.refusal(TRAIN, like=tmp_path / "texts")
