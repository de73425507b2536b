import pytest

import shardkit
from tests.support.command import run
from tests.support.packing import (
    by_key,
    keys,
    manifest,
    noise_files,
    read_files,
    strict_warnings,
    write_files,
)

pytestmark = strict_warnings


@pytest.fixture
def packed(tmp_path):
    shardkit.pack(noise_files(tmp_path / "old", 100, 2000), tmp_path / "out", shard_size="50kB")
    return tmp_path / "out"


@pytest.fixture
def new(tmp_path):
    return write_files(tmp_path / "new", ["a.txt"])


def test_a_folder_with_a_dataset_is_refused(packed, new):
    before = read_files(packed)
    with pytest.raises(shardkit.InputError, match=r"--append.*--overwrite"):
        shardkit.pack(new, packed)
    assert read_files(packed) == before


def test_append_adds_shards_and_rewrites_none(packed, new):
    before, old_keys = read_files(packed), keys(packed)
    done = shardkit.pack(new, packed, append=True, compression="none")
    del before["manifest.json"]
    assert before.items() < read_files(packed).items()
    assert keys(packed) == [*old_keys, "a"]
    assert (done.samples, done.total_samples) == (1, 101)
    assert manifest(packed)["fields"] == {"dat": 100, "txt": 1}
    assert manifest(packed)["shuffled"] == "buffer"


def test_appending_the_same_input_again_warns(packed, tmp_path):
    with pytest.warns(UserWarning, match="already had some of the appended keys"):
        shardkit.pack(tmp_path / "old", packed, append=True)


def test_class_numbers_never_change(tmp_path):
    shardkit.pack(write_files(tmp_path / "a", ["cat/1.jpg", "dog/1.jpg"]), tmp_path / "out")
    more = write_files(tmp_path / "b", ["ant/1.jpg", "dog/2.jpg"])
    shardkit.pack(more, tmp_path / "out", append=True)
    with shardkit.Writer(tmp_path / "out", append=True) as writer:
        writer.write({"__key__": "own", "cls": 0})
    assert manifest(tmp_path / "out")["classes"] == ["cat", "dog", "ant"]
    numbers = {key: int(sample["cls"]) for key, sample in by_key(tmp_path / "out").items()}
    assert numbers == {"cat/1": 0, "dog/1": 1, "dog/2": 1, "ant/1": 2, "own": 0}


def broken_at_the_end(folder):
    write_files(
        folder,
        {
            f"b{name}": data
            for name, data in read_files(noise_files(folder / ".n", 100, 2000)).items()
        },
    )
    (folder / "z.dat").symlink_to(folder / ".z")
    return folder


def test_an_interrupted_append_leaves_the_old_dataset_and_carries_on(packed, tmp_path):
    source, old_keys = broken_at_the_end(tmp_path / "more"), keys(packed)
    options = {"append": True, "shard_size": "50kB", "shuffle": False}
    with pytest.raises(shardkit.InputError, match=r"z\.dat"):
        shardkit.pack(source, packed, **options)
    assert keys(packed) == old_keys
    (source / ".z").touch()
    assert shardkit.pack(source, packed, **options).kept_shards > 0
    assert len(by_key(packed)) == 201


def test_an_interrupted_overwrite_leaves_the_old_dataset_and_carries_on(packed, tmp_path):
    source = broken_at_the_end(tmp_path / "more")
    options = {"overwrite": True, "shard_size": "50kB", "shuffle": False}
    before = read_files(packed)
    with pytest.raises(shardkit.InputError, match=r"z\.dat"):
        shardkit.pack(source, packed, **options)
    assert before.items() < read_files(packed).items()
    (source / ".z").touch()
    assert shardkit.pack(source, packed, **options).kept_shards > 0
    assert len(by_key(packed)) == 101


def test_overwrite_removes_the_dataset_and_nothing_else(packed, new):
    own = ["notes.txt", "shard-notes.tar", "sub/shard-000001.tar.zst"]
    shardkit.pack(new, write_files(packed, own), overwrite=True)
    assert set(read_files(packed)) == {*own, "manifest.json", "shard-000000.tar.zst"}
    assert keys(packed) == ["a"]


def test_an_early_error_spares_the_dataset_that_was_to_be_replaced(packed, new):
    before = read_files(packed)
    (new / "gone.txt").symlink_to("nowhere")
    for source in (new, new / "mistyped"):
        with pytest.raises(shardkit.InputError):
            shardkit.pack(source, packed, overwrite=True)
    assert read_files(packed) == before


@pytest.mark.parametrize("name", ["manifest.json", "shard-000000.tar", "shard-000007.tar.zst"])
@pytest.mark.parametrize("options", [{}, {"append": True}, {"overwrite": True}])
def test_another_tools_files_are_never_replaced(tmp_path, new, name, options):
    theirs = write_files(tmp_path / "theirs", {name: b"{}" * 2000})
    with pytest.raises(shardkit.InputError, match=name):
        shardkit.pack(new, theirs, **options)
    assert read_files(theirs) == {name: b"{}" * 2000}


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_shards_without_a_sound_manifest_go_only_with_overwrite(packed, new, harm):
    harm(packed / "manifest.json")
    before = read_files(packed)
    with pytest.raises(shardkit.ShardkitError):
        shardkit.pack(new, packed, append=True)
    assert read_files(packed) == before
    shardkit.pack(new, packed, overwrite=True)
    assert set(read_files(packed)) == {"manifest.json", "shard-000000.tar.zst"}


def test_two_packs_cannot_write_one_folder(tmp_path, new):
    (tmp_path / "link").symlink_to(tmp_path / "out")
    with shardkit.Writer(tmp_path / "out") as writer:
        writer.write({"__key__": "first", "txt": "x"})
        with pytest.raises(shardkit.InputError, match="Another pack is writing"):
            shardkit.pack(new, tmp_path / "link", overwrite=True)
        assert "Another pack is writing" in run("pack", new, tmp_path / "out", status=1).stderr
    assert keys(tmp_path / "out") == ["first"]


def test_a_shard_that_is_removed_meanwhile_stops_the_manifest(tmp_path):
    def make(number):
        if number == 299:
            (tmp_path / "shard-000000.tar").unlink()
        return {"bin": bytes(2000)}

    options = {"workers": 0, "shuffle": False, "shard_size": "20kB", "compression": "none"}
    with pytest.raises(shardkit.StorageError, match="shard-000000"):
        shardkit.pack(range(300), tmp_path, fn=make, **options)
    assert not (tmp_path / "manifest.json").exists()


def test_appending_samples_without_a_class_to_classes_warns(tmp_path, new):
    shardkit.pack(write_files(tmp_path / "a", ["cat/1.jpg"]), tmp_path / "out")
    with pytest.warns(UserWarning, match="packed as files and gets none"):
        shardkit.pack(new, tmp_path / "out", append=True)
