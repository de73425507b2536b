"""Indexed tars, layers and removals must read the same in every later version."""

import hashlib
import json
import shutil
import struct
from itertools import accumulate, chain
from pathlib import Path

import pytest

import shardkit
from tests.format import page_reader
from tests.frozen import version_2
from tests.frozen.version_2 import KEYS, PURGED, REMOVED
from tests.support.command import run

FROZEN = Path(__file__).with_name("version-2")
SAVED = [json.loads(line) for line in (FROZEN / "checkpoints.jsonl").read_text().splitlines()]
SAMPLES = version_2.samples(PURGED + REMOVED)


@pytest.mark.parametrize(
    ("name", "expected"), [("indexed", SAMPLES), ("joined", SAMPLES), ("rows", version_2.rows())]
)
def test_it_reads_and_verifies(name, expected):
    dataset = shardkit.Dataset(FROZEN / name)
    assert list(dataset) == list(shardkit.Stream(dataset, shuffle=False)) == expected
    assert shardkit.verify(FROZEN / name).ok


@pytest.mark.parametrize("saved", SAVED, ids=lambda saved: saved["dataset"])
def test_checkpoints_from_before_the_last_removal(saved):
    loader = version_2.loader(FROZEN, saved["dataset"], **saved["loader"])
    loader.load_state_dict(saved["checkpoint"])
    assert loader.state_dict() == saved["checkpoint"]
    assert [batch["__key__"] for batch in loader] == saved["batches"]


def test_it_can_be_changed_further(tmp_path):
    copy = shutil.copytree(FROZEN / "joined", tmp_path / "copy")
    done = shardkit.remove(copy, [KEYS[1], KEYS[0]], purge=True)
    assert (done.already_removed, done.purged) == ([KEYS[1]], 3)
    assert list(shardkit.Dataset(copy)) == SAMPLES[1:]
    assert shardkit.upload(
        copy, shutil.copytree(FROZEN / "joined", tmp_path / "ancestor")
    ).manifests


def test_the_page_on_the_format_is_enough_to_read_it():
    folder = FROZEN / "joined"
    manifest = json.loads((folder / "manifest.json").read_bytes())
    checksum = manifest.pop("checksum")
    text = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    assert (manifest["format_version"], checksum) == (2, hashlib.sha256(text.encode()).hexdigest())
    stored = [(folder / entry["name"]).read_bytes() for entry in manifest["shards"]]
    shards = [[{"__key__": k, **f} for k, f, _, _ in page_reader.read_shard(d)] for d in stored]
    for entry in chain.from_iterable(layer["shards"] for layer in manifest["layers"]):
        data = (folder / entry["name"]).read_bytes()
        gaps = page_reader.read_sections(data)["schm"][0].get("gaps", bytes(4 * entry["samples"]))
        ends = accumulate(gap + 1 for (gap,) in struct.iter_unpack("<I", gaps))
        for end, (_, fields, _, _) in zip(ends, page_reader.read_shard(data), strict=True):
            shards[entry["base"]][end - 1] |= fields
    removed = sorted(chain.from_iterable(manifest["removals"]))
    assert [each for n, each in enumerate(chain(*shards)) if n not in removed] == SAMPLES
    footers = ",".join(entry["footer_checksum"] for entry in manifest["shards"]).encode()
    digest = hashlib.sha256(footers + b";-" + struct.pack(f"<{len(removed)}q", *removed))
    assert (
        json.loads(run("info", folder, "--json").stdout)["fingerprint"] == digest.hexdigest()[:32]
    )
