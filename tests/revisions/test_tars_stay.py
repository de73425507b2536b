"""Tars and plain shards have the same names, and no writer may take one for the other."""

import warnings

import pytest

import shardkit
from tests.support.foreign_tars import numbered_tars
from tests.support.numbered import numbered
from tests.support.small_datasets import files_in


def test_a_pack_after_an_index_that_failed(tmp_path):
    first, last = numbered_tars(folder := tmp_path / "tars", [3, 4])
    last.write_bytes(last.read_bytes()[:3000])
    before = first.read_bytes()
    with pytest.raises(shardkit.InputError, match="cut off"):
        shardkit.index(folder, folder, workers=1)
    with pytest.raises(shardkit.InputError, match="not a shardkit shard"):
        shardkit.pack([numbered(0)], folder, compression="none", workers=0)
    assert first.read_bytes() == before


def test_an_upload_with_overwrite(tmp_path):
    numbered_tars(folder := tmp_path / "tars", [3, 4])
    shardkit.index(folder, folder)
    before = files_in(folder)
    shardkit.pack([numbered(0)], tmp_path / "other", compression="none", workers=0)
    with pytest.raises(shardkit.InputError, match="never replaces"):
        shardkit.upload(tmp_path / "other", folder, overwrite=True)
    assert files_in(folder) == before


def test_an_upload_does_not_call_them_left_out(tmp_path):
    numbered_tars(folder := tmp_path / "tars", [3, 4])
    shardkit.index(folder, folder)
    with warnings.catch_warnings(action="error"):
        assert shardkit.upload(folder, tmp_path / "copy").files == 4


@pytest.mark.parametrize("is_copy", [False, True])
def test_an_index_does_not_bring_removed_samples_back(tmp_path, is_copy):
    if is_copy:
        shardkit.index(numbered_tars(tmp_path / "tars", [3]), tmp_path / "first")
        shardkit.copy(tmp_path / "first", data := tmp_path / "data")
    else:
        samples = [numbered(0), numbered(1)]
        shardkit.pack(samples, data := tmp_path / "data", compression="none", workers=0)
    shardkit.remove(data, shardkit.Dataset(data).sample_keys()[0])
    with pytest.raises(shardkit.InputError, match="whose removals"):
        shardkit.index(data / "*.tar", tmp_path / "again")
