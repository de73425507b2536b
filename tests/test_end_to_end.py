"""The main job as a user does it: pack, upload, verify, train."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import webdataset as wds

import shardkit
from tests.support.command import run
from tests.support.small_datasets import DAMAGES, files_in, numbered_samples, write_dataset


@pytest.mark.slow
def test_the_demo_learns_the_digits():
    command = [sys.executable, "-m", "tools.demo"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "$ shardkit verify s3://demo/train" in result.stdout
    assert "Epoch 6: 1,437 images" in result.stdout
    assert float(result.stdout.split("360 held-out images: ")[1].split("%")[0]) > 90


def test_real_images_go_through_s3_to_two_ranks_and_back_to_files(public_samples, bucket, tmp_path):
    images = files_in(public_samples / "images")
    run(
        "pack",
        public_samples / "images",
        tmp_path / "packed",
        "--shard-size=64kB",
        "--block-size=8kB",
    )
    run("upload", tmp_path / "packed", bucket)
    run("verify", bucket)

    ranks = []
    for rank in range(2):
        stream = shardkit.Stream(bucket, shuffle_bytes="32kB", rank=rank, world_size=2, pad=False)
        ranks.append(list(wds.WebLoader(stream, batch_size=None, num_workers=2)))
    streamed = [
        data
        for sample in ranks[0] + ranks[1]
        for field, data in sample.items()
        if field != "cls" and not field.startswith("__")
    ]
    assert sorted(streamed) == sorted(images.values())
    assert abs(len(ranks[0]) - len(ranks[1])) <= 1

    run("unpack", bucket, tmp_path / "back")
    assert files_in(tmp_path / "back") == images


def test_awkward_file_names_come_back(tmp_path):
    names = ["Track 2.0.mp3", "Track 2.0.json", "v1.0/a.png", "B.JPG", "中 文.txt", "README"]
    names += ["n" * 200 + ".txt", "50%41.txt", "__init__.py", "a.TXT", "a.txt"]
    for name in names:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text("" if name == "README" else name)
    run("pack", tmp_path / "in", tmp_path / "packed", "--from", "files")
    assert run("unpack", tmp_path / "packed", tmp_path / "back").stderr == ""
    assert files_in(tmp_path / "back") == files_in(tmp_path / "in")


def test_stock_webdataset_reads_from_s3_under_spawn(bucket, tmp_path):
    samples = numbered_samples(35)
    write_dataset(tmp_path, samples)
    shardkit.upload(tmp_path, bucket)
    dataset = wds.WebDataset(shardkit.urls(bucket), shardshuffle=100)
    loader = wds.WebLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    found = sorted((sample["__key__"], sample["bin"]) for sample in loader)
    assert found == sorted((sample["__key__"], sample["bin"]) for sample in samples)


@pytest.mark.parametrize("damage", DAMAGES)
def test_verify_and_the_loader_name_a_damaged_shard(tmp_path, damage):
    shard = write_dataset(tmp_path, numbered_samples())[1]
    damage(shard)
    result = run("verify", tmp_path, "--json", status=1)
    assert json.loads(result.stdout)["ok"] is False
    assert shard.name in result.stdout
    with pytest.raises(shardkit.CorruptDataError, match=shard.name):
        list(shardkit.Loader(shardkit.Stream(tmp_path), batch_size=8))


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("pack nowhere new", 1, "nowhere"),
        ("pack notes new --shard-size 12parsecs", 2, "12parsecs"),
        ("pack notes packed", 1, "--overwrite"),
        ("pack notes notes/a.txt", 1, "a.txt"),
        ("upload packed s3:/bucket", 2, "s3://bucket"),
        ("upload packed s3://no-such-bucket/x", 1, "no-such-bucket"),
        ("verify nosuchscheme://x/y", 2, "nosuchscheme"),
        ("unpack notes new", 1, "manifest.json"),
    ],
)
def test_a_bad_argument_gets_one_message_and_changes_nothing(
    s3, tmp_path, command, status, message
):
    write_dataset(tmp_path / "packed", numbered_samples(3))
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("mine")
    before = files_in(tmp_path)
    result = run(*command.split(), status=status, cwd=tmp_path)
    last = result.stderr.splitlines()[-1]
    assert last.startswith("error: ")
    assert message in last
    assert (result.stderr.count("error: "), result.stdout) == (1, "")
    assert files_in(tmp_path) == before
