"""Programs rely on these names, arguments and flags. Add to them, and change or remove none."""

import dataclasses
import inspect
import re
import tomllib
import typing
from pathlib import Path

import pytest

import shardkit
from shardkit.cli.app import app
from shardkit.sources.options import PackOptions

SIGNATURES = {
    "Dataset": "url, *, cache_dir=None, cache_size='50GB', preload=False, storage_options=None"
    ", fields=None",
    "Dataset.folds": "self, k=5, *, group_by=None, stratify_by=None, seed=0",
    "Dataset.sample_keys": "self",
    "Dataset.sequences": "self, length, *, field='tokens.npy', method='concat', pad_id=0, "
    "aligned=()",
    "Dataset.subset": "self, indices",
    "Dataset.tag": "self, name",
    "Dataset.windows": "self, size, *, at='labels', ignore=0, stride=None, count=None, "
    "fill='reflect'",
    "Loader": "stream, batch_size=1, *, num_workers=0, drop_last=False, collate_fn=None, "
    "threads=0, arrays='torch', bucket_by=None, budget=None, **options",
    "Loader.load_state_dict": "self, state",
    "Loader.set_epoch": "self, epoch",
    "Loader.state_dict": "self",
    "Loader.stats": "self",
    "Mix": "sources, *, weights=None, samples=None",
    "Stream": "dataset, *, shuffle=True, seed=0, shuffle_bytes='64MB', shuffle_shards=64, "
    "lanes=None, pad=True, rank=None, world_size=None, handler=Ellipsis",
    "Stream.decode_image": "self, size, *, crop='center', flip=False, field=None, handler=Ellipsis",
    "Stream.get_batch": "self, size",
    "Stream.load_state_dict": "self, state",
    "Stream.random_map": "self, fn, handler=Ellipsis",
    "Stream.set_epoch": "self, epoch",
    "Stream.state_dict": "self",
    "Writer": "dest, *, shard_size='256MB', block_size='1MiB', compression='zstd', level=3, "
    "workers=None, append=False, overwrite=False, storage_options=None",
    "Writer.close": "self",
    "Writer.write": "self, sample",
    "copy": "src, dst, *, threads=None, part_size=None, limit_rate=None, retry_for=None, "
    "recheck=False, overwrite=False, abort=False, storage_options=None, compress=False, "
    "src_options=None, dst_options=None",
    "index": "tars, dest, *, append=False, overwrite=False, workers=None, scheduler=None, "
    "storage_options=None",
    "pack": "source, dest, **options",
    "remove": "url, keys=(), purge=False, *, storage_options=None",
    "precompute": "ds, fn, dir, *, params=None, version=None",
    "upload": "path, url, *, threads=None, part_size=None, limit_rate=None, retry_for=None, "
    "recheck=False, overwrite=False, abort=False, storage_options=None, compress=False",
    "urls": "url, *, storage_options=None",
    "verify": "url, *, quick=False, against=None, storage_options=None",
}
ERRORS = ["CheckpointError", "CorruptDataError", "InputError", "ShardkitError", "StorageError"]
RESULTS = {
    "index": "dest samples tars bytes index_bytes total_samples kept_tars",
    "remove": "url samples unknown already_removed purged total_samples",
    "pack": "dest source samples shards bytes raw_bytes total_samples kept_shards left_out skipped "
    "summary",
    "upload": "url files bytes sent_files sent_bytes reused_bytes skipped_files skipped_bytes "
    "replaced_files manifests aborted retries seconds bytes_per_second",
    "verify": "ok findings url files samples bytes content_read repair seconds",
}
RESULTS["copy"] = RESULTS["upload"]
PACK_OPTIONS = (
    "from_ shard_size block_size compression level workers seed shuffle skip_bad append overwrite "
    "scheduler storage_options key_field tag_field fn suffix stack dtype categorical columns "
    "delimiter encoding header patch stride tile labels variable axes drop_bands "
    "like classes class_field check join"
)
STORAGE_FLAGS = ["endpoint-url", "anon", "storage-option"]
FLAGS = {
    "pack": "from shard-size block-size compression level workers seed no-shuffle skip-bad append "
    "overwrite scheduler suffix key-field tag-field encoding stack dtype categorical columns "
    "delimiter no-header patch stride tile labels variable axes drop-bands json "
    "like classes class-field check join",
    "upload": "threads part-size limit-rate retry-for recheck overwrite abort json compress",
    "copy": "threads part-size limit-rate retry-for recheck overwrite abort json compress "
    "src-option dst-option",
    "verify": "quick against json",
    "index": "append overwrite workers scheduler json",
    "remove": "key keys purge json",
    "recover": "discard json",
    "info": "preview json",
    "cat": "",
    "unpack": "key json",
    "profile": "workers batch-size step-time run-time cache-dir plot json",
}
EXTRAS = "torch table raster sftp gcs azure cluster plot all"
ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def test_the_names():
    assert sorted(shardkit.__all__) == sorted([*ERRORS, *(n for n in SIGNATURES if "." not in n)])
    assert all(issubclass(getattr(shardkit, name), shardkit.ShardkitError) for name in ERRORS)
    assert all(f"`{name}" in REFERENCE for name in shardkit.__all__)
    for kind, properties in [(shardkit.Dataset, {"classes", "manifest"}), (shardkit.Writer, set())]:
        methods = {n.partition(".")[2] for n in SIGNATURES if n.startswith(f"{kind.__name__}.")}
        assert {name for name in dir(kind) if name[0] != "_"} == methods | properties


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_signatures(name):
    function = shardkit
    for part in name.split("."):
        function = getattr(function, part)
    parameters = [
        each.replace(annotation=each.empty, default=... if each.name == "handler" else each.default)
        for each in inspect.signature(function).parameters.values()
        if not each.name.startswith("_")
    ]
    assert str(inspect.Signature(parameters)) == f"({SIGNATURES[name]})"
    if name != "copy":  # Its row refers to the arguments of `upload`.
        shown = re.sub(r"^self(, )?", "", SIGNATURES[name]).replace("Ellipsis", "...")
        assert f"{name.rpartition('.')[2]}({shown})`".replace("'", '"') in REFERENCE


@pytest.mark.parametrize("name", RESULTS)
def test_the_results(name):
    result = typing.get_type_hints(getattr(shardkit, name))["return"]
    assert [field.name for field in dataclasses.fields(result)] == RESULTS[name].split()
    assert all(f"`{field}`" in REFERENCE for field in RESULTS[name].split())


def test_the_options_of_pack():
    assert [field.name for field in dataclasses.fields(PackOptions)] == PACK_OPTIONS.split()


def test_the_flags():
    assert set(app.commands) == set(FLAGS)
    for name, command in app.commands.items():
        shown = [each for each in command.params if not getattr(each, "hidden", False)]
        flags = {flag for each in shown for flag in each.opts if flag.startswith("--")}
        assert flags == {f"--{flag}" for flag in [*FLAGS[name].split(), *STORAGE_FLAGS]}
        assert all(f"`{flag}`" in REFERENCE for flag in flags)


def test_the_reference_has_no_other_flag():
    flags = {*" ".join(FLAGS.values()).split(), *STORAGE_FLAGS}
    assert set(re.findall(r"`--([\w-]+)`", REFERENCE)) == flags


def test_the_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(project["optional-dependencies"]) == set(EXTRAS.split())
    table = REFERENCE.partition("## Extras")[2]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == EXTRAS.split()
