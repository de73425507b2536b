"""What a Parquet file says beyond its stored values is kept, or named in a warning."""

import json
import uuid
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardkit.format.manifest import decode_manifest, encode_manifest

CUBES = np.arange(48, dtype="i2").reshape(2, 2, 3, 4)
IDS = [uuid.UUID(int=2**127 + 1), uuid.UUID(int=255)]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 2, 1), (0, 2, 1, 3)])
def test_a_tensor_keeps_its_shape(tables, order):
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(CUBES.transpose(order))
    assert tables.columns({"x": column})["x"] == CUBES.transpose(order).tolist()
    assert not tables.warnings


def test_a_tensor_whose_order_of_axes_is_ambiguous_stays_flat_with_a_warning(tables):
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(CUBES.transpose(0, 3, 1, 2))
    assert tables.columns({"x": column})["x"] == CUBES.reshape(2, -1).tolist()
    assert "fixed_shape_tensor" in tables.warnings


def test_a_tensor_may_be_null(tables):
    flat = pa.array([[1, 2, 3, 4], None], pa.list_(pa.int8(), 4))
    column = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int8(), [2, 2]), flat)
    assert tables.columns({"x": column})["x"] == [[[1, 2], [3, 4]], None]


def test_a_uuid_is_text_and_can_be_a_key(tables):
    column = pa.array([each.bytes for each in IDS], pa.uuid())
    dataset = tables.pack({"id": column, "n": [1, 2]}, key_field="id", tag_field="id")
    assert dataset[str(IDS[1])] == {"__key__": str(IDS[1]), "id": str(IDS[1]), "n": 2}
    assert list(dataset.tag("id")) == list(map(str, IDS))


@pytest.mark.parametrize("nested", [False, True])
def test_a_type_whose_meaning_is_lost_is_named(tables, nested):
    period = pa.field("month", pa.int64(), metadata={"ARROW:extension:name": "pandas.period"})
    field = pa.field("month", pa.struct([period])) if nested else period
    values = [{"month": 600}] if nested else [600]
    table = pa.table({"month": values, "n": [1]}, pa.schema([field, ("n", pa.int64())]))
    assert tables.columns(table)["month"] == values
    assert "column 'month' has the type pandas.period" in tables.warnings
    tables.pack(table, columns="n")
    assert not tables.warnings


def indexed(name, index, rows=None):
    entry = {"kind": "range", "name": name, "start": index.start, "stop": index.stop}
    about = json.dumps({"index_columns": [entry | {"step": index.step}]})
    return pa.table({"y": range(rows or len(index))}).replace_schema_metadata({"pandas": about})


def test_a_named_range_index_is_a_column(tables):
    path, index = tables.folder / "t.parquet", range(50, -200_000, -2)
    pq.write_table(indexed("step", index), path, row_group_size=30_000)
    assert tables.pack(path, tag_field="step").tag("step").tolist() == list(index)
    assert tables.pack(indexed("id", range(7, 9)), key_field="id")["8"]["y"] == 1


@pytest.mark.parametrize("table", [indexed(None, range(3)), indexed("id", range(9), rows=3)])
def test_an_unnamed_or_stale_index_is_none(tables, table):
    assert tables.columns(table) == {"y": [0, 1, 2]}


def test_an_index_does_not_stop_an_append_to_a_dataset_without_it(tables):
    tables.pack({"y": [5]})
    assert [row["y"] for row in tables.append(indexed("id", range(2)))] == [5, 0, 1]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([[{"a": 1, "b": "x"}]], [[{"b": "y", "a": 2}]]),
        ([{"in": {"a": 1, "b": 2}, "c": 3}], [{"c": 4, "in": {"b": 5, "a": 6}}]),
        ([[], []], [["x"]]),
        ([[{"a": 1}]], [[]]),
        ([{"a": None, "b": []}], [{"a": "x", "b": [[1.5]]}]),
        (pa.array([[1]], pa.list_(pa.int8())), [[300]]),
        ([None], [[1]]),
    ],
)
def test_nested_types_that_differ_harmlessly_are_joined(tables, first, second):
    expected = pa.array(first).to_pylist() + second
    assert tables.columns({"v": first}, {"v": second})["v"] == expected


def test_an_append_may_order_a_struct_otherwise_or_have_empty_lists(tables):
    tables.pack({"v": [{"a": 1, "b": ["x"]}]})
    assert tables.append({"v": [{"b": [], "a": 2}]})[1]["v"] == {"a": 2, "b": []}


@pytest.mark.parametrize("other", [[{"b": 1}], [{"a": "x"}], [[1]], [1]])
def test_nested_types_that_disagree_are_refused_with_advice_that_works(tables, other):
    files = {"v": [{"a": 1}], "n": [1]}, {"v": other, "n": [2]}
    assert "--dtype" not in tables.refusal(*files)
    assert tables.columns(*files, columns="n") == {"n": [1, 2]}


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_timestamp_tag_is_iso_8601(tables, unit, zone):
    times = [datetime(2024, 3, 1, 9, 0, 0, n, UTC if zone else None) for n in (0, 250_000)]
    table = {"at": pa.array([*times, None], pa.timestamp(unit, zone))}
    expected = [*(each.isoformat() for each in times), None]
    tables.pack(table, tag_field="at")
    assert list(tables.append(table).tag("at")) == 2 * expected


def test_an_append_keeps_the_older_form_of_a_timestamp_tag(tables):
    table = {"at": [datetime(2024, 3, 1, 9)]}
    tables.pack(table, tag_field="at")
    path = tables.dest / "manifest.json"
    manifest = decode_manifest(path.read_bytes())
    older = {name: value for name, value in manifest.source.items() if name != "iso_tags"}
    path.write_bytes(encode_manifest(replace(manifest, source=older)))
    assert tables.append(table).tag("at")[1] == "2024-03-01 09:00:00.000000"
