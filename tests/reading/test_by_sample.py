"""Large samples are read one by one and small ones by column, with the same results as ever."""

import io
import pickle
import random
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from tests.support.numbered import flat, flip_bit

SIZES = [60_000, 2**17 - 1, 2**17, 2**17 + 1, 300_000, 2**18, 90_001, 70_000]


def mixed_samples():
    """Blocks of large samples, of small alike ones and of small unlike ones, in each shard."""
    noise = random.Random(0).randbytes
    for part in "ab":
        for n, size in enumerate(SIZES * 2):
            yield {"__key__": f"{part}.{n}", "jpg": noise(size), "cls": b"%d" % n, "txt": noise(40)}
        for n in range(700):
            yield {"__key__": f"{part}/{n}", "txt": b"word " * (n % 50), "cls": b"1"} | (
                {"json": b"{}"} if n > 600 and n % 2 else {}
            )


SAMPLES = list(mixed_samples())


def write(folder, samples=SAMPLES, **options):
    with shardkit.Writer(folder, block_size="600kB", **options) as writer:
        for sample in samples:
            writer.write(sample)
    return folder


@pytest.fixture(scope="module", params=["zstd", "none"])
def packed(request, tmp_path_factory):
    return write(tmp_path_factory.mktemp("mixed"), compression=request.param)


def by_key(samples):
    return sorted(samples, key=lambda sample: sample["__key__"])


def test_tarfile_reads_the_same_bytes(packed):
    [shard] = packed.glob("shard-*")
    data = shard.read_bytes()
    if shard.suffix == ".zst":
        data = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        members = [tar.extractfile(each).read() for each in tar if each.name != "__index__"]
    assert members == [value for sample in SAMPLES for value in list(sample.values())[1:]]


@pytest.mark.parametrize("way", ["local", "cached", "preloaded"])
@pytest.mark.parametrize("fields", [None, ["jpg"], ["cls", "txt"]])
def test_every_way_to_read_gives_what_was_written(packed, tmp_path, way, fields):
    options = {"local": {}, "cached": {"cache_dir": tmp_path}, "preloaded": {"preload": True}}[way]
    dataset = shardkit.Dataset(packed, fields=fields, **options)
    wanted = [
        {name: value for name, value in s.items() if name in ["__key__", *(fields or s)]}
        for s in SAMPLES
    ]
    for _ in range(2):  # The second time, a cache is full.
        assert list(shardkit.Stream(dataset, shuffle=False)) == wanted
    assert [list(sample) for sample in dataset] == [list(sample) for sample in wanted]
    assert list(pickle.loads(pickle.dumps(dataset))) == wanted
    assert dataset.__getitems__([3, 900, 3, 20]) == [wanted[n] for n in (3, 900, 3, 20)]
    assert by_key(shardkit.Stream(dataset, shuffle_bytes="1MB")) == by_key(wanted)


@pytest.mark.parametrize("size", [1, 7, 64])
def test_batches_by_column_equal_batches_by_sample(packed, size):
    def batches(stages):
        stream = stages(shardkit.Stream(packed, shuffle_bytes="1MB"))
        return [list(batch.items()) for batch in shardkit.Loader(stream, size)]

    assert batches(lambda stream: stream) == batches(lambda stream: stream.map(dict))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    rows = "".join(f"{n},{n % 7 or ''},t{n},{'xy'[n % 2]},{n / 2},{-n}\n" for n in range(500))
    (folder / "t.csv").write_text(f"a,b,text,city,f1,f2\n{rows}")
    options = {"stack": "f=f*", "categorical": "city", "block_size": 1024}
    shardkit.pack(folder / "t.csv", folder / "rows", **options)
    return folder / "rows"


@pytest.mark.parametrize("fields", [["b"], ["text", "f"], ["city", "a"], []])
def test_some_columns_of_a_table_also_pack_and_precompute(table, tmp_path, fields):
    def plain(rows):
        return [{name: repr(value) for name, value in row.items()} for row in rows]

    whole, some = shardkit.Dataset(table), shardkit.Dataset(table, fields=fields)
    wanted = [{n: v for n, v in row.items() if n in ["__key__", *fields]} for row in plain(whole)]
    assert plain(some) == wanted
    if fields:
        shardkit.pack(some, tmp_path / "some", shuffle=False)
        assert plain(shardkit.Dataset(tmp_path / "some")) == wanted
    counted = (shardkit.precompute(each, count_fields, tmp_path / "made") for each in (whole, some))
    assert [int(each[0]["cls"]) for each in counted] == [6, 1 + len(fields)]


def count_fields(sample):
    return {"cls": len(sample)}


def test_fields_change_neither_the_order_nor_the_checkpoint(packed, table):
    for folder, fields in [(packed, ["cls"]), (table, ["a"])]:
        runs = []
        for dataset in (shardkit.Dataset(folder), shardkit.Dataset(folder, fields=fields)):
            loader = shardkit.Loader(shardkit.Stream(dataset, shuffle_bytes="20kB"), 50)
            runs.append([(batch["__key__"], loader.state_dict()) for batch in loader])
        assert runs[0] == runs[1]


def test_an_unknown_field_is_named(packed):
    with pytest.raises(shardkit.InputError, match=r"no field 'png'.*'jpg'"):
        shardkit.Dataset(packed, fields=["cls", "png"])


def test_a_few_large_samples_of_a_remote_block_are_fetched_alone(packed, bucket, proxy):
    shardkit.upload(packed, bucket)
    chosen = [0, 6, 716 + 8]
    proxy.reset()
    assert list(shardkit.Stream(shardkit.Dataset(bucket).subset(chosen), shuffle=False)) == [
        SAMPLES[n] for n in chosen
    ]
    proxy.wait_until_idle()
    needed = sum(len(SAMPLES[n]["jpg"]) for n in chosen)
    assert sum(request.reply_bytes for request in proxy.seen("get", "shard-")) < 3 * needed


def test_threads_share_recent_blocks(packed):
    dataset, order = shardkit.Dataset(packed), random.Random(1).choices(range(len(SAMPLES)), k=3000)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(dataset.__getitem__, order)) == [SAMPLES[n] for n in order]


@pytest.fixture(scope="module", params=["zstd", "none"])
def large(request, tmp_path_factory):
    return write(tmp_path_factory.mktemp("large"), SAMPLES[:6], compression=request.param)


@settings(max_examples=150)
@given(st.data())
def test_a_flipped_bit_anywhere_gives_the_right_bytes_or_an_error(large, data):
    [shard] = large.glob("shard-*")
    size = shard.stat().st_size
    at = data.draw(st.integers(0, size - 1) | st.integers(size - 2500, size - 1))
    flip_bit(shard, at)
    try:
        for read in (list, lambda dataset: by_key(shardkit.Stream(dataset))):
            try:
                assert read(shardkit.Dataset(large)) == SAMPLES[:6]
            except shardkit.CorruptDataError as error:
                assert shard.name in str(error)  # noqa: PT017
    finally:
        flip_bit(shard, at)


def test_a_damaged_sample_costs_itself_alone_and_a_damaged_cache_nothing(large, tmp_path):
    folder, cache = shutil.copytree(large, tmp_path / "copy"), tmp_path / "cache"
    cached = shardkit.Dataset(folder, cache_dir=cache)
    list(cached)
    flip_bit(next(cache.rglob("*.blocks")), 30_000)
    assert list(shardkit.Stream(cached, shuffle=False)) == SAMPLES[:6]
    flip_bit(next(folder.glob("shard-*")), 30_000)
    loader = shardkit.Loader(shardkit.Stream(folder, handler=lambda _: True), 2, collate_fn=list)
    assert (by_key(flat(loader)), loader.stats()["skipped"]) == (SAMPLES[1:6], 1)


@pytest.mark.parametrize("change", ["cut", "rewritten", "replaced", "deleted"])
def test_a_file_that_changes_while_it_is_read(large, tmp_path, change):
    [shard] = shutil.copytree(large, tmp_path / "copy").glob("shard-*")
    other = random.Random(2).randbytes(shard.stat().st_size)
    loader = shardkit.Loader(shardkit.Stream(shard.parent, shuffle=False), 1, collate_fn=list)
    batches = iter(loader)
    seen = next(batches)
    if change in ("replaced", "deleted"):
        shard.unlink()
    if change != "deleted":
        shard.write_bytes(other[: 100_000 if change == "cut" else None])
    if change in ("cut", "rewritten"):
        with pytest.raises(shardkit.CorruptDataError, match=shard.name):
            next(batches)
    else:  # The open file is still the old one.
        assert seen + flat(batches) == SAMPLES[:6]


def test_more_shards_of_large_samples_than_descriptors(tmp_path):
    noise = random.Random(0).randbytes
    samples = [{"__key__": str(n), "bin": noise(40_000)} for n in range(120)]
    with pytest.warns(UserWarning, match="shard"):
        write(tmp_path, samples, shard_size="50kB")
    script = """
import resource, sys, shardkit
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
dataset = shardkit.Dataset(sys.argv[1])
print(len({sample["bin"] for sample in dataset.__getitems__(range(120))}))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]) == b"120\n"
