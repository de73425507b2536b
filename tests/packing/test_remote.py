import json
import subprocess

import pytest

import shardkit
from tests.support.command import SHARDKIT, run
from tests.support.packing import by_key, keys, noise, noise_files, read_files, strict_warnings
from tests.support.uploads import Bucket
from tools.fault_proxy import FaultProxy
from tools.faults import Do, Hold, Refuse

pytestmark = strict_warnings


@pytest.fixture
def objects(s3_client, bucket):
    return Bucket(s3_client, bucket)


@pytest.fixture
def proxy(s3):
    with FaultProxy(s3.endpoint_url) as proxy:
        yield proxy


@pytest.fixture
def source(tmp_path):
    return noise_files(tmp_path / "in", 200, 2000)


def packed_locally(source):
    shardkit.pack(source, source.parent / "local", shard_size="50kB")
    return read_files(source.parent / "local")


def test_a_bucket_gets_the_same_bytes_with_little_scratch(source, objects, proxy, user_cache):
    scratch = []
    proxy.inject(Do(lambda: scratch.append(len(list(user_cache.rglob("*.partial"))))), times=None)
    options = {"shard_size": "50kB", "storage_options": {"endpoint_url": proxy.url}}
    assert shardkit.pack(source, f"{objects.url}/d", **options).shards > 6
    assert objects.files("d/") == packed_locally(source)
    assert proxy.seen("put")[-1].key == "d/manifest.json"
    assert 1 < max(scratch) <= 3
    assert not read_files(user_cache)


def test_a_killed_pack_sends_no_finished_shard_again(source, objects, proxy):
    command = ["pack", source, objects.url, "--shard-size", "50kB", "--endpoint-url", proxy.url]
    proxy.inject(Hold(), on="put", key="shard-000004")
    with subprocess.Popen([*SHARDKIT, *map(str, command)], stderr=subprocess.DEVNULL) as process:
        try:
            proxy.wait_until(lambda: proxy.seen("put", "shard-000004"))
        finally:
            process.kill()
    assert "manifest.json" not in objects.names()
    proxy.reset()
    assert json.loads(run(*command, "--json").stdout)["kept_shards"] == 4
    assert proxy.seen("put", "shard")[0].key == "shard-000004.tar.zst"
    assert objects.files() == packed_locally(source)


def test_a_shard_that_is_refused_stops_the_manifest(source, objects, proxy):
    proxy.inject(Refuse(403), on="put", key="shard-000002", times=None)
    options = {"shard_size": "50kB", "storage_options": {"endpoint_url": proxy.url}}
    with pytest.raises(shardkit.StorageError, match="shard-000002"):
        shardkit.pack(source, objects.url, **options)
    assert objects.names() == [".publish.json", "shard-000000.tar.zst", "shard-000001.tar.zst"]


def test_refusing_appending_and_overwriting_in_a_bucket(source, objects):
    objects.put("notes.txt", b"mine")
    shardkit.pack(source, objects.url, shard_size="200kB")
    with pytest.raises(shardkit.InputError, match="--append"):
        shardkit.pack(source, objects.url)
    with shardkit.Writer(objects.url, append=True) as writer:
        writer.write({"__key__": "large", "bin": noise(0, 9_000_000)})
    assert len(by_key(objects.url)) == 201
    shardkit.pack([{"txt": "x"}], objects.url, overwrite=True)
    assert objects.names() == ["manifest.json", "notes.txt", "shard-000000.tar.zst"]


def test_a_missing_bucket_fails_before_any_work(source, s3, user_cache):
    with pytest.raises(shardkit.ShardkitError, match="no-such-bucket"):
        shardkit.pack(source, "s3://no-such-bucket/d")
    assert not read_files(user_cache)


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["in"], ["cat/1", "dog/1"]),
        (["in/"], ["cat/1", "dog/1"]),
        (["in/cat/1.jpg"], ["1"]),
        (["in/*/*.jpg"], ["cat/1", "dog/1"]),
        (["**/*.txt"], ["in/dog/1", "inner/x"]),
        (["in/cat", "inner", "in/cat/1.jpg"], ["in/cat/1", "inner/x"]),
    ],
)
def test_inputs_in_a_bucket(objects, tmp_path, patterns, expected):
    for name in ["in/cat/1.jpg", "in/dog/1.jpg", "in/dog/1.txt", "in/.DS_Store", "inner/x.txt"]:
        objects.put(name, name.encode())
    shardkit.pack([f"{objects.url}/{pattern}" for pattern in patterns], tmp_path)
    assert sorted(keys(tmp_path)) == expected
    first = by_key(tmp_path)[expected[0]]
    assert first.get("jpg") == b"in/cat/1.jpg" or first["txt"] == b"in/dog/1.txt"


def test_a_prefix_with_nothing_is_named(objects, tmp_path):
    with pytest.raises(shardkit.InputError, match=f"no file at {objects.url}/nothing"):
        shardkit.pack(f"{objects.url}/nothing", tmp_path)
