"""Each dataset is an extreme, whose cause outweighs the others many times on any machine."""

import json
import re
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pytest
from PIL import Image

import shardkit
from shardkit.cli.app import app
from shardkit.errors import ShardkitWarning
from tests.support.command import run
from tests.support.numbered import write_numbered
from tests.support.orders import KINDS, loader_of
from tools.fault_proxy import Link


def profile(url, *options):
    """Run the command in this process, which has loaded torch already."""
    with redirect_stdout(StringIO()) as output:
        app(["profile", *map(str, [url, "--run-time", "50ms", *options])], standalone_mode=False)
    return json.loads(output.getvalue()) if "--json" in options else output.getvalue()


def written(folder, count, **fields):
    with shardkit.Writer(folder) as writer:
        for number in range(count):
            writer.write({"__key__": str(number), **fields})
    return folder


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("plain"), [64], size=4000, block_samples=16)


@pytest.mark.slow
def test_a_slow_link_is_named_and_a_cache_mends_it(plain, tmp_path, bucket, proxy):
    shardkit.upload(plain, f"{bucket}/ds")
    proxy.link = Link(rate=800_000)
    options = ["--workers", "0", "--batch-size", "16", "--step-time", "5ms", "--json"]
    slow = profile(f"{bucket}/ds", *options)
    assert slow["verdict"]["cause"] == "fetch"
    assert re.search("link is the limit.*cache_dir", " ".join(slow["verdict"].values()))
    [cached] = profile(f"{bucket}/ds", *options, "--cache-dir", tmp_path)["rows"]
    assert (cached["cache_hits"], cached["fetched_bytes"]) == (4, 0)


def test_a_slow_decoder_is_named(tmp_path):
    deep = {"json.gz": [[number] for number in range(10_000)]}
    found = profile(written(tmp_path, 8, **deep), "--workers", "0", "--batch-size", "2", "--json")
    assert found["verdict"]["cause"] == "decode"
    assert "precompute" in found["verdict"]["advice"]


def test_a_wide_table_is_named_until_it_is_stacked(tmp_path):
    names = ",".join(f"f{number}" for number in range(400))
    values = np.random.default_rng(0).integers(100, size=(256, 400))
    np.savetxt(tmp_path / "wide.csv", values, "%d", ",", header=names, comments="")
    shardkit.pack(tmp_path / "wide.csv", tmp_path / "loose")
    shardkit.pack(tmp_path / "wide.csv", tmp_path / "stacked", stack="x=f*")
    loose, stacked = (
        profile(tmp_path / name, "--workers", "0", "--batch-size", "32", "--json")["verdict"]
        for name in ("loose", "stacked")
    )
    assert loose["cause"] == "wide-table" != stacked["cause"]
    assert "400 numeric columns" in loose["finding"]
    assert "--stack" in loose["advice"]


def test_a_long_step_hides_the_loader(plain):
    found = profile(plain, "--workers", "0", "--batch-size", "1", "--step-time", "200ms", "--json")
    assert (found["verdict"]["cause"], found["verdict"]["advice"]) == ("none", "Use num_workers=0.")


def test_a_row_for_each_count_of_workers_and_a_plot(plain, tmp_path):
    text = profile(plain, "--workers", "2,0", "--step-time", "1ms", "--plot", tmp_path / "p.png")
    rows = re.findall(r"^ +(\d) +[\d,]+ +\d+% .* MB +[\d.]+ [kM]B$", text, re.MULTILINE)
    assert rows == ["0", "2"]
    stages = re.findall(r"^  ([a-z-]+) .* ms", text, re.MULTILINE)
    assert stages == ["fetch", "decompress", "parse", "decode", "collate", "hand-over"]
    assert "Verdict: " in text
    assert np.asarray(Image.open(tmp_path / "p.png")).std() > 10


def test_pickles_are_not_decoded(tmp_path):
    folder = written(tmp_path / "ds", 4, pkl=f"cos\nmkdir\n(V{tmp_path}/ran\ntR.".encode(), cls=1)
    with pytest.warns(ShardkitWarning, match="decoder reads pkl"):
        [row] = profile(folder, "--workers", "0", "--json")["rows"]
    assert (row["samples"], len(row["samples_per_second_by_run"])) == (4, 3)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "option",
    [
        ("--workers", "two"),
        ("--batch-size", "0"),
        ("--step-time", "soon"),
        ("--plot", "plot.txt"),
        ("--plot", "no/such/plot.png"),
    ],
)
def test_wrong_options_are_refused_before_any_work(tmp_path, option):
    with pytest.raises(shardkit.InputError, match=option[0]):
        profile(tmp_path, *option)


def test_the_command_refuses_a_folder_that_is_no_dataset(tmp_path):
    assert "holds no dataset" in run("profile", tmp_path, status=1).stderr


def test_a_mix_is_refused_and_its_sources_can_be_profiled(documents):
    with pytest.raises(shardkit.InputError, match=r"a mix.*loader\.stats"):
        profile(documents, documents)
    assert "Verdict" in profile(documents, "--workers", "0")


@pytest.mark.parametrize("kind", KINDS)
def test_stats_cover_what_the_command_cannot(documents, kind):
    loader = loader_of(kind, documents)
    sizes, stats = list(map(len, loader)), loader.stats()
    assert (stats["batches"], stats["samples"]) == (len(loader), sum(sizes))
    for name in ("bytes_per_second", "fetched_bytes", "decode_seconds", "collate_seconds"):
        assert stats[name] > 0, name
