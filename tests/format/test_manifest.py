"""Anybody can give a manifest a valid checksum, so each of its values is checked as it is read."""

import hashlib
import json
import os
import shutil
from functools import reduce

import pytest

import shardkit
from tests.support.command import run
from tests.support.packing import write_files

DEEP = reduce(lambda inner, _: [inner], range(500), [])


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    write_files(folder / "in", ["a\nOK: forged/1.jpg", "b\u2028c/1.jpg"])
    shardkit.pack(folder / "in", folder / "images")
    (folder / "t.csv").write_text("n,town\n1,a\n2,b\n")
    shardkit.pack(folder / "t.csv", folder / "table", categorical="town")
    return folder


def edited(original, path, value):
    """Return the text of a manifest with one value changed, and a checksum that fits."""
    manifest = json.loads((original / "manifest.json").read_text())
    *steps, last = [int(step) if step.isdigit() else step for step in path.split(".")]
    reduce(lambda inner, step: inner[step], steps, manifest)[last] = value
    del manifest["checksum"]
    canonical = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    return json.dumps({**manifest, "checksum": hashlib.sha256(canonical.encode()).hexdigest()})


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("images", "shards.0.footer_checksum", "0123456789abcdef\ntouch MARK"),
        ("images", "shards.0.footer_checksum", "0123456789abcdef\n"),
        ("images", "shards.0.sha256", "$(touch MARK)"),
        ("images", "shards.0.name", "a" * 300 + ".tar"),
        ("images", "shards.0.name", "../a.tar"),
        ("images", "shards.0.samples", 10**13),
        ("images", "shards.0.samples", True),
        ("images", "shards.0.blocks", 0),
        ("images", "shards.0.raw_bytes", 10**13),
        ("images", "shards.0.bytes", 10**30),
        ("images", "shards.0.footer_offset", -1),
        ("images", "format_version", 0),
        ("images", "samples", 3),
        ("images", "fields.jpg", "x"),
        ("images", "fields.jpg", 3),
        ("images", "fields.a\nb", 1),
        ("images", "classes.0", 7),
        ("images", "tags.0", None),
        ("images", "shuffled", "yes\nOK"),
        ("images", "schema", {"fields": 1}),
        ("images", "source.kind", ["images"]),
        ("images", "source.scenes", [1]),
        ("images", "source.extra", float("nan")),
        ("images", "source.extra", DEEP),
        ("table", "schema", {}),
        ("table", "schema.key", 1),
        ("table", "schema.fields.0.name", "town"),
        ("table", "schema.fields.0.type", 5),
        ("table", "schema.fields.0.type", "decimal[x]"),
        ("table", "schema.fields.0.type", {"struct": [1]}),
        ("table", "schema.fields.0.nulls", "no"),
        ("table", "schema.fields.0.range", [0, 2**70]),
        ("table", "schema.fields.0.stack", 3),
        ("table", "source.vocabularies.town", ["a", 1]),
        ("table", "source.rows_read", "2"),
    ],
    ids=lambda value: f"{value!a:.30}",
)
def test_a_value_of_the_wrong_form_is_refused(originals, tmp_path, name, path, value):
    (tmp_path / "manifest.json").write_text(edited(originals / name, path, value))
    for use in (shardkit.Dataset, shardkit.urls):
        with pytest.raises(shardkit.CorruptDataError, match=r"manifest\.json cannot be read"):
            use(tmp_path)


def test_an_edit_that_changes_nothing_passes(originals, tmp_path):
    (tmp_path / "manifest.json").write_text(edited(originals / "table", "source.rows_read", 2))
    assert len(shardkit.Dataset(tmp_path)) == 2


def test_a_remote_manifest_is_checked_too(originals, bucket, s3_client):
    text = edited(originals / "images", "shards.0.footer_checksum", "0\ntouch MARK")
    s3_client.put_object(Bucket=bucket.removeprefix("s3://"), Key="manifest.json", Body=text)
    with pytest.raises(shardkit.CorruptDataError, match="not hex digits"):
        shardkit.urls(bucket)
    assert not shardkit.verify(bucket).ok


def test_a_class_name_cannot_start_a_line(originals):
    lines = run("info", originals / "images").stdout.splitlines()
    assert r"Classes      2: a\nOK: forged, b\u2028c" in lines


@pytest.mark.parametrize("name", ["shard-000000.tar.zst", "manifest.json"])
def test_a_pipe_in_a_dataset_is_an_error(originals, tmp_path, name):
    folder = shutil.copytree(originals / "images", tmp_path / "copy")
    (folder / name).unlink()
    os.mkfifo(folder / name)
    with pytest.raises(shardkit.ShardkitError, match=name):
        shardkit.Dataset(folder)[0]
    run("verify", folder, status=1)
