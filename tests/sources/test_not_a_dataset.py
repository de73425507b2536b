"""`Dataset` says what to do with data that was never packed."""

import pytest
import webdataset

import shardkit


def refusal(path):
    with pytest.raises(shardkit.InputError) as error:
        shardkit.Dataset(path)
    return str(error.value)


@pytest.mark.parametrize("name", ["x.jsonl", "rows.csv", "data"])
def test_a_file_points_to_pack(tmp_path, name):
    (tmp_path / name).write_text("{}\n")
    assert f"`shardkit pack {tmp_path / name} DEST`" in refusal(tmp_path / name)
    assert "interrupted" not in refusal(tmp_path / name)


@pytest.mark.parametrize("name", ["shard-000000.tar", "train.tar.gz"])
def test_plain_tars_point_to_pack_and_index(tmp_path, name):
    with webdataset.TarWriter(str(tmp_path / name)) as writer:
        writer.write({"__key__": "a", "txt": "x"})
    assert f"plain tars. Make one from them with `shardkit pack {tmp_path}" in refusal(tmp_path)
    assert f"`shardkit index {tmp_path} DEST`" in refusal(tmp_path)


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_shards_without_their_manifest_are_an_interrupted_pack(tmp_path, compression):
    shardkit.pack([{"txt": "a"}], tmp_path, compression=compression)
    (tmp_path / "manifest.json").unlink()
    assert "interrupted" in refusal(tmp_path)
