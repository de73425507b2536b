import multiprocessing
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import shardkit
from shardkit.errors import ShardkitWarning
from tests.support.numbered import (
    flat,
    flip_bit,
    number_of,
    numbered,
    numbers_of,
    write_numbered,
    write_small_shards,
)
from tools.fault_proxy import FaultProxy, Link
from tools.faults import Hold, LoseReply, Refuse

SAMPLES = 240
EVERYTHING = list(range(SAMPLES))
FORK = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """Four shards of 1.3 MB, in blocks of 90 kB."""
    return write_numbered(tmp_path_factory.mktemp("packed"), [60] * 4, size=20_000)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def remote(packed, bucket, proxy):
    shardkit.upload(packed, f"{bucket}/ds")
    proxy.reset()
    return f"{bucket}/ds"


def read(ds):
    return numbers_of(ds.__getitems__(range(len(ds))))


def epoch(ds, workers=0, **options):
    stream = shardkit.Stream(ds, shuffle_bytes="400kB")
    loader = shardkit.Loader(stream, 8, num_workers=workers, collate_fn=numbers_of, **options)
    assert sorted(flat(loader)) == EVERYTHING
    return loader.stats()


def shard_files(cache):
    return sorted(cache.rglob("*.blocks"))


def disk_usage(cache):
    total = 0
    for path in cache.rglob("*"):
        with suppress(FileNotFoundError):
            status = path.lstat()
            total += max(status.st_blocks * 512, status.st_size)
    return total


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def fetched_bytes(proxy):
    return sum(request.reply_bytes for request in proxy.requests)


def test_five_folds_of_two_epochs_fetch_the_dataset_once(tmp_path, cache, bucket, proxy):
    samples = ({**numbered(n, 2000), "__tags__": {"scene": n % 23}} for n in range(1000))
    folder = write_small_shards(tmp_path / "ds", samples, "250kB", block_size="16kB")
    shardkit.upload(folder, f"{bucket}/ds")
    proxy.reset()
    validated = []
    for fold in range(5):  # As five jobs would, each opens the dataset for itself.
        sides = shardkit.Dataset(f"{bucket}/ds", cache_dir=cache).folds(5, group_by="scene")[fold]
        train, val = (
            shardkit.Loader(shardkit.Stream(side), 64, num_workers=2, collate_fn=numbers_of)
            for side in sides
        )
        assert sorted(flat(train)) == sorted(flat(train))
        validated += flat(val)
    assert sorted(validated) == list(range(1000))
    assert 0.95 < fetched_bytes(proxy) / stored_bytes(folder) <= 1.05
    assert len(shard_files(cache)) == len(list(folder.glob("shard-*")))


@pytest.mark.parametrize("wanted", [EVERYTHING, []])
def test_a_warm_cache_needs_only_the_manifest(remote, cache, proxy, wanted):
    for _ in range(2):
        proxy.reset()
        ds = shardkit.Dataset(remote, cache_dir=cache)
        assert numbers_of(ds.__getitems__(wanted)) == wanted
        assert number_of(ds["77"]) == 77
    assert [request.key.rpartition("/")[2] for request in proxy.requests] == ["manifest.json"]


def test_a_cached_dataset_opens_while_its_store_is_down(s3, remote, cache):
    with FaultProxy(s3.endpoint_url) as link:
        options = {"storage_options": {"endpoint_url": link.url, "retry_for": 0}}
        read(shardkit.Dataset(remote, cache_dir=cache, **options))
    with pytest.warns(ShardkitWarning, match="cannot be reached, so it is read from the cache"):
        ds = shardkit.Dataset(remote, cache_dir=cache, **options)
    epoch(ds, workers=2)
    assert read(ds) == EVERYTHING


def test_a_full_cache_does_not_wait_out_retry_for(remote, cache, proxy):
    read(shardkit.Dataset(remote, cache_dir=cache))
    proxy.inject(Refuse(503, retry_after=600), times=None)
    with pytest.warns(ShardkitWarning, match="read from the cache"):
        assert read(shardkit.Dataset(remote, cache_dir=cache)) == EVERYTHING


@pytest.mark.parametrize("case", ["incomplete", "appended", "denied", "other server", "damaged"])
def test_the_cache_stands_in_for_nothing_else(remote, cache, proxy, case):
    options = {"retry_for": 0}
    ds = shardkit.Dataset(remote, cache_dir=cache)
    ds.__getitems__(range(SAMPLES - 30 * (case == "incomplete")))
    if case == "appended":
        with shardkit.Writer(remote, append=True) as writer:
            writer.write(numbered(SAMPLES, 10))
        shardkit.Dataset(remote, cache_dir=cache)
    if case == "other server":
        options["endpoint_url"] = proxy.url + "/"
    if case == "damaged":
        flip_bit(next(cache.rglob("*.manifest")), 300)
    proxy.inject(Refuse(403) if case == "denied" else LoseReply(), times=None)
    with pytest.raises(shardkit.StorageError):
        shardkit.Dataset(remote, cache_dir=cache, storage_options=options)


def test_processes_and_threads_that_want_a_block_together_fetch_it_once(
    remote, packed, cache, proxy
):
    ds = shardkit.Dataset(remote, cache_dir=cache)
    proxy.link = Link(delay=0.05)

    def read_twice_at_once():
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(read, [ds, ds])) == [EVERYTHING] * 2

    readers = [FORK.Process(target=read_twice_at_once) for _ in range(3)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    assert [reader.exitcode for reader in readers] == [0] * 3
    assert fetched_bytes(proxy) <= stored_bytes(packed)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_share_what_the_parent_has_read(packed, cache, method):
    ds = shardkit.Dataset(packed, cache_dir=cache)
    assert read(ds.subset(range(120))) == EVERYTHING[:120]
    stats = epoch(ds, 1, multiprocessing_context=method)
    assert (stats["cache_hits"], stats["cache_misses"]) == (30, 30)
    assert epoch(pickle.loads(pickle.dumps(ds)))["fetched_bytes"] == 0


def test_datasets_with_the_same_shard_names_and_one_that_is_replaced(tmp_path, cache):
    for name, size in [("a", 40), ("b", 50), ("a", 60), ("b", 50)]:
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        ds = shardkit.Dataset(write_numbered(tmp_path / name, [9, 9], size=size), cache_dir=cache)
        assert [len(sample["bin"]) for sample in ds] == [size] * 18
    assert len(shard_files(cache)) == 6


def test_one_flipped_bit_costs_one_block(packed, cache):
    ds = shardkit.Dataset(packed, cache_dir=cache)
    read(ds)
    flip_bit(shard_files(cache)[0], 500_000)
    assert [epoch(ds)["cache_misses"] for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: b"\xff" * 64 + b"\x7f" * 64 + data[128:],
        lambda data: np.random.default_rng(0).bytes(len(data)),
    ],
)
def test_damaged_files_are_fetched_again(packed, cache, spoil):
    before = shardkit.Dataset(packed, cache_dir=cache)
    assert "7" in before
    read(before)
    for path in filter(os.path.isfile, cache.rglob("*")):
        path.write_bytes(spoil(path.read_bytes()))
    for ds in (before, shardkit.Dataset(packed, cache_dir=cache)):
        assert read(ds) == EVERYTHING
        assert number_of(ds["200"]) == 200
    assert epoch(ds)["cache_misses"] == 0


def test_damage_in_the_store_is_reported_and_not_kept(packed, tmp_path, cache):
    shard = shutil.copytree(packed, tmp_path / "copy") / "shard-000001.tar.zst"
    ds = shardkit.Dataset(shard.parent, cache_dir=cache)
    flip_bit(shard, 1000)
    with pytest.raises(shardkit.CorruptDataError, match="shard-000001"):
        read(ds)
    flip_bit(shard, 1000)
    assert read(ds) == EVERYTHING


def test_the_cache_may_be_deleted_while_it_is_in_use(packed, cache):
    ds = shardkit.Dataset(packed, cache_dir=cache)
    read(ds)
    shutil.rmtree(cache)
    assert [epoch(ds)["cache_misses"] for _ in range(2)] == [60, 0]


@pytest.mark.parametrize(("budget", "workers"), [(600_000, 8), (50_000, 0)])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_cache_smaller_than_a_shard_or_a_block(packed, cache, budget, workers):
    theirs = [
        cache / "notes.txt",
        cache / "0123456789abcdef.blocks",
        cache / "shardkit-cache" / "notes.blocks",
        cache.parent / "outside",
    ]
    theirs[2].parent.mkdir(parents=True)
    for path in theirs:
        path.write_bytes(b"mine")
    link = cache / "shardkit-cache" / "fedcba9876543210.blocks"
    link.symlink_to(theirs[-1])
    before = disk_usage(cache)
    ds = shardkit.Dataset(packed, cache_dir=cache, cache_size=budget)
    epoch(ds, workers)
    assert (epoch(ds)["cache_hits"] >= 4) == (budget > 100_000)
    assert disk_usage(cache) - before <= budget
    assert [path.read_bytes() for path in [*theirs, link]] == [b"mine"] * 5


def test_a_budget_that_holds_nothing_writes_nothing(packed, cache):
    with pytest.warns(ShardkitWarning, match="50 B"):
        assert read(shardkit.Dataset(packed, cache_dir=cache, cache_size=50)) == EVERYTHING
    assert not cache.exists()


def test_the_dataset_used_longest_ago_makes_room(tmp_path, cache):
    a, b, c = (write_numbered(tmp_path / str(n), [SAMPLES], size=2000 + n) for n in range(3))

    def misses(folder, budget="2MB"):
        time.sleep(0.02)  # File times are this coarse.
        return epoch(shardkit.Dataset(folder, cache_dir=cache, cache_size=budget))["cache_misses"]

    assert [misses(folder) for folder in (a, b, a, c, a, c, b)] == [60, 60, 0, 60, 0, 0, 60]
    assert disk_usage(cache) <= 2_000_000
    assert misses(b, "1MB") == 0
    assert disk_usage(cache) <= 1_000_000


def test_killed_processes_on_a_tenth_of_the_room(packed, tmp_path, cache):
    """Two datasets keep evicting each other, so that kills strike in every step of the work."""
    folders = [packed, write_numbered(tmp_path / "other", [60] * 4, size=20_001)]
    budget = stored_bytes(packed) // 10

    def keep_reading(seed):
        for _ in range(4):
            ds = shardkit.Dataset(folders[seed % 2], cache_dir=cache, cache_size=budget)
            chosen = np.random.default_rng(seed).permutation(SAMPLES)[:100].tolist()
            assert [number_of(ds[n]) for n in chosen] == chosen

    def start(seed):
        process = FORK.Process(target=keep_reading, args=[seed])
        process.start()
        return process

    readers, killed = [start(seed) for seed in range(8)], []
    for seed in range(8, 28):
        time.sleep(0.03)
        killed.append(readers[seed % 4])
        killed[-1].kill()
        readers[seed % 4] = start(seed)
    for process in readers + killed:
        process.join()
    assert [process.exitcode for process in readers] == [0] * 8
    assert {process.exitcode for process in killed} - {0} == {-signal.SIGKILL}
    assert 0 < disk_usage(cache) <= budget
    epoch(shardkit.Dataset(packed, cache_dir=cache, cache_size=budget))


def test_a_process_that_dies_while_it_fetches_holds_nobody_up(remote, cache, proxy):
    ds = shardkit.Dataset(remote, cache_dir=cache)
    ds[0]
    proxy.reset()
    proxy.inject(Hold())
    fetcher = FORK.Process(target=ds.__getitem__, args=[30])
    fetcher.start()
    proxy.wait_until(lambda: proxy.requests)
    threading.Timer(0.2, fetcher.kill).start()
    assert number_of(ds[30]) == 30
    fetcher.join()
    assert (fetcher.exitcode, len(proxy.requests)) == (-signal.SIGKILL, 2)


READ_TWICE = """
import sys, shardkit
from tests.support.numbered import numbers_of
ds = shardkit.Dataset(sys.argv[1], cache_dir=sys.argv[2])
for _ in range(2):
    assert numbers_of(ds.__getitems__(range(len(ds)))) == list(range(len(ds)))
"""


def read_in_a_process(folder, cache, *before, **options):
    command = [*before, sys.executable, "-c", READ_TWICE, folder, cache]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_writes_that_fail_cost_one_warning(packed, cache):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    assert read_in_a_process(packed, cache, preexec_fn=limit).count("Cannot add to the cache") == 1


@pytest.mark.parametrize(
    ("mount", "reason"), [("size=1m", "nearly full"), ("ro", "Read-only file system")]
)
def test_a_full_or_read_only_disk(packed, tmp_path, mount, reason):
    script = f'mount -t tmpfs -o {mount} tmpfs "$0" && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("this user cannot mount a small file system")
    assert reason in read_in_a_process(packed, tmp_path, *mounted)


def test_more_shards_than_descriptors(tmp_path, cache):
    folder = write_small_shards(tmp_path / "ds", (numbered(n) for n in range(300)), 1)

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    assert read_in_a_process(folder, cache, preexec_fn=limit) == ""
    assert len(shard_files(cache)) == 300


def test_bad_cache_options(packed, tmp_path):
    (tmp_path / "file").touch()
    for options, message in [
        ({"cache_dir": tmp_path / "file"}, "expected a folder"),
        ({"cache_dir": "s3://bucket/cache"}, "on this machine"),
        ({"cache_dir": True}, "on this machine"),
        ({"cache_dir": tmp_path, "cache_size": "lots"}, "cache_size"),
    ]:
        with pytest.raises(shardkit.InputError, match=message):
            shardkit.Dataset(packed, **options)
