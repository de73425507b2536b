"""A join must not give a meaning to class numbers that it does not replace."""

import pytest

import shardkit
from tests.support.packing import write_files


def test_class_folders_do_not_name_other_samples_numbers(tmp_path):
    samples = [{"__key__": "cats/0", "cls": 7}, {"__key__": "dogs/0", "cls": 0}]
    shardkit.pack(samples, data := tmp_path / "data", workers=0)
    write_files(masks := tmp_path / "masks", {"cats/0.png": b"mask"})
    with pytest.raises(shardkit.InputError, match="numbers without names"):
        shardkit.pack(masks, data, join=True)
    shardkit.pack(masks, data, join=True, from_="files")
    assert shardkit.Dataset(data)["cats/0"] == {"__key__": "cats/0", "cls": b"7", "png": b"mask"}
