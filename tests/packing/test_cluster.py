import os
import signal

import pytest

import shardkit
from shardkit.storage.opening import open_store
from tests.support.packing import (
    by_key,
    keys,
    manifest,
    noise,
    noise_files,
    read_files,
    strict_warnings,
    wait_until,
    write_files,
)
from tests.support.uploads import Bucket

pytestmark = [pytest.mark.slow, strict_warnings]


def test_the_same_samples_in_full_shards(scheduler, tmp_path):
    names = {f"c{n % 3}/{n}.JPG": noise(n, 1500) for n in range(500)}
    source = write_files(tmp_path / "in", names)
    shardkit.pack(source, tmp_path / "here")
    shardkit.pack(source, tmp_path / "out", shard_size="80kB", scheduler=scheduler)
    assert by_key(tmp_path / "out") == by_key(tmp_path / "here")
    found, dataset = manifest(tmp_path / "out"), shardkit.Dataset(tmp_path / "out")
    assert dataset.tag("cls").tolist() == [int(sample["cls"]) for sample in dataset]
    assert found["fields"] == {"cls": 500, "jpg": 500}
    assert all(72_000 <= shard["bytes"] <= 80_000 for shard in found["shards"][:-1])
    listed = {"manifest.json", *(shard["name"] for shard in found["shards"])}
    assert set(read_files(tmp_path / "out")) == listed
    assert shardkit.verify(tmp_path / "out").ok


@pytest.mark.parametrize("shard_size", ["30kB", "64MB"])
def test_no_shuffle_keeps_the_order_and_append_goes_on(scheduler, tmp_path, shard_size):
    options = {"shard_size": shard_size, "shuffle": False, "append": True}
    for address in (scheduler, None, scheduler):
        items = [{"bin": noise(n, 900)} for n in range(300)]
        shardkit.pack(items, tmp_path, scheduler=address, **options)
    assert keys(tmp_path) == list(map(str, range(900)))


def test_a_key_that_repeats_across_tasks_is_renamed_when_they_are_joined(scheduler, tmp_path):
    with pytest.warns(UserWarning, match="keys repeated within a shard"):
        shardkit.pack([{"__key__": "k", "txt": "x"}] * 20, tmp_path, scheduler=scheduler)
    assert len(by_key(tmp_path)) == 20


def test_an_error_names_its_input_and_the_next_run_carries_on(scheduler, tmp_path):
    source = noise_files(tmp_path / "in", 200, 2000)
    options = {"shard_size": "30kB", "scheduler": scheduler, "shuffle": False}
    journal, mended = tmp_path / "out/.pack-journal", tmp_path / "mended"

    def read(path):
        if path.name == "00199.dat" and not mended.exists():
            wait_until(lambda: len((journal.parent / journal.name).read_bytes().splitlines()) > 3)
            raise OSError("bad disk")
        return {"__key__": path.stem, "dat": path.read_bytes()}

    paths = sorted(source.iterdir())
    with pytest.raises(shardkit.InputError, match=r"00199\.dat.*bad disk"):
        shardkit.pack(paths, tmp_path / "out", fn=read, **options)
    assert not (tmp_path / "out/manifest.json").exists()
    mended.touch()
    paths[0].write_bytes(b"changed")
    assert shardkit.pack(paths, tmp_path / "out", fn=read, **options).kept_shards > 0
    assert by_key(tmp_path / "out") == {path.stem: {"dat": path.read_bytes()} for path in paths}


def test_skipped_inputs_come_back_from_the_workers(scheduler, tmp_path):
    source = noise_files(tmp_path / "in", 20, 10)
    (source / "gone.dat").symlink_to("nowhere")
    with pytest.warns(UserWarning, match=r"gone\.dat"):
        assert (
            shardkit.pack(source, tmp_path / "out", scheduler=scheduler, skip_bad=True).samples
            == 20
        )


def test_s3_on_both_ends(scheduler, s3, s3_client, bucket):
    objects = Bucket(s3_client, bucket)
    for number in range(40):
        objects.put(f"in/{number}.dat", noise(number, 2000))
    options = {"scheduler": scheduler, "storage_options": {"endpoint_url": s3.endpoint_url}}
    done = shardkit.pack(f"{bucket}/in", f"{bucket}/out", shard_size="50kB", **options)
    assert by_key(f"{bucket}/out") == {str(n): {"dat": noise(n, 2000)} for n in range(40)}
    assert len(objects.files("out/")) == done.shards + 1 == 3


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_dataset_is_replaced_by_way_of_staged_shards(scheduler, tmp_path, is_remote, request):
    url, options = tmp_path / "out", {"shard_size": "30kB"}
    if is_remote:
        url = request.getfixturevalue("bucket")
        options["storage_options"] = {"endpoint_url": request.getfixturevalue("s3").endpoint_url}
    for start in (0, 100):
        items = [{"__key__": str(n), "bin": noise(n, 900)} for n in range(start, start + 40)]
        done = shardkit.pack(items, url, scheduler=scheduler, overwrite=True, **options)
    assert sorted(keys(url)) == list(map(str, range(100, 140)))
    assert len(list(open_store(url).list())) == done.shards + 1


def test_a_killed_worker_loses_no_sample(scheduler, tmp_path):
    killed = tmp_path / "killed"

    def make(number):
        if number == 399 and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"bin": noise(number, 2000)}

    options = {"fn": make, "shard_size": "30kB", "shuffle": False}
    done = shardkit.pack(range(800), tmp_path / "out", scheduler=scheduler, **options)
    assert killed.exists()
    shardkit.pack(range(800), tmp_path / "here", **options)
    assert list(shardkit.Dataset(tmp_path / "out")) == list(shardkit.Dataset(tmp_path / "here"))
    assert len(read_files(tmp_path / "out")) == done.shards + 1


def test_a_wrong_address_is_one_clear_error(tmp_path):
    with pytest.raises(shardkit.InputError, match="--scheduler is"):
        shardkit.pack([{"txt": "x"}], tmp_path / "out", scheduler="nonsense://127.0.0.1:1")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_sources_that_are_read_in_order(scheduler, tmp_path, suffix):
    line = {"csv": "{0},{1},g{2}\n", "jsonl": '{{"n": {0}, "text": "{1}", "group": "g{2}"}}\n'}[
        suffix
    ]
    for part in range(3):
        lines = [line.format(n, "x" + noise(n, 300).hex(), n % 4) for n in range(part, 3000, 3)]
        header = "n,text,group\n" if suffix == "csv" else ""
        write_files(tmp_path / "in", {f"{part}.{suffix}": (header + "".join(lines)).encode()})
    options = {"shard_size": "250kB", "tag_field": "group"}
    shardkit.pack(tmp_path / "in", tmp_path / "here", **options)
    shardkit.pack(tmp_path / "in", tmp_path / "out", scheduler=scheduler, **options)
    assert by_key(tmp_path / "out") == by_key(tmp_path / "here")
    here, out = (
        dict(zip(keys(url), shardkit.Dataset(url).tag("group"), strict=True))
        for url in (tmp_path / "here", tmp_path / "out")
    )
    assert here == out
    assert all(
        225_000 <= each["bytes"] <= 250_000 for each in manifest(tmp_path / "out")["shards"][:-1]
    )
